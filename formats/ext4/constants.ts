import { PAGE_BYTES, TiB } from '../../core/index.js';
import type { Inode } from './tree.js';

/** A block is a page, so that equal files give equal pages. */
export const BLOCK_BYTES = PAGE_BYTES;
export const BLOCKS_PER_GROUP = 8 * BLOCK_BYTES;
export const INODE_BYTES = 256;
export const INODES_PER_BLOCK = BLOCK_BYTES / INODE_BYTES;
export const DESCRIPTOR_BYTES = 32;
export const SUPERBLOCK_OFFSET = 1024;
export const EXT4_MAGIC = 0xef53;
export const JOURNAL_MAGIC = 0xc03b3998;

export const MAX_FILE_BYTES = (2 ** 32 - 1) * BLOCK_BYTES;
export const MAX_DISK_BYTES = 4 * TiB;
/** Data is placed before the disk's size is known, so it starts past the largest table of group descriptors. */
export const FIRST_DATA_BLOCK =
  1 + (MAX_DISK_BYTES / BLOCK_BYTES / BLOCKS_PER_GROUP) * (DESCRIPTOR_BYTES / BLOCK_BYTES);

export const ROOT_INODE = 2;
export const JOURNAL_INODE = 8;
export const FIRST_FREE_INODE = 11;
export const MAX_LINKS = 65_000;
export const LOST_AND_FOUND = 'lost+found';

export const INODE_FLAGS = { indexed: 0x1000, extents: 0x80000 } as const;
export const LINKS_OFFSET = 26;
export const SECTORS_OFFSET = 28;
/** Where an inode keeps its extent root, a short link's target or a device's numbers. */
export const INODE_BODY = { offset: 40, length: 60 } as const;
/** The fields past the first 128 bytes: nanoseconds and the time of birth. Extended attributes follow them. */
export const INODE_EXTRA_BYTES = 32;

/** Each type's bits in an inode's mode, and its code in a directory entry. */
export const FILE_TYPES: Record<Inode['type'], { modeBits: number; code: number }> = {
  file: { modeBits: 0o100000, code: 1 },
  directory: { modeBits: 0o040000, code: 2 },
  'character-device': { modeBits: 0o020000, code: 3 },
  'block-device': { modeBits: 0o060000, code: 4 },
  fifo: { modeBits: 0o010000, code: 5 },
  symlink: { modeBits: 0o120000, code: 7 },
};

export function blocksFor(bytes: number): number {
  return Math.ceil(bytes / BLOCK_BYTES);
}

export function roundUp(value: number, step: number): number {
  return Math.ceil(value / step) * step;
}
