import { z } from 'zod';
import { atMost, limitFields } from '../../core/index.js';
import { Failure } from './failure.js';
import { fields, MAX_ENTRIES, maybe, PAGING, queryText, text, textMap, time, unsupportedField } from './fields.js';

export const MAX_IMAGE_CHARACTERS = 1024;

const size = maybe(z.int().min(0)).describe('For a boot. Without it, or with 0, it is as in the snapshot.');
const timeout = z.number().min(0).describe('Seconds from now until the sandbox is paused or removed.');
const memory = maybe(z.boolean()).describe('False leaves the memory out, so that the next start is a boot.');
const exactTag = maybe(z.boolean()).describe('True keeps the tag `default` from meaning `latest`.');
const pausedRetentionSeconds = maybe(z.number().min(0)).describe(
  "It is removed once it has been paused so long. By default, the daemon's --paused-ttl.",
);
const destinations = maybe(z.array(z.string()).check(atMost(MAX_ENTRIES)));
const labels = maybe(z.record(text, text).check(atMost(MAX_ENTRIES)));
const EGRESS = { allowOut: destinations, denyOut: destinations };

const Drive = fields({ templateID: z.string(), path: z.string(), readOnly: maybe(z.boolean()) });

export const NewSandbox = fields({
  templateID: maybe(z.string()).describe('A name, name:tag or snapshot id. Give this or `image`.'),
  exactTag,
  image: maybe(z.string().max(MAX_IMAGE_CHARACTERS)).describe(
    'An image in a registry. Its disk is built on first use.',
  ),
  cpuCount: size,
  memoryMB: size,
  diskSizeMB: size,
  drives: maybe(z.array(Drive).check(atMost(MAX_ENTRIES))).describe('Disks of other snapshots to mount, up to 8.'),
  init: maybe(text).describe('A program of the image to run as process 1, such as /sbin/init. The sandbox then boots.'),
  startEntrypoint: maybe(z.boolean()).describe("Starts the image's ENTRYPOINT and CMD. The sandbox then boots."),
  timeout: maybe(timeout),
  metadata: maybe(textMap),
  envVars: maybe(textMap),
  secure: maybe(z.boolean()).describe('False opens envd to anyone who knows the id.'),
  allow_internet_access: maybe(z.boolean()),
  autoPause: maybe(z.boolean()).describe('True by default. False removes the sandbox when its time ends.'),
  autoPauseMemory: memory,
  pausedRetentionSeconds,
  autoResume: maybe(fields({ enabled: z.boolean() })),
  onLoss: maybe(z.enum(['report', 'roll-back'])).describe('What becomes of the sandbox if its VM or node dies.'),
  memory: maybe(z.boolean()).describe('False boots from the disk.'),
  network: maybe(
    fields({
      ...EGRESS,
      allowPublicTraffic: maybe(z.boolean()),
      maskRequestHost: maybe(z.string().regex(/^[\w.:${}[\]-]{0,255}$/, 'It is not a host')),
    }),
  ),
  limits: maybe(fields(limitFields(maybe(z.number())))).describe(
    "What it may take of its node. What is left out is the node's default, and 0 is no limit.",
  ),
  mcp: unsupportedField,
})
  .refine(({ templateID, image }) => (templateID === undefined) === !!image, {
    path: ['templateID'],
    message: 'Give either this or image',
  })
  .meta({ id: 'NewSandbox' });

export const Resumption = fields({ timeout: maybe(timeout), memory });
export const Pause = fields({ memory, wait: maybe(z.boolean()).describe('True answers once it is committed.') });
export const NewTimeout = fields({ timeout });
export const Refresh = fields({ duration: maybe(timeout) });
export const NewSnapshot = fields({ name: maybe(z.string()), exactTag, memory, labels });
export const Fork = fields({ timeout: maybe(timeout), count: maybe(z.int().min(1)) });
export const NewRetention = fields({ pausedRetentionSeconds });
export const NewNetwork = fields({ ...EGRESS, allow_internet_access: maybe(z.boolean()) });

