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

const MAX_LOOSE_CHUNKS = 1024;

/** Chunks to be joined. A Buffer costs a few hundred bytes itself, so runs of them are joined early. */
export class ChunkList {
  bytes = 0;
  readonly #runs: Buffer[] = [];
  readonly #loose: Buffer[] = [];

  push(chunk: Buffer): void {
    this.bytes += chunk.length;
    if (this.#loose.push(chunk) === MAX_LOOSE_CHUNKS) this.#runs.push(Buffer.concat(this.#loose.splice(0)));
  }

  /** Empties the list. */
  take(): Buffer {
    this.bytes = 0;
    return Buffer.concat([...this.#runs.splice(0), ...this.#loose.splice(0)]);
  }
}

/** Adds a range after the others, as part of the last one if they touch. */
export function joinRange(ranges: ByteRange[], offset: number, length: number): void {
  const last = ranges.at(-1);
  if (last && last.offset + last.length === offset) last.length += length;
  else ranges.push({ offset, length });
}

/** `onBytes` hears the total so far, and may throw to set a limit. */
export async function joinChunks(chunks: AsyncIterable<Buffer>, onBytes?: (total: number) => void): Promise<Buffer> {
  const list = new ChunkList();
  for await (const chunk of chunks) {
    list.push(chunk);
    onBytes?.(list.bytes);
  }
  return list.take();
}
