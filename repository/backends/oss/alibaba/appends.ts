// The one conditional write that OSS has in every bucket: an append is refused unless it names the object's length.
import { createHash } from 'node:crypto';
import { badInput, newNonce, unavailable } from '../../../../core/index.js';
import { TransientError } from '../../retry.js';
import type { Bucket } from '../bucket.js';
import { fetchObject } from '../reads.js';
import { garbledReply, type Refusal } from '../refusals.js';

/** Lets a writer recognise its own write. */
const NONCE_HEADER = 'x-oss-meta-write';

interface Append {
  key: string;
  position: number;
  body: Buffer;
  headers?: Record<string, string>;
  signal?: AbortSignal;
}

/** One attempt. Gives the refusal if the condition failed, or undefined when it is done. */
export async function tryAppend(bucket: Bucket, append: Append): Promise<Refusal | undefined> {
  const { key, position, body, signal } = append;
  // An empty object takes any number of appends at position 0.
  if (body.length === 0) throw new Error(`An empty write to ${key} cannot be conditional.`);
  signal?.throwIfAborted();
  const { reply, refusal } = await bucket.send({
    method: 'POST',
    key,
    query: `append&position=${position}`,
    body,
    headers: { 'content-md5': createHash('md5').update(body).digest('base64'), ...append.headers },
    expects: ({ code }) => code === 'PositionNotEqualToLength' || code === 'ObjectNotAppendable',
    signal,
  });
  if (refusal) return refusal;
  await bucket.transport.readBody(reply);
  if (Number(reply.headers['x-oss-next-append-position']) === position + body.length) return undefined;
  throw garbledReply(bucket.address, `a wrong length for ${key} after an append`);
}

/** An earlier attempt may still be under way, or the object may have been deleted since the refusal. */
function refusedWithoutCause({ address }: Bucket, key: string, { code }: Refusal): TransientError {
  const message = `${address.location} refuses to append to ${key} although its condition holds.`;
  const hint =
    code === 'ObjectNotAppendable'
      ? 'With versioning, a key that was deleted takes no append. Copy the repository to a bucket that has never had it.'
      : 'Check any proxy or cache on the way.';
  return new TransientError(unavailable('s3-condition', message, hint));
}

/** Writes only if the key is unused. `x-oss-forbid-overwrite` would not do: a bucket with versioning ignores it. */
export function createObject(bucket: Bucket, key: string, body: Buffer, signal?: AbortSignal): Promise<boolean> {
  const nonce = newNonce(bucket.world);
  return bucket.retrier.run(async () => {
    const refusal = await tryAppend(bucket, { key, position: 0, body, headers: { [NONCE_HEADER]: nonce }, signal });
    if (!refusal) return true;
    const current = await fetchObject(bucket, key, { range: { offset: 0, length: 1 }, signal });
    if (!current) throw refusedWithoutCause(bucket, key, refusal);
    return current.headers[NONCE_HEADER] === nonce;
  }, signal);
}

/**
 * Appends bytes that no other write has, only if the object's length is `position`. Every attempt names the same
 * position, so at most one lands. After a refusal, the bytes at that position tell whether one did.
 */
export function appendOnce(bucket: Bucket, append: Append): Promise<boolean> {
  const { key, position, body, signal } = append;
  return bucket.retrier.run(async () => {
    const refusal = await tryAppend(bucket, append);
    if (!refusal) return true;
    if (refusal.code === 'ObjectNotAppendable' && position > 0) {
      const message = `${key} in ${bucket.address.location} was stored by another tool, and takes no appends.`;
      throw badInput('oss-layout', message, 'Fill an empty prefix from it with snapyard copy --all.');
    }
    // A range that starts at the object's end would not tell its size.
    const before = Math.min(1, position);
    const range = { offset: position - before, length: before + body.length };
    const found = await fetchObject(bucket, key, { range, signal });
    if (position === 0 ? !found : found?.size === position) throw refusedWithoutCause(bucket, key, refusal);
    return found?.bytes.subarray(before).equals(body) ?? false;
  }, signal);
}