export const SandboxQuery = z.object({
  metadata: queryText.optional().describe('Pairs that must all match, as the E2B SDKs encode them.'),
  state: queryText
    .regex(/^((running|paused|lost),?)*$/, 'Give running, paused or lost, joined by commas')
    .optional()
    .describe('By default running,paused.'),
  template: queryText.optional(),
  startedAfter: z.iso.datetime({ offset: true }).optional(),
  order: z.enum(['asc', 'desc']).default('desc'),
  ...PAGING,
});

export const ListedSandbox = z
  .object({
    sandboxID: z.string(),
    templateID: z.string(),
    alias: z.string().optional(),
    clientID: z.string().describe('The node that has it, or nothing once that has drained.'),
    state: z.enum(['running', 'paused', 'lost']),
    startedAt: time,
    endAt: time,
    cpuCount: z.number(),
    memoryMB: z.number(),
    diskSizeMB: z.number(),
    envdVersion: z.string(),
    metadata: textMap,
    pausedRetentionSeconds: z.number().nullable().describe('With null, it stays paused until it is removed.'),
    expiresAt: time.nullable().describe('When it will be removed, while it is paused.'),
    createdAt: time,
    template: z.string().describe('The name:tag or id that it was made from.'),
    buildID: z.string().describe('The snapshot that this meant.'),
    image: z.string().optional().describe('The image that it was made from, as that was written.'),
    forkedFrom: z.string().optional(),
    revision: z.number().describe('Grows with every change, on whichever node.'),
    checkpoint: z.object({ id: z.string(), state: z.enum(['captured', 'committed']) }),
    loss: z.object({ at: time, reason: z.string() }).optional(),
  })
  .meta({ id: 'ListedSandbox' });
export type ListedSandbox = z.output<typeof ListedSandbox>;

export const SandboxDetail = ListedSandbox.extend({
  domain: z.string(),
  envdAccessToken: z.string().optional().describe('Never shown to a read-only key.'),
  trafficAccessToken: z.string().optional().describe('Never shown to a read-only key.'),
  allowInternetAccess: z.boolean().optional(),
  network: z.object({
    allowOut: z.array(z.string()).optional(),
    denyOut: z.array(z.string()).optional(),
    allowPublicTraffic: z.boolean(),
    maskRequestHost: z.string().optional(),
  }),
  limits: z.object(limitFields(z.number().optional())).optional().describe('Those that it was made with.'),
  lifecycle: z.object({
    onTimeout: z.enum(['kill', 'pause']),
    autoResume: z.boolean(),
    onLoss: z.enum(['report', 'roll-back']),
  }),
}).meta({ id: 'Sandbox' });
export type SandboxDetail = z.output<typeof SandboxDetail>;

export const ForkResults = z.array(z.object({ sandbox: SandboxDetail.optional(), error: Failure.optional() }));

export const Snapshot = z
  .object({
    snapshotID: z.string().describe('name:tag, to create sandboxes from.'),
    names: z.array(z.string()),
    buildID: z.string().describe("The snapshot's id in the repository."),
    diskSynced: z
      .boolean()
      .optional()
      .describe(
        'In the reply that made it: false if the guest did not sync, so that the disk alone may lack the last writes.',
      ),
  })
  .meta({ id: 'Snapshot' });
export type Snapshot = z.output<typeof Snapshot>;

export const Metric = z
  .object({
    timestamp: time,
    timestampUnix: z.number(),
    cpuCount: z.number(),
    cpuUsedPct: z.number(),
    memUsed: z.number(),
    memTotal: z.number(),
    memCache: z.number(),
    diskUsed: z.number(),
    diskTotal: z.number(),
  })
  .meta({ id: 'Metric' });
export type Metric = z.output<typeof Metric>;
