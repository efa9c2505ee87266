import {
  BLOCK_BYTES,
  BLOCKS_PER_GROUP,
  EXT4_MAGIC,
  FIRST_FREE_INODE,
  INODE_BODY,
  INODE_BYTES,
  INODE_EXTRA_BYTES,
  JOURNAL_INODE,
  JOURNAL_MAGIC,
} from './constants.js';
import { completeGeometry, type Geometry, MAX_INODES_PER_GROUP } from './geometry.js';
import { HASH_SEED } from './name-hash.js';

/** Fixed, so that one tree always gives the same bytes. Guests find their root by device. */
export const FILE_SYSTEM_UUID = Buffer.from('736e617079614d72a4646578743400a1', 'hex');

/** has_journal, ext_attr, dir_index, and sparse_super2 with no backups, which would cut through files. */
const COMPATIBLE_FEATURES = 0x4 | 0x8 | 0x20 | 0x200;
/** filetype, extent, and flex_bg, which lets bitmaps and inode tables lie after the data. */
const INCOMPATIBLE_FEATURES = 0x2 | 0x40 | 0x200;
/** sparse_super, large_file, huge_file, uninit_bg (unused groups stay holes), dir_nlink, extra_isize. */
const READ_ONLY_FEATURES = 0x1 | 0x2 | 0x8 | 0x10 | 0x20 | 0x40;

export function encodeSuperblock(
  geometry: Geometry,
  free: { blocks: number; inodes: number },
  journal: Buffer,
): Buffer {
  const block = Buffer.alloc(1024);
  block.writeUInt32LE(geometry.groupCount * geometry.inodesPerGroup, 0);
  block.writeUInt32LE(geometry.blockCount, 4);
  block.writeUInt32LE(free.blocks, 12);
  block.writeUInt32LE(free.inodes, 16);
  block.writeUInt32LE(Math.log2(BLOCK_BYTES / 1024), 24);
  block.writeUInt32LE(Math.log2(BLOCK_BYTES / 1024), 28); // A cluster is a block
  block.writeUInt32LE(BLOCKS_PER_GROUP, 32);
  block.writeUInt32LE(BLOCKS_PER_GROUP, 36);
  block.writeUInt32LE(geometry.inodesPerGroup, 40);
  block.writeInt16LE(-1, 54); // No check is due after any number of mounts
  block.writeUInt16LE(EXT4_MAGIC, 56);
  block.writeUInt16LE(1, 58); // Cleanly unmounted
  block.writeUInt16LE(2, 60); // Turn read-only on an error
  block.writeUInt32LE(1, 76); // The revision that has features
  block.writeUInt32LE(FIRST_FREE_INODE, 84);
  block.writeUInt16LE(INODE_BYTES, 88);
  block.writeUInt32LE(COMPATIBLE_FEATURES, 92);
  block.writeUInt32LE(INCOMPATIBLE_FEATURES, 96);
  block.writeUInt32LE(READ_ONLY_FEATURES, 100);
  FILE_SYSTEM_UUID.copy(block, 104);
  block.writeUInt32LE(JOURNAL_INODE, 224);
  for (const [index, word] of HASH_SEED.entries()) block.writeUInt32LE(word, 236 + 4 * index);
  block.writeUInt8(1, 252); // Half MD4
  block.writeUInt8(1, 253); // A copy of the journal's extents and size follows
  block.writeUInt32LE(0x4 | 0x8, 256); // Mount with user_xattr and acl
  journal.copy(block, 268);
  block.writeUInt32LE(geometry.journalBlocks * BLOCK_BYTES, 332);
  block.writeUInt16LE(INODE_EXTRA_BYTES, 348);
  block.writeUInt16LE(INODE_EXTRA_BYTES, 350);
  block.writeUInt32LE(0x2, 352); // Names hash as unsigned bytes
  block.writeUInt8(4, 372); // 16 groups to a flex group
  return block;
}

/** Undefined unless it is exactly what `encodeSuperblock` wrote. Every mount that may write changes it. */
export function decodeOwnSuperblock(
  block: Buffer,
  sizeBytes: number,
): { geometry: Geometry; inodeCount: number; journalExtents: Buffer } | undefined {
  if (block.length < 1024 || block.readUInt32LE(4) * BLOCK_BYTES !== sizeBytes) return undefined;
  const geometry = completeGeometry(
    block.readUInt32LE(4),
    block.readUInt32LE(40),
    block.readUInt32LE(332) / BLOCK_BYTES,
  );
  const free = { blocks: block.readUInt32LE(12), inodes: block.readUInt32LE(16) };
  const [inodeCount, journalExtents] = [
    block.readUInt32LE(0) - free.inodes,
    block.subarray(268, 268 + INODE_BODY.length),
  ];
  const isInRange = geometry.inodesPerGroup <= MAX_INODES_PER_GROUP && inodeCount >= FIRST_FREE_INODE;
  return isInRange && encodeSuperblock(geometry, free, journalExtents).equals(block)
    ? { geometry, inodeCount, journalExtents }
    : undefined;
}

/** The first block of an empty journal. The rest stays a hole. */
export function encodeJournalSuperblock(journalBlocks: number): Buffer {
  const block = Buffer.alloc(BLOCK_BYTES);
  block.writeUInt32BE(JOURNAL_MAGIC, 0);
  block.writeUInt32BE(4, 4); // A version 2 superblock
  block.writeUInt32BE(BLOCK_BYTES, 12);
  block.writeUInt32BE(journalBlocks, 16);
  block.writeUInt32BE(1, 20); // The log's first block
  block.writeUInt32BE(1, 24); // The first transaction
  FILE_SYSTEM_UUID.copy(block, 48);
  block.writeUInt32BE(1, 64); // One file system uses it
  return block;
}
