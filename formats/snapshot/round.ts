import * as z from 'zod/mini';
import type { CondemnedSetRef } from './condemned-set.js';
import type { DocumentFormat } from './document.js';
import { bytesField, countField, listOf, nonceField, packRefField } from './fields.js';
import type { PackRef } from './pack-ref.js';

/** The collectors' shared state. No round is open when its cell is absent or a tombstone. */
export interface Round {
  /** `open`: the set may still shrink. `verdict`: it is final. `closing`: all that remains is to abort staged writes. */
  phase: 'open' | 'verdict' | 'closing';
  condemned: CondemnedSetRef;
}

export const ROUND: DocumentFormat<Round> = {
  noun: 'prune round',
  magic: 'SYRD',
  version: 1,
  schema: z.object({
    phase: z.enum(['open', 'verdict', 'closing']),
    condemned: z.object({ id: nonceField, buckets: z.int().check(z.positive()), bucketKeys: countField }),
  }),
};

export interface Compaction {
  pack: PackRef;
  /** The pages to keep: one 16-bit mask for each frame. */
  keep: Buffer;
}

/** A condemned set in full, as collectors read it. */
export interface CondemnedList {
  deletions: Array<{ key: string; size: number }>;
  compactions: Compaction[];
}

export const CONDEMNED_LIST: DocumentFormat<CondemnedList> = {
  noun: 'condemned list',
  magic: 'SYSN',
  version: 1,
  schema: z.object({
    deletions: listOf(z.object({ key: z.string(), size: countField })),
    compactions: listOf(z.object({ pack: packRefField, keep: bytesField })),
  }),
};
