// Finds where two file systems differ from their inode tables, so that a walk need not read every directory. Most tools
// put each directory beside its files, where reading it costs a request and a frame of file data.
import { ignoreKinds, inGroupsOf } from '../../core/index.js';
import type { Comparison } from './changes.js';
import { ROOT_INODE } from './constants.js';
import { type DiskDirectory, type DiskInode, FileReader } from './file-reader.js';
import type { FileSystem } from './file-system.js';
import { explainOverrun, unsupportedDisk } from './volume.js';

/** With more, the disks have little in common, and a whole walk costs less. */
const MAX_CHANGED_INODES = 2000;
const BATCH_INODES = 256;
/** The second entry of every directory is `..`. */
const PARENT_OFFSET = 12;

interface Survey {
  /** All of the earlier disk's, in order of number. */
  directories: Map<number, DiskDirectory>;
  changed: DiskInode[];
}

async function survey(before: FileReader, after: FileReader, comparison: Comparison): Promise<Survey | undefined> {
  const found: Survey = { directories: new Map(), changed: [] };
  const isChanged = async (was: DiskInode): Promise<boolean> => {
    const is = await after.inode(was.number).catch(ignoreKinds('bad-input'));
    if (await comparison.isChanged({ before: was, after: is })) return true;
    return was.type === 'directory' && is?.type === 'directory' && !(await comparison.hasSameBlocks(was, is));
  };
  for await (const numbers of before.fileSystem.volume.inodesInUse(before.budget.countBytes)) {
    for (const batch of inGroupsOf(BATCH_INODES, numbers)) {
      const inodes = (await Promise.all(batch.map((number) => before.inodeIfLinked(number)))).flatMap(
        (each) => each ?? [],
      );
      for (const inode of inodes) {
        before.budget.countEntry();
        before.meet(inode, '');
        if (inode.type === 'directory') found.directories.set(inode.number, inode);
      }
      const verdicts = await Promise.all(inodes.map(isChanged));
      found.changed.push(...inodes.filter((_, index) => verdicts[index]));
      if (found.changed.length > MAX_CHANGED_INODES) return undefined;
    }
  }
  return found;
}

/** Finds the directories above the changed inodes. A directory names its parent, and a file must be searched for. */
class ParentSearch {
  readonly found = new Set<number>();
  readonly #searched = new Set<number>();
  readonly #missingNames = new Map<number, number>();

  constructor(
    private readonly reader: FileReader,
    private readonly survey: Survey,
  ) {
    for (const { type, number, links } of survey.changed)
      if (type !== 'directory') this.#missingNames.set(number, links);
  }

  async run(): Promise<void> {
    for (const { number, type } of this.survey.changed) {
      if (type !== 'directory') continue;
      await this.#addWithParents(number);
      await this.#search(number);
    }
    for (const file of this.#missingNames.keys()) {
      for await (const directory of this.#likelyParentsOf(file)) {
        await this.#search(directory);
        if (!this.#missingNames.has(file)) break;
      }
      if (this.#searched.size === this.survey.directories.size) return;
    }
  }

  /** Inodes are mostly numbered as a tree is unpacked. A file then lies in the directory before it, or above that. */
  async *#likelyParentsOf(file: number): AsyncGenerator<number> {
    const numbers = [...this.survey.directories.keys()];
    yield* this.#upFrom(numbers.findLast((number) => number < file) ?? ROOT_INODE);
    yield* numbers
      .filter((number) => !this.#searched.has(number))
      .sort((a, b) => Math.abs(a - file) - Math.abs(b - file));
  }

  #directory(number: number): DiskDirectory {
    const directory = this.survey.directories.get(number);
    if (!directory) throw unsupportedDisk('its directories are no tree');
    return directory;
  }

  async *#upFrom(start: number): AsyncGenerator<number> {
    for (let [number, depth] = [start, 0]; ; depth++) {
      this.reader.budget.checkDepth(depth);
      yield number;
      if (number === ROOT_INODE) return;
      const block = await this.reader.fileSystem.volume.block(this.#directory(number).extents[0]?.start ?? 0);
      number = block.readUInt32LE(PARENT_OFFSET);
    }
  }

  async #addWithParents(start: number): Promise<void> {
    for await (const number of this.#upFrom(start)) {
      if (this.found.has(number)) return;
      this.found.add(number);
    }
  }

  async #search(directory: number): Promise<void> {
    if (this.#searched.has(directory)) return;
    this.#searched.add(directory);
    for (const number of (await this.reader.names(this.#directory(directory))).values()) {
      const missing = this.#missingNames.get(number);
      if (missing === undefined) continue;
      if (missing > 1) this.#missingNames.set(number, missing - 1);
      else this.#missingNames.delete(number);
      await this.#addWithParents(directory);
    }
  }
}

/**
 * The directories of `before` in or under which anything differs. Any other is equal to the directory of the same number
 * in `after`. It relies on the bitmaps and link counts of `before`, and on nothing of `after`. Undefined if it cannot tell.
 */
export function findChangedDirectories(
  before: FileSystem,
  after: FileSystem,
  comparison: Comparison,
): Promise<ReadonlySet<number> | undefined> {
  const find = async (): Promise<ReadonlySet<number> | undefined> => {
    const reader = new FileReader(before);
    const found = await survey(reader, new FileReader(after), comparison);
    if (!found?.directories.has(ROOT_INODE)) return undefined;
    const search = new ParentSearch(reader, found);
    await search.run();
    return search.found;
  };
  // The walk will meet any damage that matters, and name it.
  return find().catch(explainOverrun).catch(ignoreKinds('bad-input'));
}
