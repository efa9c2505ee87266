import * as z from 'zod/mini';
import { isSnapshotId } from '../../core/index.js';
import { MAX_PACK_FRAMES } from './pack.js';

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
});
