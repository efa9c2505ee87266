import * as z from 'zod/mini';
import type { DocumentFormat } from './document.js';
import { bytesField, countField, listOf, nonceField } from './fields.js';
import { type RecordName, recordNameField } from './record.js';

/** What every cell holds. The key catches a misplaced value, and the nonce makes each write differ. */
export interface Cell {
  key: string;
  nonce: string;
  /** A document of the cell's own kind. Null is a tombstone. */
  value: Buffer | null;
}

export const CELL: DocumentFormat<Cell> = {
  noun: 'cell',
  magic: 'SYCL',
  version: 1,
  // Only the round's cell has it, which stops every writer and collector of format 1.
  newestVersion: 2,
  schema: z.object({ key: z.string(), nonce: nonceField, value: z.nullable(bytesField) }),
};

export interface StoredRef {
  /** A copy of the record, so that one request resolves a name. */
  record: Buffer;
  /** When the name last moved, by the store's clock. */
  taggedMs: number;
  /** No retention policy drops a pinned name. */
  pinned: boolean;
}

export const REF: DocumentFormat<StoredRef> = {
  noun: 'ref',
  magic: 'SYRF',
  version: 1,
  schema: z.object({ record: bytesField, taggedMs: countField, pinned: z.boolean() }),
};

export interface SandboxRecord {
  /** The node that may run the sandbox and commit for it. Null when any node may take it. */
  owner: string | null;
  /** Every snapshot that the sandbox depends on. Prune keeps them for as long as the record stands. */
  pins: RecordName[];
  /** The runtime's own description, with a version of its own. */
  data: unknown;
}

export const SANDBOX: DocumentFormat<SandboxRecord> = {
  noun: 'sandbox record',
  magic: 'SYSB',
  version: 1,
  schema: z.object({ owner: z.nullable(z.string()), pins: listOf(recordNameField), data: z.unknown() }),
};

/** Leases, markers and heartbeats count by their key and age. What they hold only tells people whose they are. */
export interface Holder {
  host: string;
  pid: number;
  purpose: string;
}

export const HOLDER: DocumentFormat<Holder> = {
  noun: 'lease or marker',
  magic: 'SYHO',
  version: 1,
  schema: z.object({ host: z.string(), pid: countField, purpose: z.string() }),
};

/** How a commit ended. `cells` are those that its writer may still point at `records`. */
export type Outcome = { kind: 'abort' } | { kind: 'commit'; records: RecordName[]; cells: string[] };

export const OUTCOME: DocumentFormat<Outcome> = {
  noun: 'commit outcome',
  magic: 'SYOC',
  version: 1,
  schema: z.union([
    z.object({ kind: z.literal('abort') }),
    z.object({ kind: z.literal('commit'), records: listOf(recordNameField), cells: listOf(z.string()) }),
  ]),
};
