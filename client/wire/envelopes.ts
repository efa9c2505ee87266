// The framing of Connect streams: a flag byte, a big-endian length, and that many bytes.

import { once } from 'node:events';
import type { Writable } from 'node:stream';
import { badInput, formatSize, MiB } from '../../core/index.js';

const HEADER_BYTES = 5;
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
  let held: Buffer[] = [];
  let heldBytes = 0;
  let neededBytes = HEADER_BYTES;
  for await (const chunk of stream) {
    held.push(chunk);
    heldBytes += chunk.length;
    if (heldBytes < neededBytes) continue;
    let rest = held.length === 1 ? chunk : Buffer.concat(held);
    for (;;) {
      neededBytes = HEADER_BYTES + (rest.length < HEADER_BYTES ? 0 : rest.readUInt32BE(1));
      checkMessageSize(neededBytes - HEADER_BYTES);
      if (rest.length < neededBytes) break;
      yield { flag: rest.readUInt8(), body: rest.subarray(HEADER_BYTES, neededBytes) };
      rest = rest.subarray(neededBytes);
    }
    held = rest.length > 0 ? [rest] : [];
    heldBytes = rest.length;
  }
  if (heldBytes > 0) throw badInput('cut-off-message', 'The stream ends inside a message.', 'Send it again.');
}

export async function writeWithBackPressure(stream: Writable, bytes: Buffer, signal?: AbortSignal): Promise<void> {
  signal?.throwIfAborted();
  if (!stream.write(bytes)) await once(stream, 'drain', { signal });
}
