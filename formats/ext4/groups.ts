import { mapConcurrent } from '../../core/index.js';
import { blocksIn, mergeRuns } from './allocator.js';
import { BLOCK_BYTES, BLOCKS_PER_GROUP, DESCRIPTOR_BYTES, FIRST_DATA_BLOCK, INODES_PER_BLOCK } from './constants.js';
import type { Geometry } from './geometry.js';
import { FILE_SYSTEM_UUID } from './superblock.js';
import type { BlockRun } from './tree.js';
import type { ReadDisk } from './volume.js';

const CONCURRENT_READS = 16;

// Without `tableZeroed` the guest would write zeros over every inode table in the background.
const GROUP_FLAGS = { noInodeUsed: 0x1, noBlockUsed: 0x2, tableZeroed: 0x4 } as const;

/** The inodes in use, which are numbered from 1 without a gap. */
export interface InodeCounts {
  count: number;
  /** How many of each group's are directories. */
  directories: number[];
}

/** Adds to each group's count. */
export function countDirectories(counts: number[], { inodesPerGroup }: Geometry, numbers: readonly number[]): number[] {
  for (const number of numbers) {
    const group = Math.floor((number - 1) / inodesPerGroup);
    counts[group] = (counts[group] ?? 0) + 1;
  }
  return counts;
}

/** All block bitmaps come first, then all inode bitmaps, and then the groups' inode tables, as one. */
export function inodeTableBlock({ groupCount }: Geometry, bitmapsBlock: number): number {
  return bitmapsBlock + 2 * groupCount;
}

function crc16(bytes: Buffer): number {
  let crc = 0xffff;
  for (const byte of bytes) {
    crc ^= byte;
    for (let bit = 0; bit < 8; bit++) crc = crc & 1 ? (crc >>> 1) ^ 0xa001 : crc >>> 1;
  }
  return crc;
}

/** A bitmap that is all set, past the group's end too, except for the free runs. */
function encodeBitmap(freeRuns: readonly BlockRun[]): Buffer {
  const bitmap = Buffer.alloc(BLOCK_BYTES, 0xff);
  for (const { start, count } of freeRuns) {
    for (let bit = start; bit < start + count; bit++) bitmap[bit >> 3] = (bitmap[bit >> 3] ?? 0) & ~(1 << (bit & 7));
  }
  return bitmap;
}

/** Each group's share of the runs, counted from the group's start. */
function splitByGroup(runs: readonly BlockRun[], groupCount: number): BlockRun[][] {
  const groups = Array.from({ length: groupCount }, (): BlockRun[] => []);
  for (const { start, count } of runs) {
    for (let at = start; at < start + count; ) {
      const within = at % BLOCKS_PER_GROUP;
      const share = Math.min(start + count - at, BLOCKS_PER_GROUP - within);
      groups[Math.floor(at / BLOCKS_PER_GROUP)]?.push({ start: within, count: share });
      at += share;
    }
  }
  return groups;
}

/** Writes the bitmaps that are in use, from `firstBlock` on, and gives the group descriptors. */
export function writeGroups(
  geometry: Geometry,
  firstBlock: number,
  inodes: InodeCounts,
  freeRuns: readonly BlockRun[],
  write: (block: number, bytes: Buffer) => void,
): Buffer {
  const { groupCount, inodesPerGroup } = geometry;
  const descriptors = Buffer.alloc(groupCount * DESCRIPTOR_BYTES);
  for (const [group, groupFreeRuns] of splitByGroup(freeRuns, groupCount).entries()) {
    const blockBitmapAt = firstBlock + group;
    const inodeBitmapAt = firstBlock + groupCount + group;
    const tableAt = inodeTableBlock(geometry, firstBlock) + (group * inodesPerGroup) / INODES_PER_BLOCK;
    const usedInodes = Math.max(0, Math.min(inodesPerGroup, inodes.count - group * inodesPerGroup));
    const freeInodes = inodesPerGroup - usedInodes;
    const freeBlocks = blocksIn(groupFreeRuns);

    let flags: number = GROUP_FLAGS.tableZeroed;
    if (freeBlocks === BLOCKS_PER_GROUP && usedInodes === 0 && group < groupCount - 1) flags |= GROUP_FLAGS.noBlockUsed;
    else write(blockBitmapAt, encodeBitmap(groupFreeRuns));
    if (usedInodes === 0) {
      flags |= GROUP_FLAGS.noInodeUsed;
    } else {
      write(inodeBitmapAt, encodeBitmap([{ start: usedInodes, count: freeInodes }]));
    }

    const descriptor = descriptors.subarray(group * DESCRIPTOR_BYTES, (group + 1) * DESCRIPTOR_BYTES);
    descriptor.writeUInt32LE(blockBitmapAt, 0);
    descriptor.writeUInt32LE(inodeBitmapAt, 4);
    descriptor.writeUInt32LE(tableAt, 8);
    descriptor.writeUInt16LE(freeBlocks, 12);
    descriptor.writeUInt16LE(freeInodes, 14);
    descriptor.writeUInt16LE(inodes.directories[group] ?? 0, 16);
    descriptor.writeUInt16LE(flags, 18);
    descriptor.writeUInt16LE(freeInodes, 28); // Never used, so a check need not read them
    const groupNumber = Buffer.alloc(4);
    groupNumber.writeUInt32LE(group);
    descriptor.writeUInt16LE(crc16(Buffer.concat([FILE_SYSTEM_UUID, groupNumber, descriptor.subarray(0, 30)])), 30);
  }
  return descriptors;
}

/** Reads back what `writeGroups` wrote. `taken` are the blocks in use from FIRST_DATA_BLOCK on. */
export async function readGroups(
  read: ReadDisk,
  { groupCount, blockCount }: Geometry,
): Promise<{ bitmapsBlock: number; directories: number[]; taken: BlockRun[] }> {
  const descriptors = await read(BLOCK_BYTES, groupCount * DESCRIPTOR_BYTES);
  const bitmapsBlock = descriptors.readUInt32LE(0);
  const groups = Array.from({ length: groupCount }, (_unused, group) => group);
  const inUse = groups.filter(
    (group) => !(descriptors.readUInt16LE(group * DESCRIPTOR_BYTES + 18) & GROUP_FLAGS.noBlockUsed),
  );
  const taken = await mapConcurrent(inUse, CONCURRENT_READS, async (group) => {
    const bitmap = await read((bitmapsBlock + group) * BLOCK_BYTES, BLOCK_BYTES);
    const first = group * BLOCKS_PER_GROUP;
    const runs: BlockRun[] = [];
    for (let bit = Math.max(0, FIRST_DATA_BLOCK - first); bit < Math.min(BLOCKS_PER_GROUP, blockCount - first); bit++) {
      if (!((bitmap[bit >> 3] ?? 0) & (1 << (bit & 7)))) continue;
      const last = runs.at(-1);
      if (last && last.start + last.count === first + bit) last.count++;
      else runs.push({ start: first + bit, count: 1 });
    }
    return runs;
  });
  const directories = groups.map((group) => descriptors.readUInt16LE(group * DESCRIPTOR_BYTES + 16));
  return { bitmapsBlock, directories, taken: mergeRuns(taken.flat()) };
}
