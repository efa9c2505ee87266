import { PAGE_BYTES } from './units.js';

const ZEROS = Buffer.alloc(16 * PAGE_BYTES);

export function isAllZero(bytes: Buffer, start = 0, end = bytes.length): boolean {
  for (let at = start; at < end; at += ZEROS.length) {
    const length = Math.min(ZEROS.length, end - at);
    if (bytes[at] !== 0 || bytes.compare(ZEROS, 0, length, at, at + length) !== 0) return false;
  }
  return true;
}

/** A Buffer over the same memory. Buffers arrive from other threads as plain Uint8Arrays. */
export function asBuffer(bytes: Uint8Array): Buffer {
  return Buffer.from(bytes.buffer, bytes.byteOffset, bytes.byteLength);
}

export interface ByteRange {
  offset: number;
  length: number;
}

/** `onBytes` hears the total so far, and may throw to set a limit. */
export async function joinChunks(chunks: AsyncIterable<Buffer>, onBytes?: (total: number) => void): Promise<Buffer> {
  const all: Buffer[] = [];
  let total = 0;
  for await (const chunk of chunks) {
    total += chunk.length;
    onBytes?.(total);
    all.push(chunk);
  }
  return Buffer.concat(all, total);
}
