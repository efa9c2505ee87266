// Templates as E2B lists them. A template is a name, and its builds are the snapshots that its tags point at.
import { z } from 'zod';
import { time } from '../../client/index.js';

export const TemplateBuild = z
  .object({
    buildID: z.string().describe("The snapshot's id."),
    status: z.literal('ready'),
    tags: z.array(z.string()),
    createdAt: time,
    updatedAt: time,
    cpuCount: z.number(),
    memoryMB: z.number(),
    diskSizeMB: z.number(),
    envdVersion: z.string(),
  })
  .meta({ id: 'TemplateBuild' });
export type TemplateBuild = z.output<typeof TemplateBuild>;

export const Template = TemplateBuild.omit({ status: true, tags: true })
  .extend({
    templateID: z.string(),
    names: z.array(z.string()),
    aliases: z.array(z.string()),
    buildStatus: z.literal('ready'),
    buildCount: z.number(),
    defaultBuild: TemplateBuild.optional(),
    public: z.boolean(),
    isDefault: z.boolean(),
    createdBy: z.null(),
    lastSpawnedAt: z.null(),
    spawnCount: z.literal(0).describe('Starts are not counted.'),
  })
  .describe('The fields of a build are those of the default one, or else of the newest.')
  .meta({ id: 'Template' });
export type Template = z.output<typeof Template>;
