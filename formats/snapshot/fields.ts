import * as z from 'zod/mini';
import { atMost, isSnapshotId } from '../../core/index.js';
import { MAX_PACK_FRAMES } from './pack-ref.js';

// Ids and nonces become parts of keys, so their shape is checked when they are read.
export const idField = z.string().check(z.refine(isSnapshotId));
export const nonceField = z.string().check(z.regex(/^[0-9a-f]{32}$/));
export const digestField = z.string().check(z.regex(/^[0-9a-f]{64}$/));
export const countField = z.int().check(z.nonnegative());
export const bytesField = z.custom<Buffer>((value) => Buffer.isBuffer(value));
export const maskField = countField.check(z.lte(0xffff));
export const packRefField = z.object({
  id: nonceField,
  digest: digestField,
  frameCount: countField.check(z.lte(MAX_PACK_FRAMES)),
  hasDeltas: z.optional(z.boolean()),
});

/** A stored list may have any length. Parsing stops at its first bad entry. */
export function listOf<Entry extends z.ZodMiniType>(entry: Entry): z.ZodMiniArray<Entry> {
  return z.array(entry).check(atMost(Number.POSITIVE_INFINITY));
}

export function mapOf<Entry extends z.ZodMiniType>(entry: Entry): z.ZodMiniRecord<z.ZodMiniString<string>, Entry> {
  return z.record(z.string(), entry).check(atMost(Number.POSITIVE_INFINITY));
}
