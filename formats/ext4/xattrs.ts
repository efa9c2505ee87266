import type { ByteString } from '../tar/entry.js';
import { aclFromDisk, aclToDisk } from './acl.js';
import { BLOCK_BYTES, INODE_BYTES, INODE_EXTRA_BYTES, roundUp } from './constants.js';
import { unsupportedDisk } from './volume.js';

const XATTR_MAGIC = 0xea020000;
const ENTRY_HEADER_BYTES = 16;
const BLOCK_HEADER_BYTES = 32;
const TERMINATOR_BYTES = 4;
export const INLINE_XATTR_OFFSET = 128 + INODE_EXTRA_BYTES;
const INLINE_BYTES = INODE_BYTES - INLINE_XATTR_OFFSET;

/** A name's start is stored as a number. Linux has no other namespaces, so those of other systems are left out. */
const NAMESPACES = [
  { index: 1, prefix: 'user.', isAcl: false },
  { index: 2, prefix: 'system.posix_acl_access', isAcl: true },
  { index: 3, prefix: 'system.posix_acl_default', isAcl: true },
  { index: 4, prefix: 'trusted.', isAcl: false },
  { index: 6, prefix: 'security.', isAcl: false },
];

interface Xattr {
  index: number;
  suffix: ByteString;
  value: Buffer;
}

/** What fits in the inode, and the rest, which takes a block. */
export interface XattrLayout {
  inline: Xattr[];
  spilled: Xattr[];
}

const entryBytes = (suffixLength: number): number => ENTRY_HEADER_BYTES + roundUp(suffixLength, 4);

/** Gives the reason when ext4 cannot hold them. */
export function layOutXattrs(xattrs: ReadonlyMap<ByteString, ByteString>): XattrLayout | string {
  const all: Xattr[] = [];
  for (const [name, text] of xattrs) {
    const namespace = NAMESPACES.find(({ prefix, isAcl }) => (isAcl ? name === prefix : name.startsWith(prefix)));
    if (!namespace) continue;
    if (name.length > 255 || name.includes('\0')) return 'an extended attribute with a bad name';
    const value = namespace.isAcl ? aclToDisk(Buffer.from(text, 'latin1')) : Buffer.from(text, 'latin1');
    if (!value) return 'a malformed access control list';
    all.push({ index: namespace.index, suffix: name.slice(namespace.prefix.length), value });
  }
  // The kernel's search of a block relies on this order.
  all.sort((a, b) => a.index - b.index || a.suffix.length - b.suffix.length || (a.suffix < b.suffix ? -1 : 1));

  const layout: XattrLayout = { inline: [], spilled: [] };
  const room = {
    inline: INLINE_BYTES - 4 - TERMINATOR_BYTES,
    spilled: BLOCK_BYTES - BLOCK_HEADER_BYTES - TERMINATOR_BYTES,
  };
  for (const xattr of all) {
    const bytes = entryBytes(xattr.suffix.length) + roundUp(xattr.value.length, 4);
    const place = bytes <= room.inline ? 'inline' : 'spilled';
    layout[place].push(xattr);
    room[place] -= bytes;
  }
  return room.spilled < 0 ? 'more than 4 KiB of extended attributes' : layout;
}

const rotateIn = (hash: number, bits: number, value: number): number =>
  ((hash << bits) ^ (hash >>> (32 - bits)) ^ value) >>> 0;

/** Entries grow up from `firstEntry` and values down from the end. Gives the hash of them all. */
function writeEntries(area: Buffer, firstEntry: number, xattrs: readonly Xattr[]): number {
  let at = firstEntry;
  let valueAt = area.length;
  let areaHash = 0;
  for (const { index, suffix, value } of xattrs) {
    valueAt -= roundUp(value.length, 4);
    value.copy(area, valueAt);
    let hash = 0;
    for (const character of suffix) hash = rotateIn(hash, 5, character.charCodeAt(0));
    for (let word = 0; word < value.length; word += 4) hash = rotateIn(hash, 16, area.readUInt32LE(valueAt + word));
    area.writeUInt8(suffix.length, at);
    area.writeUInt8(index, at + 1);
    area.writeUInt16LE(value.length > 0 ? valueAt : 0, at + 2);
    area.writeUInt32LE(value.length, at + 8);
    area.writeUInt32LE(hash, at + 12);
    area.write(suffix, at + ENTRY_HEADER_BYTES, 'latin1');
    at += entryBytes(suffix.length);
    areaHash = rotateIn(areaHash, 16, hash);
  }
  return areaHash;
}

export function encodeInlineXattrs(xattrs: readonly Xattr[]): Buffer {
  const area = Buffer.alloc(INLINE_BYTES);
  area.writeUInt32LE(XATTR_MAGIC, 0);
  writeEntries(area.subarray(4), 0, xattrs);
  return area;
}

export function encodeXattrBlock(xattrs: readonly Xattr[]): Buffer {
  const block = Buffer.alloc(BLOCK_BYTES);
  block.writeUInt32LE(XATTR_MAGIC, 0);
  block.writeUInt32LE(1, 4); // References
  block.writeUInt32LE(1, 8); // Blocks
  block.writeUInt32LE(writeEntries(block, BLOCK_HEADER_BYTES, xattrs), 12);
  return block;
}

function readEntries(area: Buffer, firstEntry: number): Array<[ByteString, ByteString]> {
  const xattrs: Array<[ByteString, ByteString]> = [];
  let valueBytes = 0;
  for (let at = firstEntry; area.readUInt32LE(at) !== 0; at += entryBytes(area.readUInt8(at))) {
    // Values that overlap would make a small area cost far more than its size.
    valueBytes += area.readUInt32LE(at + 8);
    if (valueBytes > area.length) throw unsupportedDisk('extended attributes overlap');
    const namespace = NAMESPACES.find(({ index }) => index === area[at + 1]);
    if (!namespace) continue;
    const suffix = area.toString('latin1', at + ENTRY_HEADER_BYTES, at + ENTRY_HEADER_BYTES + area.readUInt8(at));
    const value = area.subarray(area.readUInt16LE(at + 2)).subarray(0, area.readUInt32LE(at + 8));
    xattrs.push([namespace.prefix + suffix, (namespace.isAcl ? aclFromDisk(value) : value).toString('latin1')]);
  }
  return xattrs;
}

/** `inline` is what follows an inode's extra fields. */
export function decodeXattrs(inline: Buffer, block: Buffer | undefined): Map<ByteString, ByteString> | undefined {
  const hasInline = inline.length >= 8 && inline.readUInt32LE(0) === XATTR_MAGIC;
  const xattrs = [
    ...(hasInline ? readEntries(inline.subarray(4), 0) : []),
    ...(block ? readEntries(block, BLOCK_HEADER_BYTES) : []),
  ];
  return xattrs.length > 0 ? new Map(xattrs) : undefined;
}
