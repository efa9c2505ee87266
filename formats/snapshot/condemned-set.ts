import { type ByteRange, blake3, DIGEST_BYTES, present } from '../../core/index.js';
import { malformed } from './header.js';

/** Finds a key in a condemned set with one small ranged read. */
export interface CondemnedSetRef {
  id: string;
  buckets: number;
  bucketKeys: number;
}

const FINGERPRINT_BYTES = 8;
const MEAN_BUCKET_KEYS = 32;

function locate(key: string, buckets: number): { bucket: number; fingerprint: Buffer } {
  const hash = blake3(Buffer.from(key));
  return { bucket: hash.readUInt32LE(FINGERPRINT_BYTES) % buckets, fingerprint: hash.subarray(0, FINGERPRINT_BYTES) };
}

function bucketChecksum(set: CondemnedSetRef, bucket: number, fingerprints: Buffer): Buffer {
  return blake3(Buffer.concat([Buffer.from(`${set.id}/${bucket}/`), fingerprints]));
}

/** A hash table of equal buckets. Two keys may share a fingerprint, which only makes a writer more careful. */
export function encodeCondemnedSet(id: string, keys: readonly string[]): { set: CondemnedSetRef; bytes: Buffer } {
  const buckets = Array.from({ length: Math.ceil((keys.length + 1) / MEAN_BUCKET_KEYS) }, (): string[] => []);
  for (const key of keys) {
    const { bucket, fingerprint } = locate(key, buckets.length);
    present(buckets[bucket]).push(fingerprint.toString('hex'));
  }
  const set = {
    id,
    buckets: buckets.length,
    bucketKeys: buckets.reduce((most, { length }) => Math.max(most, length), 0),
  };
  const pieces = buckets.flatMap((bucket, index) => {
    const fingerprints = Buffer.alloc(set.bucketKeys * FINGERPRINT_BYTES);
    fingerprints.write(bucket.join(''), 'hex');
    return [fingerprints, bucketChecksum(set, index, fingerprints)];
  });
  return { set, bytes: Buffer.concat(pieces) };
}

export function bucketRange(set: CondemnedSetRef, key: string): ByteRange {
  const length = set.bucketKeys * FINGERPRINT_BYTES + DIGEST_BYTES;
  return { offset: locate(key, set.buckets).bucket * length, length };
}

/** Whether `key` is in the set, given the bytes at its `bucketRange`. */
export function bucketHolds(set: CondemnedSetRef, key: string, bytes: Buffer): boolean {
  const { bucket, fingerprint } = locate(key, set.buckets);
  const fingerprints = bytes.subarray(0, set.bucketKeys * FINGERPRINT_BYTES);
  if (!bucketChecksum(set, bucket, fingerprints).equals(bytes.subarray(fingerprints.length))) {
    throw malformed('condemned set', 'fails its checksum');
  }
  return fingerprints.includes(fingerprint);
}
