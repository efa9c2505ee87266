import type { SnapshotReader } from '../../cache/index.js';
import { type ByteRange, isKind, logFailure, MiB, PAGE_BYTES, Pace } from '../../core/index.js';
import { type Repository, refuseIfVanished } from '../../repository/index.js';
import type { Content } from './content.js';

/**
 * The thread that takes every request decodes only so much, which is enough for a start and spares it the hand-over.
 * Guests that read more have workers do it. A single page never waits in line behind them.
 */
const DECODED_HERE = new Pace(64 * MiB);
const BURST_MS = 500;

function isDecodedHere(length: number): boolean {
  const isWithinShare = DECODED_HERE.backlogMs < BURST_MS;
  if (isWithinShare) DECODED_HERE.book(length);
  return isWithinShare || length <= PAGE_BYTES;
}

/** Each part of a snapshot. The reader is disposed of once they are all closed. */
export function snapshotContents(
  repository: Repository,
  reader: SnapshotReader,
  partNames: readonly string[],
): Map<string, Content> {
  let openParts = partNames.length;
  const explain = async (error: unknown): Promise<never> => {
    if (isKind(error, 'damaged') || isKind(error, 'not-found')) await refuseIfVanished(repository);
    throw error;
  };
  const contentOf = (name: string): Content => {
    const part = reader.part(name);
    let ranges: ByteRange[] | undefined;
    const read: Content['read'] = (offset, length) =>
      part.readNow(offset, length) ?? part.read(offset, length).catch(explain);
    return {
      size: part.size,
      read: (offset, length) => {
        const decoding = isDecodedHere(length) ? undefined : part.decodeAside(offset, length);
        return decoding?.then(() => read(offset, length)) ?? read(offset, length);
      },
      dataRanges: async () => (ranges ??= await part.dataRanges()),
      close: () => {
        if (--openParts === 0) reader[Symbol.asyncDispose]().catch(logFailure('A snapshot was not closed'));
      },
    };
  };
  return new Map(partNames.map((name) => [name, contentOf(name)]));
}
