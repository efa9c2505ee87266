import { writeSync } from 'node:fs';
import { open } from 'node:fs/promises';
import { setImmediate as yieldToEvents } from 'node:timers/promises';
import { type ByteRange, MiB } from '../../core/index.js';

export const WRITE_BATCH_BYTES = MiB;

/** Cuts ranges into batches of at most `maxBytes` and `maxCount` each. */
export function* inBatches(ranges: Iterable<ByteRange>, maxBytes: number, maxCount = Infinity): Generator<ByteRange[]> {
  let batch: ByteRange[] = [];
  let room = maxBytes;
  for (const range of ranges) {
    for (let done = 0; done < range.length; ) {
      const length = Math.min(range.length - done, room);
      batch.push({ offset: range.offset + done, length });
      done += length;
      room -= length;
      if (room > 0 && batch.length < maxCount) continue;
      yield batch;
      [batch, room] = [[], maxBytes];
    }
  }
  if (batch.length > 0) yield batch;
}

export function totalBytes(ranges: readonly ByteRange[]): number {
  return ranges.reduce((sum, { length }) => sum + length, 0);
}

/**
 * Writes ranges of a local file, asking `bytesOf` for each in order. Most are a page or two, for which a
 * trip through the thread pool would cost ten times the write.
 */
export async function writeRanges(
  path: string,
  ranges: readonly ByteRange[],
  bytesOf: (range: ByteRange) => Buffer,
): Promise<void> {
  await using file = await open(path, 'r+');
  for (const batch of inBatches(ranges, WRITE_BATCH_BYTES)) {
    for (const range of batch) {
      const bytes = bytesOf(range);
      for (let done = 0; done < range.length; ) {
        done += writeSync(file.fd, bytes, done, range.length - done, range.offset + done);
      }
    }
    await yieldToEvents();
  }
}

export async function createSparseFile(path: string, sizeBytes: number): Promise<void> {
  await using file = await open(path, 'w', 0o600);
  await file.truncate(sizeBytes);
}
