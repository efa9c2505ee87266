import { badInput } from '../../core/index.js';
import { type Attributes, type ByteString, quoteName, type SpecialFile } from '../tar/entry.js';
import { blocksIn, mergeRuns } from './allocator.js';
import { LINKS_OFFSET, MAX_FILE_BYTES, ROOT_INODE } from './constants.js';
import type { FileSystem } from './file-system.js';
import { hasType, isSocket, readAttributes, readExtents, readLeaf } from './inode-reader.js';
import { ReadBudget } from './read-budget.js';
import { readNames } from './reader.js';
import type { Extent, RegularFile } from './tree.js';
import { explainOverrun, unsupportedDisk } from './volume.js';

export const LINK_LOOP = 'link-loop';

/** As in Linux. */
const MAX_LINKS_FOLLOWED = 40;

/** One inode, without what lies under it. */
export type DiskInode = { number: number; links: number; attributes: Attributes } & (
  | RegularFile
  | SpecialFile
  | { type: 'directory'; extents: Extent[] }
  | { type: 'socket' }
);

export type DiskDirectory = Extract<DiskInode, { type: 'directory' }>;

/** One pass over a file system, which reads only what it is asked for. A guest wrote it, so nothing in it is trusted. */
export class FileReader {
  readonly budget: ReadBudget;
  /** How many names each inode has been met under, for those that can have several. */
  readonly #timesMet = new Map<number, number>();
  #claimedBlocks = 0;

  /** A pass that repeats another needs no more of the share than that one took. */
  constructor(
    readonly fileSystem: FileSystem,
    { isRepeat = false } = {},
  ) {
    this.budget = new ReadBudget(isRepeat ? undefined : fileSystem.share);
  }

  inode(number: number): Promise<DiskInode> {
    return this.#readInode(number).catch(explainOverrun);
  }

  async root(): Promise<DiskDirectory> {
    const root = await this.inode(ROOT_INODE);
    if (root.type !== 'directory') throw unsupportedDisk('its root is no directory');
    return root;
  }

  /** A directory's inode numbers, by name. */
  async names({ extents }: DiskDirectory): Promise<Map<ByteString, number>> {
    if (blocksIn(mergeRuns(extents)) !== blocksIn(extents)) throw unsupportedDisk('a directory repeats its blocks');
    const names = new Map<ByteString, number>();
    try {
      for await (const [name, number] of readNames(this.fileSystem.volume, extents, this.budget.countBytes)) {
        this.budget.countEntry();
        if (names.has(name)) throw unsupportedDisk(`${quoteName(name)} has two entries`);
        names.set(name, number);
      }
    } catch (error) {
      explainOverrun(error);
    }
    return names;
  }

  /** Notes that a walk has come to an inode. Loops and shared blocks would let a small disk unfold without end. */
  meet(inode: DiskInode, path: ByteString): void {
    const times = (this.#timesMet.get(inode.number) ?? 0) + 1;
    if (inode.type === 'directory' || inode.links > 1) this.#timesMet.set(inode.number, times);
    if (times > 1 && inode.type === 'directory') {
      throw unsupportedDisk(`its directories are no tree, as ${quoteName(path)} is in two places`);
    }
    if (times === 1 && 'extents' in inode) this.#claimedBlocks += blocksIn(inode.extents);
    if (this.#claimedBlocks > this.fileSystem.volume.blockCount) throw unsupportedDisk('files share blocks');
    this.budget.countBytes(path.length);
  }

  /**
   * What a path leads to, and its path with no link in it. Symbolic links are followed as the guest would follow them, so
   * none leads off the disk. Undefined when it leads nowhere.
   */
  async find(
    path: ByteString,
    { followsLastLink = true } = {},
  ): Promise<{ path: ByteString; inode: DiskInode } | undefined> {
    const root = await this.root();
    const steps: Array<{ name: ByteString; inode: DiskInode }> = [];
    const listings = new Map<number, Map<ByteString, number>>();
    const pending = path.split('/').reverse();
    let linksFollowed = 0;
    for (let name = pending.pop(); name !== undefined; name = pending.pop()) {
      const parent = steps.at(-1)?.inode ?? root;
      if (parent.type !== 'directory') return undefined;
      if (name === '..') steps.pop();
      if (name === '..' || name === '.' || name === '') continue;
      const names = listings.get(parent.number) ?? (await this.names(parent));
      listings.set(parent.number, names);
      const number = names.get(name);
      if (number === undefined) return undefined;
      const inode = await this.inode(number);
      if (inode.type !== 'symlink' || (pending.length === 0 && !followsLastLink)) {
        this.budget.checkDepth(steps.push({ name, inode }));
        continue;
      }
      if (++linksFollowed > MAX_LINKS_FOLLOWED) {
        const message = `The path ${quoteName(path)} runs through a loop of symbolic links.`;
        throw badInput(LINK_LOOP, message, 'List its folder to see where they lead.');
      }
      if (inode.target.startsWith('/')) steps.length = 0;
      pending.push(...inode.target.split('/').reverse());
    }
    return { path: `/${steps.map(({ name }) => name).join('/')}`, inode: steps.at(-1)?.inode ?? root };
  }

  async #readInode(number: number): Promise<DiskInode> {
    const { volume } = this.fileSystem;
    const { countBytes } = this.budget;
    const record = await volume.inodeRecord(number);
    const links = record.readUInt16LE(LINKS_OFFSET);
    if (links === 0) throw unsupportedDisk('a name leads to a deleted inode');
    if (hasType(record, 'directory') || isSocket(record)) {
      const shared = { number, links, attributes: await readAttributes(volume, record, countBytes) };
      if (isSocket(record)) return { ...shared, type: 'socket' };
      return { ...shared, type: 'directory', extents: await readExtents(volume, record, countBytes) };
    }
    const leaf = await readLeaf(volume, record, countBytes);
    if (!leaf) throw unsupportedDisk('an inode has no type');
    if (leaf.type === 'file' && leaf.size > MAX_FILE_BYTES)
      throw unsupportedDisk('a file has a size of 16 TiB or more');
    if (leaf.type === 'symlink' && !/^[^\0]{1,4095}$/.test(leaf.target)) throw unsupportedDisk('a link is damaged');
    return { ...leaf, number, links };
  }
}
