import type { SnapshotReader } from '../../cache/index.js';
import { type ByteRange, isKind, logFailure } from '../../core/index.js';
import { type Repository, refuseIfVanished } from '../../repository/index.js';
import type { Content } from './content.js';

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
    return {
      size: part.size,
      read: (offset, length) => part.readNow(offset, length) ?? part.read(offset, length).catch(explain),
      dataRanges: async () => (ranges ??= await part.dataRanges()),
      close: () => {
        if (--openParts === 0) reader[Symbol.asyncDispose]().catch(logFailure('A snapshot was not closed'));
      },
    };
  };
  return new Map(partNames.map((name) => [name, contentOf(name)]));
}
