import type { Attributes } from '../tar/entry.js';
import { readBlockMap } from './block-map.js';
import { BLOCK_BYTES, FILE_TYPES, INODE_BODY, INODE_FLAGS } from './constants.js';
import { EXTENT_MAGIC, EXTENT_RECORD_BYTES, MAX_EXTENT_BLOCKS } from './extents.js';
import type { Extent, Leaf } from './tree.js';
import { unsupportedDisk, type Volume } from './volume.js';
import { decodeXattrs } from './xattrs.js';

const MAX_EXTENT_DEPTH = 5;
const TYPE_MASK = 0o170000;
const SOCKET_BITS = 0o140000;

/** Counts bytes that will be kept in memory, and throws when there are too many. */
export type CountBytes = (bytes: number) => void;

const bodyOf = (record: Buffer): Buffer => record.subarray(INODE_BODY.offset, INODE_BODY.offset + INODE_BODY.length);
const sizeOf = (record: Buffer): number => record.readUInt32LE(4) + record.readUInt32LE(108) * 2 ** 32;

export function hasType(record: Buffer, type: keyof typeof FILE_TYPES): boolean {
  return (record.readUInt16LE(0) & TYPE_MASK) === FILE_TYPES[type].modeBits;
}

export function isSocket(record: Buffer): boolean {
  return (record.readUInt16LE(0) & TYPE_MASK) === SOCKET_BITS;
}

export async function readAttributes(volume: Volume, record: Buffer, countBytes: CountBytes): Promise<Attributes> {
  const extraBytes = record.length > 128 ? record.readUInt16LE(128) : 0;
  const timeExtra = extraBytes >= 12 ? record.readUInt32LE(136) : 0;
  const xattrBlock = record.readUInt32LE(104);
  const xattrs = decodeXattrs(
    record.subarray(128 + extraBytes),
    xattrBlock ? await volume.block(xattrBlock) : undefined,
  );
  for (const [name, value] of xattrs ?? []) countBytes(64 + name.length + value.length);
  return {
    mode: record.readUInt16LE(0) & 0o7777,
    uid: record.readUInt16LE(2) + record.readUInt16LE(120) * 2 ** 16,
    gid: record.readUInt16LE(24) + record.readUInt16LE(122) * 2 ** 16,
    mtimeSeconds: record.readInt32LE(16) + (timeExtra & 3) * 2 ** 32,
    mtimeNanoseconds: timeExtra >>> 2,
    xattrs,
  };
}

/** The extents that hold data. Those that were only reserved, or lie past the end, are holes. */
export async function readExtents(volume: Volume, record: Buffer, countBytes: CountBytes): Promise<Extent[]> {
  const endBlock = Math.ceil(sizeOf(record) / volume.blockBytes);
  if (endBlock === 0) return [];
  if (!(record.readUInt32LE(32) & INODE_FLAGS.extents))
    return readBlockMap(volume, bodyOf(record), endBlock, countBytes);
  const extents: Extent[] = [];
  let reached = 0;
  const visit = async (node: Buffer, depthAbove: number): Promise<void> => {
    const depth = node.readUInt16LE(6);
    if (node.readUInt16LE(0) !== EXTENT_MAGIC || depth >= depthAbove)
      throw unsupportedDisk('an extent tree is damaged');
    for (let index = 1; index <= node.readUInt16LE(2); index++) {
      const at = index * EXTENT_RECORD_BYTES;
      countBytes(depth > 0 ? BLOCK_BYTES : 64);
      if (depth > 0) {
        await visit(await volume.block(node.readUInt32LE(at + 4)), depth);
        continue;
      }
      const [logical, length, start] = [node.readUInt32LE(at), node.readUInt16LE(at + 4), node.readUInt32LE(at + 8)];
      const count = Math.min(length, endBlock - logical);
      if (length > MAX_EXTENT_BLOCKS || count <= 0) continue;
      if (logical < reached) throw unsupportedDisk("a file's extents are out of order");
      volume.checkRun(start, count);
      extents.push({ logical, start, count });
      reached = logical + count;
    }
  };
  await visit(bodyOf(record), MAX_EXTENT_DEPTH + 1);
  return extents;
}

/** Undefined for a socket, which means nothing once its process has gone. */
export async function readLeaf(volume: Volume, record: Buffer, countBytes: CountBytes): Promise<Leaf | undefined> {
  const shared = { attributes: await readAttributes(volume, record, countBytes), links: 0 };
  const size = sizeOf(record);
  const body = bodyOf(record);
  if (hasType(record, 'file'))
    return { ...shared, type: 'file', size, extents: await readExtents(volume, record, countBytes) };
  if (hasType(record, 'fifo')) return { ...shared, type: 'fifo' };
  if (hasType(record, 'symlink')) {
    const bytes =
      size < body.length ? body : await volume.block((await readExtents(volume, record, countBytes))[0]?.start ?? 0);
    countBytes(size);
    return { ...shared, type: 'symlink', target: bytes.toString('latin1', 0, size) };
  }
  const type = (['character-device', 'block-device'] as const).find((candidate) => hasType(record, candidate));
  const device = body.readUInt32LE(0) || body.readUInt32LE(4);
  return (
    type && { ...shared, type, major: (device >>> 8) & 0xfff, minor: (device & 0xff) | ((device >>> 12) & 0xfff00) }
  );
}
