import { isDeepStrictEqual } from 'node:util';
import { badInput, isAllZero, KiB } from '../../core/index.js';
import { extentAt } from './extents.js';
import type { DiskInode } from './file-reader.js';
import type { FileSystem } from './file-system.js';
import type { RegularFile } from './tree.js';
import type { Pair } from './walk.js';

/** One page that differs costs the reading of this much. */
const PIECE_BYTES = 256 * KiB;
/** Files with one name each need one pass over the disks. Hard links can pair the same data with any number of files. */
const MAX_PASSES = 2;

/** True if two ranges of the stored disks are known to be equal without reading them. */
export type IsStoredOnce = (offsetBefore: number, offsetAfter: number, length: number) => Promise<boolean>;

/** Where a file's bytes from `offset` on lie on its disk, which is nowhere for a hole, and for how long that holds. */
function placeOf(
  { volume: { blockBytes } }: FileSystem,
  { size, extents }: RegularFile,
  offset: number,
): { diskOffset?: number; length: number } {
  const extent = extentAt(extents, Math.floor(offset / blockBytes));
  const start = extent ? extent.logical * blockBytes : size;
  if (!extent || start > offset) return { length: start - offset };
  const end = Math.min(size, start + extent.count * blockBytes);
  return { diskOffset: extent.start * blockBytes + offset - start, length: Math.min(PIECE_BYTES, end - offset) };
}

const bytesOf = ({ volume }: FileSystem): number => volume.blockCount * volume.blockBytes;

/** Compares the inodes of two file systems. */
export class Comparison {
  /** For files with several names, which would be read again for each. */
  readonly #verdicts = new Map<string, boolean>();
  #comparedBytes = 0;

  constructor(
    private readonly before: FileSystem | undefined,
    private readonly after: FileSystem,
    private readonly isStoredOnce?: IsStoredOnce,
  ) {}

  /** As in Docker, a directory's time does not count. */
  async isChanged({ before, after }: Pick<Pair, 'before' | 'after'>): Promise<boolean> {
    if (!before || !after || !isDeepStrictEqual(comparedPartOf(before), comparedPartOf(after))) return true;
    if (before.type !== 'file' || after.type !== 'file') return false;
    const key = `${before.number} ${after.number}`;
    const isSame = this.#verdicts.get(key) ?? (await this.#hasSameBytes(before, after));
    if (after.links > 1) this.#verdicts.set(key, isSame);
    return !isSame;
  }

  async #isKnownEqual(offsetBefore: number, offsetAfter: number, length: number): Promise<boolean> {
    if (this.before?.isReplayed(offsetBefore, length) || this.after.isReplayed(offsetAfter, length)) return false;
    return (await this.isStoredOnce?.(offsetBefore, offsetAfter, length)) ?? false;
  }

  #countCompared(before: FileSystem, bytes: number): void {
    this.#comparedBytes += bytes;
    if (this.#comparedBytes <= MAX_PASSES * (bytesOf(before) + bytesOf(this.after))) return;
    const message = `Comparing the files passed the limit of ${MAX_PASSES} times the size of both disks.`;
    throw badInput('over-limit', message, 'Compare a folder further down, or export without --base.');
  }

  async #hasSameBytes(fileBefore: RegularFile, fileAfter: RegularFile): Promise<boolean> {
    const { before, after } = this;
    if (!before) return false;
    for (let offset = 0, length = 0; offset < fileAfter.size; offset += length) {
      const [was, is] = [placeOf(before, fileBefore, offset), placeOf(after, fileAfter, offset)];
      length = Math.min(was.length, is.length);
      if ((was.diskOffset ?? is.diskOffset) !== undefined) this.#countCompared(before, length);
      if (was.diskOffset === undefined || is.diskOffset === undefined) {
        if (was.diskOffset !== undefined && !isAllZero(await before.volume.read(was.diskOffset, length))) return false;
        if (is.diskOffset !== undefined && !isAllZero(await after.volume.read(is.diskOffset, length))) return false;
        continue;
      }
      if (await this.#isKnownEqual(was.diskOffset, is.diskOffset, length)) continue;
      const reads = [before.volume.read(was.diskOffset, length), after.volume.read(is.diskOffset, length)] as const;
      if (Buffer.compare(...(await Promise.all(reads))) !== 0) return false;
    }
    return true;
  }
}

function comparedPartOf(inode: DiskInode): unknown[] {
  const { mode, uid, gid, xattrs, mtimeSeconds, mtimeNanoseconds } = inode.attributes;
  const shared = [inode.type, mode, uid, gid, xattrs];
  if (inode.type === 'directory') return shared;
  const own = inode.type === 'file' ? [inode.size] : inode.type === 'symlink' ? [inode.target] : [];
  return [...shared, mtimeSeconds, mtimeNanoseconds, ...own, ...('major' in inode ? [inode.major, inode.minor] : [])];
}

/** The pairs of a walk that are chosen, and before each the directories that lead to it. */
export async function* withParents(
  pairs: AsyncIterable<Pair> | Iterable<Pair>,
  isChosen: (pair: Pair) => Promise<boolean> | boolean,
): AsyncGenerator<Pair> {
  const held: Pair[] = [];
  for await (const pair of pairs) {
    while ((held.at(-1)?.depth ?? -1) >= pair.depth) held.pop();
    held.push(pair);
    if (await isChosen(pair)) yield* held.splice(0);
  }
}
