import { badInput, formatSize, GiB, MiB } from '../../core/index.js';
import type { BlockAllocator } from './allocator.js';
import { BLOCK_BYTES, BLOCKS_PER_GROUP, blocksFor, INODES_PER_BLOCK, MAX_DISK_BYTES, roundUp } from './constants.js';

/** One free inode for each 16 KiB of disk, which is mke2fs's ratio for all inodes. */
const BLOCKS_PER_FREE_INODE = 4;
const MAX_INODES_PER_GROUP = 8 * BLOCK_BYTES;
const LEAST_DEFAULT_BYTES = 4 * GiB;
const LEAST_DEFAULT_FREE_BYTES = 2 * GiB;

/** With neither field, the disk gets room to work in. */
export interface DiskSizing {
  /** The disk's size, rounded up to whole blocks. */
  sizeBytes?: number | undefined;
  /** The least free space, when the size is not given. */
  freeBytes?: number | undefined;
}

export interface Geometry {
  blockCount: number;
  groupCount: number;
  inodesPerGroup: number;
  journalBlocks: number;
  /** The journal, then every group's block bitmap, inode bitmap and inode table, as one run. */
  metadataBlocks: number;
}

function geometryOf(sizeBytes: number, usedInodes: number): Geometry {
  const blockCount = blocksFor(sizeBytes);
  const groupCount = Math.ceil(blockCount / BLOCKS_PER_GROUP);
  const wantedInodes = usedInodes + blockCount / BLOCKS_PER_FREE_INODE;
  const inodesPerGroup = Math.min(MAX_INODES_PER_GROUP, roundUp(wantedInodes / groupCount, INODES_PER_BLOCK));
  // What a guest writes to the journal ends up in its snapshots, so the journal is kept small.
  const journalBlocks = blocksFor(sizeBytes < GiB ? 4 * MiB : 32 * MiB);
  const metadataBlocks = journalBlocks + groupCount * (2 + inodesPerGroup / INODES_PER_BLOCK);
  return { blockCount, groupCount, inodesPerGroup, journalBlocks, metadataBlocks };
}

export function checkDiskSize(sizeBytes: number): void {
  if (sizeBytes <= MAX_DISK_BYTES) return;
  const message = `A disk of ${formatSize(sizeBytes)} is over the limit of ${formatSize(MAX_DISK_BYTES)}.`;
  throw badInput('disk-too-large', message, 'Choose a smaller --disk-size.');
}

/** A disk that is being changed has `formerBytes`, and never shrinks. */
export function chooseGeometry(
  sizing: DiskSizing,
  allocator: BlockAllocator,
  usedInodes: number,
  formerBytes: number,
): Geometry {
  const usedBytes = (allocator.end - allocator.gaps().reduce((sum, gap) => sum + gap.count, 0)) * BLOCK_BYTES;
  // A group holds only so many inodes, so a disk of very many files must be larger to have its share of free ones.
  const isChosenHere = sizing.sizeBytes === undefined;
  const fits = (sizeBytes: number, freeBytes: number): boolean => {
    checkDiskSize(sizeBytes);
    const { blockCount, groupCount, inodesPerGroup, metadataBlocks } = geometryOf(sizeBytes, usedInodes);
    return (
      Math.max(allocator.end, allocator.placeFor(metadataBlocks) + metadataBlocks) <= blockCount &&
      groupCount * inodesPerGroup >= usedInodes + (isChosenHere ? blockCount / BLOCKS_PER_FREE_INODE : 0) &&
      (blockCount - metadataBlocks) * BLOCK_BYTES - usedBytes >= freeBytes
    );
  };
  const leastSize = (fromBytes: number, stepBytes: number, freeBytes: number): number => {
    let sizeBytes = roundUp(fromBytes, stepBytes);
    while (!fits(sizeBytes, freeBytes)) sizeBytes += stepBytes;
    return sizeBytes;
  };

  const { sizeBytes, freeBytes = Math.max(LEAST_DEFAULT_FREE_BYTES, usedBytes / 2) } = sizing;
  if (sizeBytes === undefined) {
    return geometryOf(leastSize(Math.max(LEAST_DEFAULT_BYTES, formerBytes), GiB, freeBytes), usedInodes);
  }
  if (roundUp(sizeBytes, BLOCK_BYTES) >= formerBytes && fits(sizeBytes, 0)) return geometryOf(sizeBytes, usedInodes);
  throw diskTooSmall(leastSize(Math.max(sizeBytes, usedBytes, formerBytes), MiB, 0), sizeBytes);
}

export function diskTooSmall(neededBytes: number, askedBytes: number): Error {
  const neededMiB = Math.ceil(neededBytes / MiB);
  return badInput(
    'disk-too-small',
    `The image needs a disk of at least ${neededMiB} MiB, and ${formatSize(askedBytes)} was asked for.`,
    `Give --disk-size ${neededMiB}M or more, or leave it out to get a disk with room to work.`,
  );
}
