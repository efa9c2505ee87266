import { type ByteRange, isAllZero, MiB, PAGE_BYTES } from '../../core/index.js';

const WINDOW_BYTES = 2 * MiB;

export interface StoredRun {
  offset: number;
  bytes: Buffer;
}

/** Cuts ranges into windows that are small enough to hold in memory. */
export function* windowsOf(ranges: Iterable<ByteRange>): Generator<ByteRange> {
  for (const { offset, length } of ranges) {
    for (let at = 0; at < length; at += WINDOW_BYTES) {
      yield { offset: offset + at, length: Math.min(WINDOW_BYTES, length - at) };
    }
  }
}

/** The stretches of `bytes`, which lie at `offset` of a disk, that are left once pages of zeros are taken out. */
export function* storedRuns(offset: number, bytes: Buffer): Generator<StoredRun> {
  let start = 0;
  for (let at = 0; at < bytes.length; ) {
    const end = Math.min(bytes.length, at + PAGE_BYTES - ((offset + at) % PAGE_BYTES));
    if (isAllZero(bytes, at, end)) {
      if (start < at) yield { offset: offset + start, bytes: bytes.subarray(start, at) };
      start = end;
    }
    at = end;
  }
  if (start < bytes.length) yield { offset: offset + start, bytes: bytes.subarray(start) };
}
