import { badInput, formatSize, GiB, MiB } from '../../core/index.js';
import { type BlockAllocator, blocksIn } from './allocator.js';
import { BLOCK_BYTES, BLOCKS_PER_GROUP, blocksFor, INODES_PER_BLOCK, MAX_DISK_BYTES, roundUp } from './constants.js';

/** One free inode for each 16 KiB of disk, which is mke2fs's ratio for all inodes. */
const BLOCKS_PER_FREE_INODE = 4;
/** More inodes still, so that files can be added without writing all tables anew. */
const BLOCKS_PER_SPARE_INODE = 32;
export const MAX_INODES_PER_GROUP = 8 * BLOCK_BYTES;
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
  return completeGeometry(blockCount, inodesPerGroup, journalBlocks);
}

export function completeGeometry(blockCount: number, inodesPerGroup: number, journalBlocks: number): Geometry {
  const groupCount = Math.ceil(blockCount / BLOCKS_PER_GROUP);
  const metadataBlocks = journalBlocks + groupCount * (2 + inodesPerGroup / INODES_PER_BLOCK);
  return { blockCount, groupCount, inodesPerGroup, journalBlocks, metadataBlocks };
}

export function checkDiskSize(sizeBytes: number): void {
  if (sizeBytes <= MAX_DISK_BYTES) return;
  const message = `A disk of ${formatSize(sizeBytes)} is over the limit of ${formatSize(MAX_DISK_BYTES)}.`;
  throw badInput('disk-too-large', message, 'Choose a smaller --disk-size.');
}

const defaultFreeBytes = (usedBytes: number): number => Math.max(LEAST_DEFAULT_FREE_BYTES, usedBytes / 2);

/** Whether a disk that was changed in place still has the size and the room that were asked for. */
export function isAsAsked(sizing: DiskSizing, geometry: Geometry, free: { blocks: number; inodes: number }): boolean {
  const { blockCount, metadataBlocks } = geometry;
  if (free.inodes < blockCount / BLOCKS_PER_FREE_INODE) return false;
  if (sizing.sizeBytes !== undefined) return blocksFor(sizing.sizeBytes) === blockCount;
  const { freeBytes = defaultFreeBytes((blockCount - metadataBlocks - free.blocks) * BLOCK_BYTES) } = sizing;
  return blockCount * BLOCK_BYTES >= LEAST_DEFAULT_BYTES && free.blocks * BLOCK_BYTES >= freeBytes;
}

/** A disk that is being changed has `formerBytes`, and never shrinks. */
export function chooseGeometry(
  sizing: DiskSizing,
  allocator: BlockAllocator,
  usedInodes: number,
  formerBytes: number,
): Geometry {
  const usedBytes = (allocator.end - blocksIn(allocator.gaps())) * BLOCK_BYTES;
  const { sizeBytes: askedBytes, freeBytes = defaultFreeBytes(usedBytes) } = sizing;
  const fits = ({ blockCount, groupCount, inodesPerGroup, metadataBlocks }: Geometry): boolean => {
    // A group holds only so many inodes, so a disk of very many files must be larger to have its share of free ones.
    const room =
      askedBytes === undefined
        ? { inodes: blockCount / BLOCKS_PER_FREE_INODE, bytes: freeBytes }
        : { inodes: 0, bytes: 0 };
    return (
      Math.max(allocator.end, allocator.placeFor(metadataBlocks) + metadataBlocks) <= blockCount &&
      groupCount * inodesPerGroup >= usedInodes + room.inodes &&
      (blockCount - metadataBlocks) * BLOCK_BYTES - usedBytes >= room.bytes
    );
  };
  const geometryAt = (sizeBytes: number): Geometry | undefined => {
    checkDiskSize(sizeBytes);
    const spareInodes = blocksFor(sizeBytes) / BLOCKS_PER_SPARE_INODE;
    return [geometryOf(sizeBytes, usedInodes + spareInodes), geometryOf(sizeBytes, usedInodes)].find(fits);
  };
  const leastGeometry = (fromBytes: number, stepBytes: number): Geometry => {
    for (let sizeBytes = roundUp(fromBytes, stepBytes); ; sizeBytes += stepBytes) {
      const geometry = geometryAt(sizeBytes);
      if (geometry) return geometry;
    }
  };

  if (askedBytes === undefined) return leastGeometry(Math.max(LEAST_DEFAULT_BYTES, formerBytes), GiB);
  const asked = roundUp(askedBytes, BLOCK_BYTES) >= formerBytes && geometryAt(askedBytes);
  if (asked) return asked;
  throw diskTooSmall(
    leastGeometry(Math.max(askedBytes, usedBytes, formerBytes), MiB).blockCount * BLOCK_BYTES,
    askedBytes,
  );
}

export function diskTooSmall(neededBytes: number, askedBytes: number): Error {
  const neededMiB = Math.ceil(neededBytes / MiB);
  return badInput(
    'disk-too-small',
    `The image needs a disk of at least ${neededMiB} MiB, and ${formatSize(askedBytes)} was asked for.`,
    `Give --disk-size ${neededMiB}M or more, or leave it out to get a disk with room to work.`,
  );
}
