import { present } from '../../core/index.js';
import { BlockAllocator, blocksIn } from './allocator.js';
import {
  BLOCK_BYTES,
  INODES_PER_BLOCK,
  LINKS_OFFSET,
  ROOT_INODE,
  SECTORS_OFFSET,
  SUPERBLOCK_OFFSET,
} from './constants.js';
import { type DiskSizing, isAsAsked } from './geometry.js';
import { countDirectories, inodeTableBlock, readGroups } from './groups.js';
import { encodeInode, inodeRecord } from './inode-table.js';
import { LazyTree, lookingUp, NeedsWholeTree, type StoredInode } from './lazy-tree.js';
import type { CheckTotal } from './reader.js';
import { decodeOwnSuperblock } from './superblock.js';
import { type Directory, type Extent, type Inode, sortedChildren } from './tree.js';
import { NO_SINK, TreeWriter } from './tree-writer.js';
import { type ReadDisk, Volume } from './volume.js';

type Summary = NonNullable<ReturnType<typeof decodeOwnSuperblock>> & Awaited<ReturnType<typeof readGroups>>;

/**
 * Changes a file system in place, reading and writing only the directories that the change touches. It takes one
 * that no guest has mounted since it was written here, and throws `NeedsWholeTree` for a change that it cannot make.
 */
export class Ext4Patcher extends TreeWriter {
  readonly #tablePages = new Map<number, Buffer>();

  private constructor(
    root: Directory,
    private readonly volume: Volume,
    private readonly tree: LazyTree,
    private readonly summary: Summary,
  ) {
    super(NO_SINK, root, new BlockAllocator(summary.taken));
  }

  static async open(read: ReadDisk, sizeBytes: number, check: CheckTotal): Promise<Ext4Patcher> {
    const superblock = decodeOwnSuperblock(await read(SUPERBLOCK_OFFSET, 1024), sizeBytes);
    if (!superblock) throw new NeedsWholeTree('It was written or mounted elsewhere.');
    const volume = await Volume.open(read, sizeBytes);
    let metadataBytes = 0;
    const tree = new LazyTree(volume, (bytes) => {
      metadataBytes += bytes;
      check('metadataBytes', metadataBytes);
    });
    const [root, groups] = await Promise.all([tree.inode(ROOT_INODE), readGroups(read, superblock.geometry)]);
    if (root.type !== 'directory') throw new NeedsWholeTree('Its root is no directory.');
    return new Ext4Patcher(root, volume, tree, { ...superblock, ...groups });
  }

  /** `finish` finds what is new. */
  add(): void {}

  override release(inode: Inode): void {
    if (inode.type === 'directory' && this.tree.stored.has(inode)) throw new NeedsWholeTree('A directory is replaced.');
    super.release(inode);
  }

  async finish(sizing: DiskSizing = {}): Promise<number> {
    const { geometry, bitmapsBlock, directories, journalExtents } = this.summary;
    const { toWrite, freedNumbers } = await this.#findChanges();
    this.endLayer();

    const numbers = new Map([...this.tree.stored].map(([inode, { number }]) => [inode, number]));
    const newDirectories: number[] = [];
    let count = this.summary.inodeCount;
    // It goes on through what it adds.
    for (const [inode] of toWrite) {
      if (inode.type !== 'directory') continue;
      for (const [, child] of sortedChildren(inode)) {
        if (numbers.has(child)) continue;
        const number = freedNumbers.pop() ?? ++count;
        numbers.set(child, number);
        toWrite.set(child, inode);
        if (child.type === 'directory') newDirectories.push(number);
      }
    }
    if (freedNumbers.length > 0) throw new NeedsWholeTree('The numbers of its inodes would have a gap.');
    const freeInodes = geometry.groupCount * geometry.inodesPerGroup - count;
    if (freeInodes < 0) throw new NeedsWholeTree('Its inode tables must grow.');

    for (const [inode, parent] of toWrite) {
      const record = await this.#recordOf(present(numbers.get(inode)));
      encodeInode(record.fill(0), { inode, parent, numbers }, this.storeBlocks);
      await this.sink.ready?.();
    }
    this.checkDataEnd(this.allocator.end);
    if (!isAsAsked(sizing, geometry, { blocks: blocksIn(this.freeRuns(geometry)), inodes: freeInodes })) {
      throw new NeedsWholeTree('It must get another size.');
    }
    for (const [block, page] of this.#tablePages) this.writeBlocks(block, page);
    this.writeSummary(
      geometry,
      bitmapsBlock,
      { count, directories: countDirectories(directories, geometry, newDirectories) },
      journalExtents,
    );
    return geometry.blockCount * BLOCK_BYTES;
  }

  protected override checkDataEnd(endBlock: number): void {
    super.checkDataEnd(endBlock);
    if (endBlock > this.summary.geometry.blockCount) throw new NeedsWholeTree('It must grow.');
  }

  /** Gives the directories that changed, each with its parent, and the numbers of the files that went. */
  async #findChanges(): Promise<{ toWrite: Map<Inode, Directory>; freedNumbers: number[] }> {
    const toWrite = new Map<Inode, Directory>();
    const freedNumbers: number[] = [];
    // The order in which they were read depends on the store, and the disk's bytes must not.
    for (const [inode, stored] of [...this.tree.stored].sort(([, a], [, b]) => b.number - a.number)) {
      if (inode.type === 'directory') {
        if (!hasChanged(inode, stored)) continue;
        await lookingUp(() => inode.children);
        const { extents } = present(stored.listing);
        checkHasOnly(extents, stored);
        for (const extent of extents) this.releaseBlocks(extent);
        toWrite.set(inode, stored.parent ?? inode);
      } else if (inode.links === 0) {
        checkHasOnly(inode.type === 'file' ? inode.extents : [], stored);
        freedNumbers.push(stored.number);
      } else if (inode.links !== stored.record.readUInt16LE(LINKS_OFFSET)) {
        (await this.#recordOf(stored.number)).writeUInt16LE(inode.links, LINKS_OFFSET);
      }
    }
    return { toWrite, freedNumbers };
  }

  async #recordOf(number: number): Promise<Buffer> {
    const index = Math.floor((number - 1) / INODES_PER_BLOCK);
    const block = inodeTableBlock(this.summary.geometry, this.summary.bitmapsBlock) + index;
    const page = this.#tablePages.get(block) ?? Buffer.from(await this.volume.block(block));
    this.#tablePages.set(block, page);
    return inodeRecord(page, number - index * INODES_PER_BLOCK);
  }
}

function hasChanged(directory: Directory, { attributes, listing }: StoredInode): boolean {
  if (directory.attributes !== attributes) return true;
  if (!listing) return false;
  const { children } = directory;
  return (
    children.size !== listing.children.size ||
    [...children].some(([name, child]) => listing.children.get(name) !== child)
  );
}

/** Where an inode's other blocks lie, such as one of attributes, is not known here, so they could not be freed. */
function checkHasOnly(extents: readonly Extent[], { record }: StoredInode): void {
  if (record.readUInt32LE(SECTORS_OFFSET) * 512 === blocksIn(extents) * BLOCK_BYTES) return;
  throw new NeedsWholeTree('An inode has blocks besides its data.');
}
