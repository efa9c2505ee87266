import { constants, type FileHandle, open } from 'node:fs/promises';
import { type ByteRange, badInput, dataRanges, errorCode, errorMessage, notFound } from '../../core/index.js';
import type { SimilarHashes } from './likeness.js';

/** The content of one part, on its way into the repository. */
export interface PartSource {
  readonly size: number;
  /** Whether what `ranges` leaves out is as in the parent. Otherwise it is zeros. */
  readonly isDiff: boolean;
  /** The ranges to read, in ascending order. They are widened to whole pages. It may be called again. */
  ranges(): Iterable<ByteRange> | AsyncIterable<ByteRange>;
  /** Fills all of `target` from `offset`. It is never asked for bytes past `size`. */
  read(target: Buffer, offset: number): Promise<void>;
}

/** A part whose pages' hashes are known, so that only pages which the repository lacks need to be read. */
export interface HashedSource extends Omit<PartSource, 'read'> {
  describe(positions: readonly number[]): Promise<DescribedPages>;
}

export interface DescribedPages {
  hashes: Buffer;
  /** Puts the pages at those `indexes` at the same indexes of `pages`. */
  fill(pages: Buffer, indexes: readonly number[]): Promise<void>;
  findSimilar?(indexes: readonly number[]): Promise<SimilarHashes>;
}

export function bytesSource(bytes: Buffer): PartSource {
  return {
    size: bytes.length,
    isDiff: false,
    ranges: () => [{ offset: 0, length: bytes.length }],
    read: async (target, offset) => void bytes.copy(target, 0, offset, offset + target.length),
  };
}

/** A file as a part. Holes are not read: they are zeros, or in a diff they are unchanged. */
export async function openFileSource(path: string, { isDiff = false } = {}): Promise<PartSource & AsyncDisposable> {
  const file = await openForReading(path);
  const stats = await file.stat();
  if (!stats.isFile()) {
    await file.close();
    throw badInput(
      'not-a-file',
      `${path} is not a regular file.`,
      'Give the path of a raw disk, memory or state file.',
    );
  }
  return {
    size: stats.size,
    isDiff,
    ranges: () => dataRanges(file.fd, stats.size),
    async read(target, offset): Promise<void> {
      for (let filled = 0; filled < target.length; ) {
        const { bytesRead } = await file.read(target, filled, target.length - filled, offset + filled);
        if (bytesRead === 0)
          throw badInput('file-changed', `${path} shrank while it was read.`, 'Stop what writes to it.');
        filled += bytesRead;
      }
    },
    [Symbol.asyncDispose]: () => file.close(),
  };
}

async function openForReading(path: string): Promise<FileHandle> {
  try {
    // Without O_NONBLOCK, opening a named pipe would hang.
    return await open(path, constants.O_RDONLY | constants.O_NONBLOCK);
  } catch (error) {
    if (errorCode(error) === 'ENOENT') throw notFound('file-not-found', `There is no file ${path}.`, 'Check the path.');
    throw badInput('unreadable-file', `Cannot read ${path}: ${errorMessage(error)}.`, 'Check the path and its mode.');
  }
}
