import { type ByteRange, badInput, MiB, present } from '../../core/index.js';
import { BlockAllocator, mergeRuns, subtractRuns } from './allocator.js';
import {
  BLOCK_BYTES,
  blocksFor,
  FIRST_DATA_BLOCK,
  FIRST_FREE_INODE,
  INODE_BYTES,
  JOURNAL_INODE,
  LOST_AND_FOUND,
} from './constants.js';
import { chooseGeometry, type DiskSizing } from './geometry.js';
import { countDirectories, inodeTableBlock } from './groups.js';
import { extentContent, writeInode } from './inode.js';
import { encodeInode, inodeRecord, listInodes, numberInodes } from './inode-table.js';
import type { Ext4Disk } from './reader.js';
import { encodeJournalSuperblock } from './superblock.js';
import { type Directory, type Extent, type Inode, newDirectory } from './tree.js';
import { type DiskSink, TreeWriter } from './tree-writer.js';

/**
 * Writes an ext4 file system in one pass, and `finish` puts the metadata after the data. A layer settles the numbers of
 * its inodes and the blocks of its directories, so disks that share lower layers share most pages of metadata too.
 */
export class Ext4Writer extends TreeWriter {
  #formerBytes = 0;
  #numbers = new Map<Inode, number>();
  #directoryBlocks = new Map<Inode, number>();
  readonly #newDirectories = new Set<Directory>();

  constructor(sink: DiskSink, root = newDirectory(), allocator = new BlockAllocator()) {
    super(sink, root, allocator);
  }

  /**
   * Takes over an existing file system, whose disk lies under `sink` and holds only zeros outside `dataRanges`.
   * File data stays where it is. All else is erased, and `finish` writes the metadata anew.
   */
  static async over(sink: DiskSink, disk: Ext4Disk, dataRanges: readonly ByteRange[]): Promise<Ext4Writer> {
    const isMovable = (extent: Extent): boolean => extent.start < FIRST_DATA_BLOCK;
    const kept = mergeRuns(disk.files.flatMap(({ extents }) => extents.filter((extent) => !isMovable(extent))));
    const directoryBlocks = new Map([...disk.directoryBlocks].filter(([, block]) => block >= FIRST_DATA_BLOCK));
    const reserved = [...directoryBlocks.values()].map((start) => ({ start, count: 1 }));
    const writer = new Ext4Writer(sink, disk.root, new BlockAllocator(mergeRuns(kept.concat(reserved))));
    writer.#formerBytes = disk.sizeBytes;
    writer.#numbers = disk.numbers;
    writer.#directoryBlocks = directoryBlocks;
    const occupied = dataRanges.map(({ offset, length }) => ({
      start: offset / BLOCK_BYTES,
      count: blocksFor(length),
    }));
    for (const { start, count } of subtractRuns(mergeRuns(occupied), kept)) {
      sink.discard(start * BLOCK_BYTES, count * BLOCK_BYTES);
    }
    // A guest may have put data where the descriptors of a larger disk would go.
    for (const extent of disk.files.flatMap(({ extents }) => extents.filter(isMovable))) {
      const bytes = await disk.read(extent.start * BLOCK_BYTES, extent.count * BLOCK_BYTES);
      extent.start = writer.storeBlocks(bytes);
    }
    return writer;
  }

  add(inode: Inode): void {
    // On a disk that was taken over the next number may be in use, so `finish` finds one.
    if (this.#formerBytes === 0 && !this.#numbers.has(inode))
      this.#numbers.set(inode, FIRST_FREE_INODE + this.#numbers.size);
    if (inode.type === 'directory') this.#newDirectories.add(inode);
  }

  override release(inode: Inode): void {
    super.release(inode);
    if (inode.type !== 'directory') return;
    this.#newDirectories.delete(inode);
    this.#releaseBlockOf(inode);
  }

  override endLayer(): void {
    super.endLayer();
    for (const directory of this.#newDirectories) this.#directoryBlocks.set(directory, this.allocator.allocate(1));
    this.#newDirectories.clear();
  }

  async finish(sizing: DiskSizing = {}): Promise<number> {
    this.#addLostAndFound();
    const { parents, dataEnd } = listInodes(this.root);
    // These would keep the disk large when the data below them was deleted.
    for (const [directory, block] of this.#directoryBlocks) if (block >= dataEnd) this.#releaseBlockOf(directory);
    super.endLayer();

    const numbers = numberInodes(parents, this.#numbers);
    const count = FIRST_FREE_INODE + numbers.size - 2;
    const records = Buffer.alloc(count * INODE_BYTES);
    const directoryNumbers: number[] = [];
    for (const [inode, parent] of parents) {
      const number = present(numbers.get(inode));
      if (inode.type === 'directory') directoryNumbers.push(number);
      const storeNames = (bytes: Buffer): number => this.#storeNames(inode, bytes);
      encodeInode(inodeRecord(records, number), { inode, parent, numbers }, this.storeBlocks, storeNames);
      const room = this.sink.ready?.();
      if (room) await room;
    }
    super.endLayer();

    const geometry = chooseGeometry(sizing, this.allocator, count, this.#formerBytes);
    const { journalBlocks } = geometry;
    const journalRun = { logical: 0, start: this.allocator.allocate(geometry.metadataBlocks), count: journalBlocks };
    const journal = extentContent(journalBlocks * BLOCK_BYTES, [journalRun], this.storeBlocks);
    const { attributes } = newDirectory(0o600);
    writeInode(inodeRecord(records, JOURNAL_INODE), { type: 'file', attributes, links: 1 }, journal, this.storeBlocks);
    this.writeBlocks(journalRun.start, encodeJournalSuperblock(journalBlocks));

    const bitmapsBlock = journalRun.start + journalBlocks;
    const directories = countDirectories(new Array<number>(geometry.groupCount).fill(0), geometry, directoryNumbers);
    this.writeSummary(geometry, bitmapsBlock, { count, directories }, journal.body);
    for (let done = 0; done < records.length; done += MiB) {
      this.writeBlocks(
        inodeTableBlock(geometry, bitmapsBlock) + done / BLOCK_BYTES,
        records.subarray(done, done + MiB),
      );
      await this.sink.ready?.();
    }
    return geometry.blockCount * BLOCK_BYTES;
  }

  #storeNames(directory: Inode, bytes: Buffer): number {
    const block = this.#directoryBlocks.get(directory);
    if (block !== undefined && bytes.length === BLOCK_BYTES) {
      this.writeBlocks(block, bytes);
      return block;
    }
    this.#releaseBlockOf(directory);
    return this.storeBlocks(bytes);
  }

  #releaseBlockOf(directory: Inode): void {
    const start = this.#directoryBlocks.get(directory);
    if (start !== undefined) this.releaseBlocks({ start, count: 1 });
    this.#directoryBlocks.delete(directory);
  }

  #addLostAndFound(): void {
    const existing = this.root.children.get(LOST_AND_FOUND);
    if (!existing) this.root.children.set(LOST_AND_FOUND, newDirectory(0o700));
    else if (existing.type !== 'directory') {
      throw badInput('bad-entry', `/${LOST_AND_FOUND} is not a directory, and ext4 needs that name.`, 'Rename it.');
    }
  }
}
