import { damagedLayer } from './errors.js';

export interface ReadOptions {
  /** Set when an earlier read failed its check, so that no cached copy answers this one. */
  refresh?: boolean;
}

/** Bytes that are read by range: a file, a remote blob, or the format nested inside either. */
export interface ByteSource {
  readonly size: number;
  /** Gives exactly `length` bytes. Callers stay within `size`, and do not change the result. */
  read(offset: number, length: number, options?: ReadOptions): Promise<Buffer>;
}

export function sliceSource(source: ByteSource, start: number, size: number): ByteSource {
  return { size, read: (offset, length, options) => source.read(start + offset, length, options) };
}

/** Reads a range that the layer's own bytes named, and that may therefore lie anywhere. */
export async function readNamedRange(
  source: ByteSource,
  what: string,
  offset: number,
  length: number,
  options?: ReadOptions,
): Promise<Buffer> {
  if (offset < 0 || offset + length > source.size) throw damagedLayer(`its ${what} lies outside it`);
  return length === 0 ? Buffer.alloc(0) : source.read(offset, length, options);
}

/** Values past 2^53 lose precision, but stay large enough to fail every bound. */
export function readUint64(bytes: Buffer, at: number): number {
  return bytes.readUInt32LE(at) + bytes.readUInt32LE(at + 4) * 2 ** 32;
}
