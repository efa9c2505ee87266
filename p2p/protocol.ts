// docs/p2p.md describes these messages.
import * as z from 'zod/mini';
import type { ByteQueue } from '../cache/index.js';
import { atMost, MiB } from '../core/index.js';
import {
  bytesField,
  countField,
  type DocumentFormat,
  decodeDocument,
  digestField,
  encodeDocument,
  ifReadable,
  malformed,
  maskField,
  packRefField,
  recordNameField,
} from '../formats/index.js';
import { type ClusterKey, ENCRYPTION_BYTES } from './cluster-key.js';
import { RANGE_FRAMES } from './peer-choice.js';

export const FETCH_PATH = '/v1/fetch';
export const MAX_REQUEST_BYTES = 8192;
const MAX_PIECE_BYTES = MiB;
/** A peer that is fetching or waiting for its turn says so this often. */
export const HEARTBEAT_MS = 50;

const requestSchema = z.object({
  mayFetch: z.boolean(),
  isUrgent: z.boolean(),
  subject: z.union([
    z.object({ hotSet: recordNameField }),
    z.object({
      pack: packRefField,
      wants: z.array(z.object({ index: countField, digest: digestField, mask: maskField })).check(atMost(RANGE_FRAMES)),
    }),
  ]),
});
export type FetchRequest = z.infer<typeof requestSchema>;
export const FETCH_REQUEST: DocumentFormat<FetchRequest> = {
  noun: 'request',
  magic: 'SYPR',
  version: 1,
  schema: requestSchema,
};

export interface Announcement {
  from: string;
  /** Twelve bytes for each unit: its name, and a bit for each frame that is held. No bit withdraws it. */
  units: Buffer;
}
export const ANNOUNCED_UNIT_BYTES = 12;
export const ANNOUNCEMENT: DocumentFormat<Announcement> = {
  noun: 'announcement',
  magic: 'SYPA',
  version: 1,
  schema: z.object({ from: z.string(), units: bytesField }),
};

export function encryptDocument<T>(key: ClusterKey, format: DocumentFormat<T>, value: T): Buffer {
  return key.encrypt(format.magic, encodeDocument(format, value));
}

/** Undefined unless it comes from a holder of the secret, and this release can read it. */
export function decryptDocument<T>(key: ClusterKey, format: DocumentFormat<T>, encrypted: Buffer): T | undefined {
  const bytes = key.decrypt(format.magic, encrypted);
  return bytes && ifReadable(() => decodeDocument(format, bytes));
}

/** A reply is a run of pieces, each encrypted and led by its length. A length of zero is a heartbeat. */
export const HEARTBEAT = Buffer.alloc(4);

export function encryptPiece(key: ClusterKey, bytes: Buffer): Buffer {
  const length = Buffer.allocUnsafe(4);
  length.writeUInt32LE(bytes.length + ENCRYPTION_BYTES);
  return Buffer.concat([length, key.encrypt('piece', bytes)]);
}

/** An empty piece ends the reply. */
export async function readPiece(key: ClusterKey, queue: ByteQueue, onStart?: () => void): Promise<Buffer> {
  for (;;) {
    await queue.fill(4);
    const length = queue.take(4).readUInt32LE();
    if (length === 0) continue;
    if (length > MAX_PIECE_BYTES + ENCRYPTION_BYTES) throw malformed('reply', 'has a piece that is too long');
    onStart?.();
    await queue.fill(length);
    const bytes = key.decrypt('piece', queue.take(length));
    if (!bytes) throw malformed('reply', 'is not encrypted with the cluster secret');
    return bytes;
  }
}

/** All the lengths and then the frames. A frame that is not given has the length zero. */
export function joinFrames(frames: ReadonlyArray<Buffer | undefined>): Buffer {
  const lengths = Buffer.alloc(frames.length * 4);
  for (const [at, frame] of frames.entries()) lengths.writeUInt32LE(frame?.length ?? 0, at * 4);
  return Buffer.concat([lengths, ...frames.flatMap((frame) => frame ?? [])]);
}

export function splitFrames(bytes: Buffer, count: number): Array<Buffer | undefined> {
  let end = count * 4;
  if (bytes.length < end) throw malformed('reply', 'is cut short');
  const frames = Array.from({ length: count }, (_, at) => {
    const length = bytes.readUInt32LE(at * 4);
    end += length;
    return length === 0 ? undefined : bytes.subarray(end - length, end);
  });
  if (end !== bytes.length) throw malformed('reply', 'has the wrong length');
  return frames;
}
