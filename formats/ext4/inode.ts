import type { Attributes, Entry } from '../tar/entry.js';
import {
  BLOCK_BYTES,
  blocksFor,
  FILE_TYPES,
  INODE_BODY,
  INODE_EXTRA_BYTES,
  INODE_FLAGS,
  LINKS_OFFSET,
  MAX_FILE_BYTES,
  SECTORS_OFFSET,
} from './constants.js';
import { encodeExtentTree, type StoreBlocks } from './extents.js';
import type { Extent, Inode, Leaf } from './tree.js';
import { encodeInlineXattrs, encodeXattrBlock, INLINE_XATTR_OFFSET, layOutXattrs } from './xattrs.js';

const MAX_ID = 2 ** 32 - 2;
/** From 1901 to 2446. */
const TIME_RANGE_SECONDS = { least: -(2 ** 31), most: 2 ** 34 - 2 ** 31 - 1 };
/** Access, change, modification and birth: the offsets of the seconds, and of the nanoseconds. */
const TIME_FIELDS = [
  [8, 140],
  [12, 132],
  [16, 136],
  [144, 148],
] as const;

/** What an inode says of its data. */
export interface InodeContent {
  size: number;
  body: Buffer;
  flags: number;
  blockCount: number;
}

/** What the entry has that no inode can hold, if anything. */
export function unstorablePart(entry: Entry | Inode): string | undefined {
  const { uid, gid, xattrs } = entry.attributes;
  if (Math.min(uid, gid) < 0 || Math.max(uid, gid) > MAX_ID) return `an owner or group outside 0 to ${MAX_ID}`;
  if (entry.type === 'file' && entry.size > MAX_FILE_BYTES) return 'a size of 16 TiB or more';
  if (entry.type === 'symlink') {
    const { target } = entry;
    if (target === '' || target.includes('\0')) return 'a link target that is empty or holds a NUL';
    if (target.length >= BLOCK_BYTES) return `a link target of over ${BLOCK_BYTES - 1} bytes`;
  }
  if (
    'major' in entry &&
    (Math.min(entry.major, entry.minor) < 0 || entry.major >= 2 ** 12 || entry.minor >= 2 ** 20)
  ) {
    return 'a device number out of range';
  }
  const layout = xattrs && layOutXattrs(xattrs);
  return typeof layout === 'string' ? layout : undefined;
}

export function extentContent(size: number, extents: readonly Extent[], store: StoreBlocks): InodeContent {
  const { root, blockCount } = encodeExtentTree(extents, store);
  return { size, body: root, flags: INODE_FLAGS.extents, blockCount };
}

function storedContent(bytes: Buffer, store: StoreBlocks): InodeContent {
  return extentContent(bytes.length, [{ logical: 0, start: store(bytes), count: blocksFor(bytes.length) }], store);
}

export function leafContent(leaf: Leaf, store: StoreBlocks): InodeContent {
  if (leaf.type === 'file') return extentContent(leaf.size, leaf.extents, store);
  if (leaf.type === 'symlink') {
    const target = Buffer.from(leaf.target, 'latin1');
    if (target.length >= INODE_BODY.length) return storedContent(target, store);
    return { size: target.length, body: target, flags: 0, blockCount: 0 };
  }
  const body = Buffer.alloc(8);
  if (leaf.type !== 'fifo') {
    const { major, minor } = leaf;
    if (major < 256 && minor < 256) body.writeUInt32LE((major << 8) | minor, 0);
    else body.writeUInt32LE(((minor & 0xff) | (major << 8) | ((minor & ~0xff) << 12)) >>> 0, 4);
  }
  return { size: 0, body, flags: 0, blockCount: 0 };
}

function writeTimes(record: Buffer, { mtimeSeconds, mtimeNanoseconds }: Attributes): void {
  const seconds = Math.max(TIME_RANGE_SECONDS.least, Math.min(TIME_RANGE_SECONDS.most, mtimeSeconds));
  const epoch = (seconds - (seconds | 0)) / 2 ** 32;
  for (const [secondsOffset, extraOffset] of TIME_FIELDS) {
    record.writeInt32LE(seconds | 0, secondsOffset);
    record.writeUInt32LE(mtimeNanoseconds * 4 + epoch, extraOffset);
  }
}

/** Fills `record`, which is zeroed. All four times are the time of modification, so none depends on the clock. */
export function writeInode(
  record: Buffer,
  { type, attributes, links }: Pick<Inode, 'type' | 'attributes'> & { links: number },
  content: InodeContent,
  store: StoreBlocks,
): void {
  let { blockCount } = content;
  const layout = attributes.xattrs && layOutXattrs(attributes.xattrs);
  if (typeof layout === 'string') throw new Error(`An inode has ${layout}.`);
  if (layout?.inline.length) encodeInlineXattrs(layout.inline).copy(record, INLINE_XATTR_OFFSET);
  if (layout?.spilled.length) {
    record.writeUInt32LE(store(encodeXattrBlock(layout.spilled)), 104);
    blockCount++;
  }
  const sectors = blockCount * (BLOCK_BYTES / 512);
  record.writeUInt16LE(FILE_TYPES[type].modeBits | (type === 'symlink' ? 0o777 : attributes.mode), 0);
  record.writeUInt16LE(attributes.uid & 0xffff, 2);
  record.writeUInt32LE(content.size >>> 0, 4);
  record.writeUInt16LE(attributes.gid & 0xffff, 24);
  record.writeUInt16LE(links, LINKS_OFFSET);
  record.writeUInt32LE(sectors >>> 0, SECTORS_OFFSET);
  record.writeUInt32LE(content.flags, 32);
  content.body.copy(record, INODE_BODY.offset);
  record.writeUInt32LE(Math.floor(content.size / 2 ** 32), 108);
  record.writeUInt16LE(Math.floor(sectors / 2 ** 32), 116);
  record.writeUInt16LE(attributes.uid >>> 16, 120);
  record.writeUInt16LE(attributes.gid >>> 16, 122);
  record.writeUInt16LE(INODE_EXTRA_BYTES, 128);
  writeTimes(record, attributes);
}
