import { type ByteRange, badInput, MiB } from '../../core/index.js';
import type { FileData } from '../tar/entry.js';
import { BlockAllocator, mergeRuns, subtractRuns } from './allocator.js';
import {
  BLOCK_BYTES,
  blocksFor,
  DESCRIPTOR_BYTES,
  FIRST_DATA_BLOCK,
  JOURNAL_INODE,
  LOST_AND_FOUND,
  SUPERBLOCK_OFFSET,
} from './constants.js';
import { chooseGeometry, type DiskSizing, diskTooSmall } from './geometry.js';
import { writeGroups } from './groups.js';
import { extentContent, writeInode } from './inode.js';
import { encodeInodeTable, inodeRecord } from './inode-table.js';
import type { Ext4Disk } from './reader.js';
import { encodeJournalSuperblock, encodeSuperblock } from './superblock.js';
import { type BlockRun, type Directory, type Extent, type Inode, newDirectory } from './tree.js';

/** An image that is only so much too large is read to its end, to tell the exact size that it needs. */
const NEAR_MISS_BYTES = 64 * MiB;

/** Where the disk goes. What was never written, or was discarded, must read as zeros. */
export interface DiskSink {
  /** Must be done with `bytes` when it returns. */
  write(offset: number, bytes: Buffer): void;
  discard(offset: number, length: number): void;
}

/**
 * Writes an ext4 file system in one pass. File data goes to the disk as it arrives, each file in one run of
 * blocks. The caller builds the tree under `root`, and `finish` puts all metadata after the data.
 */
export class Ext4Writer {
  #root = newDirectory();
  #allocator = new BlockAllocator();
  #formerBytes = 0;
  #askedBytes = Number.POSITIVE_INFINITY;
  #released: BlockRun[] = [];

  constructor(private readonly sink: DiskSink) {}

  /**
   * Takes over an existing file system, whose disk lies under `sink` and holds only zeros outside `dataRanges`.
   * File data stays where it is. All else is erased, and `finish` writes the metadata anew.
   */
  static async over(sink: DiskSink, disk: Ext4Disk, dataRanges: readonly ByteRange[]): Promise<Ext4Writer> {
    const writer = new Ext4Writer(sink);
    const isMovable = (extent: Extent): boolean => extent.start < FIRST_DATA_BLOCK;
    const kept = mergeRuns(disk.files.flatMap(({ extents }) => extents.filter((extent) => !isMovable(extent))));
    writer.#root = disk.root;
    writer.#allocator = new BlockAllocator(kept);
    writer.#formerBytes = disk.sizeBytes;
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
      extent.start = writer.#allocator.allocate(extent.count);
      sink.write(extent.start * BLOCK_BYTES, bytes);
    }
    return writer;
  }

  get root(): Directory {
    return this.#root;
  }

  /** Refuses from now on a file that lies far past the disk's end. Call it once no later layer can delete such a file. */
  keepWithin({ sizeBytes = Number.POSITIVE_INFINITY }: DiskSizing): void {
    this.#askedBytes = sizeBytes;
  }

  async storeData({ ranges, content }: FileData): Promise<Extent[]> {
    const extents: Extent[] = [];
    let blockCount = 0;
    // Where each range begins within the file's run. Ranges may share a block.
    const places = ranges.map(({ offset, length }) => {
      const logical = Math.floor(offset / BLOCK_BYTES);
      let extent = extents.at(-1);
      if (!extent || extent.logical + extent.count < logical) {
        extent = { logical, start: blockCount, count: 0 };
        extents.push(extent);
      }
      extent.count = blocksFor(offset + length) - extent.logical;
      blockCount = extent.start + extent.count;
      return { offset: (extent.start - extent.logical) * BLOCK_BYTES + offset, length };
    });
    if (blockCount === 0) return [];
    const firstBlock = this.#allocator.allocate(blockCount);
    const endBytes = (firstBlock + blockCount) * BLOCK_BYTES;
    if (endBytes > this.#askedBytes + NEAR_MISS_BYTES) throw diskTooSmall(endBytes, this.#askedBytes);

    let index = 0;
    for await (let piece of content()) {
      for (let place = places[index]; place && piece.length > 0; place = places[index]) {
        const bytes = piece.subarray(0, place.length);
        this.sink.write(firstBlock * BLOCK_BYTES + place.offset, bytes);
        piece = piece.subarray(bytes.length);
        place.offset += bytes.length;
        place.length -= bytes.length;
        if (place.length === 0) index++;
      }
    }
    if (index < places.length) throw new Error("A file's content is shorter than its ranges.");
    return extents.map(({ logical, start, count }) => ({ logical, start: firstBlock + start, count }));
  }

  /** Call it for whatever was taken out of the tree. A file's data goes with its last link. */
  release(inode: Inode): void {
    if (inode.type === 'directory') {
      for (const child of inode.children.values()) this.release(child);
    } else if (--inode.links === 0 && inode.type === 'file') {
      for (const extent of inode.extents) this.#released.push(extent);
    }
  }

  /** Erases released data, and lets later files use its blocks. */
  reclaim(): void {
    const runs = mergeRuns(this.#released);
    this.#released = [];
    for (const { start, count } of runs) this.sink.discard(start * BLOCK_BYTES, count * BLOCK_BYTES);
    this.#allocator.free(runs);
  }

  /** Writes the metadata, and gives the disk's size in bytes. */
  finish(sizing: DiskSizing = {}): number {
    this.reclaim();
    this.#addLostAndFound();
    const allocator = this.#allocator;
    const write = (block: number, bytes: Buffer): void => this.sink.write(block * BLOCK_BYTES, bytes);
    const store = (bytes: Buffer): number => {
      const block = allocator.allocate(blocksFor(bytes.length));
      write(block, bytes);
      return block;
    };
    const inodes = encodeInodeTable(this.root, store);
    const geometry = chooseGeometry(sizing, allocator, inodes.count, this.#formerBytes);
    const { blockCount, groupCount, inodesPerGroup, journalBlocks } = geometry;

    const journalRun = { logical: 0, start: allocator.allocate(geometry.metadataBlocks), count: journalBlocks };
    const journal = extentContent(journalBlocks * BLOCK_BYTES, [journalRun], store);
    const { attributes } = newDirectory(0o600);
    writeInode(inodeRecord(inodes, JOURNAL_INODE), { type: 'file', attributes, links: 1 }, journal, store);
    write(journalRun.start, encodeJournalSuperblock(journalBlocks));

    const descriptorsEnd = 1 + blocksFor(groupCount * DESCRIPTOR_BYTES);
    const freeRuns = [
      { start: descriptorsEnd, count: FIRST_DATA_BLOCK - descriptorsEnd },
      ...allocator.gaps(),
      { start: allocator.end, count: blockCount - allocator.end },
    ];
    const descriptors = writeGroups(geometry, journalRun.start + journalBlocks, inodes, freeRuns, write);
    const free = {
      blocks: freeRuns.reduce((sum, run) => sum + run.count, 0),
      inodes: groupCount * inodesPerGroup - inodes.count,
    };
    this.sink.write(SUPERBLOCK_OFFSET, encodeSuperblock(geometry, free, journal.body));
    write(1, descriptors);
    return blockCount * BLOCK_BYTES;
  }

  #addLostAndFound(): void {
    const existing = this.root.children.get(LOST_AND_FOUND);
    if (!existing) this.root.children.set(LOST_AND_FOUND, newDirectory(0o700));
    else if (existing.type !== 'directory') {
      throw badInput('bad-entry', `/${LOST_AND_FOUND} is not a directory, and ext4 needs that name.`, 'Rename it.');
    }
  }
}
