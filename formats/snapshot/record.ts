import * as z from 'zod/mini';
import type { DocumentFormat } from './document.js';
import { countField, digestField, idField, listOf, mapOf, nonceField } from './fields.js';

/** Names one stored record. A snapshot that is stored again, as by a copy, has the same id and a new nonce. */
export interface RecordName {
  id: string;
  nonce: string;
}

export interface SegmentRef {
  /** Which 128 MiB of the part it maps. */
  index: number;
  id: string;
  digest: string;
}

export interface PartMap {
  size: number;
  /** In ascending order. A stretch that is all zeros has none. */
  segments: SegmentRef[];
}

export interface Resources {
  cpus: number;
  memoryBytes: number;
}

/** How the image wants its programs to be run. */
export interface ImageSettings {
  /** `KEY=value` entries. */
  env: string[];
  user?: string;
  workingDir?: string;
  entrypoint?: string[];
  cmd?: string[];
  shell?: string[];
  exposedPorts?: string[];
  /** Such as `linux/amd64`. */
  platform?: string;
  /** Where the image came from, for people to read. */
  source?: string;
  /** The program that a boot makes process 1. */
  init?: string | undefined;
  /** Whether a boot starts `entrypoint` and `cmd`. */
  startsEntrypoint?: boolean | undefined;
}

/** What a boot starts besides the agent. */
export type Startup = Pick<ImageSettings, 'init' | 'startsEntrypoint'>;

/** The VMM and CPU, and the versions of the agent's protocol and of the machine layout. The runtime names the fields. */
export type MachineFacts = Record<string, string | number | boolean>;

/** Where an extra drive is mounted. The first of a snapshot is its part `drive-1`, and so on. */
export interface DriveMount {
  path: string;
  readOnly: boolean;
}

/** Marks a named snapshot whose guest did not sync its disk first. */
export const UNSYNCED_LABEL = 'snapyard.unsynced';

/** What a boot of the snapshot runs. They go together. */
export const KERNEL_PARTS = ['kernel', 'initrd', 'modules'];

export const drivePart = (position: number): string => `drive-${position + 1}`;

/** A cached prefix of an image's layers: its snapshot, and how far into the disk its file data reaches. */
export interface LayerPrefix {
  id: string;
  dataBytes: number;
}

/** What a record says of its snapshot besides the parts. */
export interface SnapshotDetails {
  /** What made it: `build`, `import`, `sandbox` or `blank`. */
  origin?: string;
  labels?: Record<string, string>;
  /** The ids of the cached build steps that it was made from, which prune keeps longer for its sake. */
  steps?: string[];
  /** A digest of the image and the options that a list built it from, by which the next run knows it. */
  recipe?: string;
  resources?: Resources;
  image?: ImageSettings;
  machine?: MachineFacts;
  drives?: DriveMount[];
  /** What its disk was built on, the lowest first. */
  layers?: LayerPrefix[];
  /** The template whose working set it uses, when it is no template itself. */
  templateId?: string;
  /** It was built from a sandbox's snapshot. */
  fromSandbox?: boolean;
}

export interface SnapshotRecord extends RecordName, SnapshotDetails {
  /** Only history: reading never needs the parent, which may be gone. */
  parent: string | null;
  createdMs: number;
  parts: Record<string, PartMap>;
}

export const recordNameField = z.object({ id: idField, nonce: nonceField });

const textList = listOf(z.string());

export const SNAPSHOT_DETAILS_FIELDS = {
  origin: z.optional(z.string()),
  labels: z.optional(mapOf(z.string())),
  steps: z.optional(listOf(idField)),
  recipe: z.optional(z.string()),
  resources: z.optional(z.object({ cpus: countField, memoryBytes: countField })),
  image: z.optional(
    z.object({
      env: textList,
      user: z.optional(z.string()),
      workingDir: z.optional(z.string()),
      entrypoint: z.optional(textList),
      cmd: z.optional(textList),
      shell: z.optional(textList),
      exposedPorts: z.optional(textList),
      platform: z.optional(z.string()),
      source: z.optional(z.string()),
      init: z.optional(z.string()),
      startsEntrypoint: z.optional(z.boolean()),
    }),
  ),
  machine: z.optional(mapOf(z.union([z.string(), z.number(), z.boolean()]))),
  drives: z.optional(listOf(z.object({ path: z.string(), readOnly: z.boolean() }))),
  layers: z.optional(listOf(z.object({ id: idField, dataBytes: countField }))),
  templateId: z.optional(idField),
  fromSandbox: z.optional(z.boolean()),
};

export const RECORD: DocumentFormat<SnapshotRecord> = {
  noun: 'record',
  magic: 'SYRC',
  version: 1,
  schema: z.object({
    id: idField,
    nonce: nonceField,
    parent: z.nullable(idField),
    createdMs: countField,
    ...SNAPSHOT_DETAILS_FIELDS,
    parts: mapOf(
      z.object({
        size: countField,
        segments: listOf(z.object({ index: countField, id: nonceField, digest: digestField })),
      }),
    ),
  }),
};

export function recordName({ id, nonce }: RecordName): RecordName {
  return { id, nonce };
}

export function detailsOf(details: SnapshotDetails): SnapshotDetails {
  const { origin, labels, steps, recipe, resources, image, machine, drives, layers, templateId, fromSandbox } = details;
  return { origin, labels, steps, recipe, resources, image, machine, drives, layers, templateId, fromSandbox };
}
