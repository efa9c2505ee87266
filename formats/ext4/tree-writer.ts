import { MiB, present } from '../../core/index.js';
import type { FileData } from '../tar/entry.js';
import { type BlockAllocator, blocksIn, mergeRuns } from './allocator.js';
import { BLOCK_BYTES, blocksFor, DESCRIPTOR_BYTES, FIRST_DATA_BLOCK, SUPERBLOCK_OFFSET } from './constants.js';
import { type DiskSizing, diskTooSmall, type Geometry } from './geometry.js';
import { type InodeCounts, writeGroups } from './groups.js';
import { encodeSuperblock } from './superblock.js';
import type { BlockRun, Directory, Extent, Inode } from './tree.js';

/** An image that is only so much too large is read to its end, to tell the exact size that it needs. */
const NEAR_MISS_BYTES = 64 * MiB;

/** Where the disk goes. What was never written, or was discarded, must read as zeros. */
export interface DiskSink {
  /** Must be done with `bytes` when it returns. */
  write(offset: number, bytes: Buffer): void;
  discard(offset: number, length: number): void;
  /** Is awaited between writes. */
  ready?(): Promise<void> | undefined;
}

/** For a writer that has nothing to write for now. */
export const NO_SINK: DiskSink = { write(): void {}, discard(): void {} };

/** Puts file data on a disk as it arrives, each file in one run of blocks, while the caller changes the tree under `root`. */
export abstract class TreeWriter {
  /** Follows every place that file data was given, so two writers that agree on it have the same layout. */
  layoutChecksum = 0;
  /** Hears where a file's data will start, before any of it is written. */
  onAllocated: ((firstBlock: number) => void) | undefined;
  #askedBytes = Number.POSITIVE_INFINITY;
  readonly #released: BlockRun[] = [];

  /** The sink may be changed between layers. */
  constructor(
    public sink: DiskSink,
    readonly root: Directory,
    protected readonly allocator: BlockAllocator,
  ) {}

  /** No data lies past this. */
  get dataBytes(): number {
    return this.allocator.end * BLOCK_BYTES;
  }

  /** Call it for whatever was put in the tree. */
  abstract add(inode: Inode): void;

  /** Writes the metadata, and gives the disk's size in bytes. */
  abstract finish(sizing?: DiskSizing): Promise<number>;

  /** Refuses from now on a file that lies far past the disk's end. Call it once no later layer can delete such a file. */
  keepWithin({ sizeBytes = Number.POSITIVE_INFINITY }: DiskSizing): void {
    this.#askedBytes = sizeBytes;
  }

  /** Finds blocks for a file. Alone, it is for data that the disk holds already. */
  allocateData({ ranges }: Pick<FileData, 'ranges'>): Extent[] {
    const extents: Extent[] = [];
    let blockCount = 0;
    for (const { offset, length } of ranges) {
      const logical = Math.floor(offset / BLOCK_BYTES);
      let extent = extents.at(-1);
      // Ranges may share a block.
      if (!extent || extent.logical + extent.count < logical) {
        extent = { logical, start: blockCount, count: 0 };
        extents.push(extent);
      }
      extent.count = blocksFor(offset + length) - extent.logical;
      blockCount = extent.start + extent.count;
    }
    if (blockCount === 0) return [];
    const firstBlock = this.allocator.allocate(blockCount);
    this.checkDataEnd(firstBlock + blockCount);
    this.layoutChecksum = (Math.imul(this.layoutChecksum, 31) + firstBlock) >>> 0;
    this.onAllocated?.(firstBlock);
    for (const extent of extents) extent.start += firstBlock;
    return extents;
  }

  async storeData({ ranges, content }: FileData): Promise<Extent[]> {
    const extents = this.allocateData({ ranges });
    if (extents.length === 0) return extents;
    let [rangeIndex, extentIndex, done] = [0, 0, 0];
    for await (let piece of content()) {
      for (let range = ranges[rangeIndex]; range && piece.length > 0; range = ranges[rangeIndex]) {
        while (range.offset >= (extents[extentIndex + 1]?.logical ?? Number.POSITIVE_INFINITY) * BLOCK_BYTES)
          extentIndex++;
        const { start, logical } = present(extents[extentIndex]);
        const bytes = piece.subarray(0, range.length - done);
        this.sink.write((start - logical) * BLOCK_BYTES + range.offset + done, bytes);
        piece = piece.subarray(bytes.length);
        done += bytes.length;
        if (done === range.length) [rangeIndex, done] = [rangeIndex + 1, 0];
      }
      const room = this.sink.ready?.();
      if (room) await room;
    }
    if (rangeIndex < ranges.length) throw new Error("A file's content is shorter than its ranges.");
    return extents;
  }

  /** Call it for whatever was taken out of the tree. A file's data goes with its last link. */
  release(inode: Inode): void {
    if (inode.type === 'directory') {
      for (const child of inode.children.values()) this.release(child);
    } else if (--inode.links === 0 && inode.type === 'file') {
      for (const extent of inode.extents) this.releaseBlocks(extent);
    }
  }

  /** Erases released data, and lets later files use its blocks. */
  endLayer(): void {
    const runs = mergeRuns(this.#released.splice(0));
    for (const { start, count } of runs) this.sink.discard(start * BLOCK_BYTES, count * BLOCK_BYTES);
    if (runs.length > 0) this.allocator.free(runs);
  }

  protected releaseBlocks(run: BlockRun): void {
    this.#released.push(run);
  }

  protected checkDataEnd(endBlock: number): void {
    const endBytes = endBlock * BLOCK_BYTES;
    if (endBytes > this.#askedBytes + NEAR_MISS_BYTES) throw diskTooSmall(endBytes, this.#askedBytes);
  }

  protected readonly writeBlocks = (block: number, bytes: Buffer): void => this.sink.write(block * BLOCK_BYTES, bytes);

  protected readonly storeBlocks = (bytes: Buffer): number => {
    const block = this.allocator.allocate(blocksFor(bytes.length));
    this.writeBlocks(block, bytes);
    return block;
  };

  protected freeRuns({ groupCount, blockCount }: Geometry): BlockRun[] {
    const descriptorsEnd = 1 + blocksFor(groupCount * DESCRIPTOR_BYTES);
    const { end } = this.allocator;
    const unused = { start: descriptorsEnd, count: FIRST_DATA_BLOCK - descriptorsEnd };
    return [unused, ...this.allocator.gaps(), { start: end, count: blockCount - end }];
  }

  /** Writes what tells which blocks and inodes are free: the bitmaps, the descriptors and the superblock. */
  protected writeSummary(geometry: Geometry, bitmapsBlock: number, inodes: InodeCounts, journalExtents: Buffer): void {
    const freeRuns = this.freeRuns(geometry);
    const descriptors = writeGroups(geometry, bitmapsBlock, inodes, freeRuns, this.writeBlocks);
    const free = { blocks: blocksIn(freeRuns), inodes: geometry.groupCount * geometry.inodesPerGroup - inodes.count };
    this.sink.write(SUPERBLOCK_OFFSET, encodeSuperblock(geometry, free, journalExtents));
    this.writeBlocks(1, descriptors);
  }
}
