// The framing of Connect streams: a flag byte, a big-endian length, and that many bytes.

import { once } from 'node:events';
import type { Writable } from 'node:stream';
import { setImmediate as nextTurn } from 'node:timers/promises';
import { badInput, ChunkList, formatSize, MiB } from '../../core/index.js';

const HEADER_BYTES = 5;
/** One read of a socket can bring 400,000 empty ones. */
const ENVELOPES_PER_TURN = 1000;
/** Also bounds a unary request. It leaves room for several megabytes of input in base64. */
export const MAX_MESSAGE_BYTES = 16 * MiB;

export const STREAM_CONTENT_TYPE = 'application/connect+json';
/** `bytes` is not Connect's. Only the tree routes use it. */
export const FLAGS = { message: 0x00, end: 0x02, bytes: 0x40 } as const;

export interface Envelope {
  flag: number;
  body: Buffer;
}

export function encodeEnvelope(flag: number, content: Buffer | object): Buffer {
  const body = Buffer.isBuffer(content) ? content : Buffer.from(JSON.stringify(content));
  const header = Buffer.allocUnsafe(HEADER_BYTES);
  header.writeUInt32BE(body.length, header.writeUInt8(flag));
  return Buffer.concat([header, body]);
}

export function checkMessageSize(bytes: number): void {
  if (bytes <= MAX_MESSAGE_BYTES) return;
  throw badInput('message-too-large', `A message is over ${formatSize(MAX_MESSAGE_BYTES)}.`, 'Send it in pieces.');
}

export async function* readEnvelopes(stream: AsyncIterable<Buffer>): AsyncGenerator<Envelope, void> {
  const held = new ChunkList();
  let count = 0;
  let neededBytes = HEADER_BYTES;
  for await (const chunk of stream) {
    const isWhole = held.bytes === 0 && chunk.length >= neededBytes;
    if (!isWhole) held.push(chunk);
    if (!isWhole && held.bytes < neededBytes) continue;
    let rest = isWhole ? chunk : held.take();
    for (;;) {
      neededBytes = HEADER_BYTES + (rest.length < HEADER_BYTES ? 0 : rest.readUInt32BE(1));
      checkMessageSize(neededBytes - HEADER_BYTES);
      if (rest.length < neededBytes) break;
      yield { flag: rest.readUInt8(), body: rest.subarray(HEADER_BYTES, neededBytes) };
      rest = rest.subarray(neededBytes);
      if (++count % ENVELOPES_PER_TURN === 0) await nextTurn();
    }
    if (rest.length > 0) held.push(rest);
  }
  if (held.bytes > 0) throw badInput('cut-off-message', 'The stream ends inside a message.', 'Send it again.');
}

export async function writeWithBackPressure(stream: Writable, bytes: Buffer, signal?: AbortSignal): Promise<void> {
  signal?.throwIfAborted();
  if (!stream.write(bytes)) await once(stream, 'drain', { signal });
}
