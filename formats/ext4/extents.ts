import { MiB, present } from '../../core/index.js';
import type { FileData } from '../tar/entry.js';
import { BLOCK_BYTES, INODE_BODY } from './constants.js';
import type { Extent, RegularFile } from './tree.js';
import type { ReadDisk } from './volume.js';

export const EXTENT_MAGIC = 0xf30a;
export const EXTENT_RECORD_BYTES = 12;
/** A greater length marks an extent as allocated but not yet written. */
export const MAX_EXTENT_BLOCKS = 32_768;

/** Puts metadata on the disk, and gives its first block. */
export type StoreBlocks = (bytes: Buffer) => number;

const capacityOf = (nodeBytes: number): number => Math.floor(nodeBytes / EXTENT_RECORD_BYTES) - 1;

function encodeNode(nodeBytes: number, depth: number, records: readonly Extent[]): Buffer {
  const node = Buffer.alloc(nodeBytes);
  node.writeUInt16LE(EXTENT_MAGIC, 0);
  node.writeUInt16LE(records.length, 2);
  node.writeUInt16LE(capacityOf(nodeBytes), 4);
  node.writeUInt16LE(depth, 6);
  for (const [index, { logical, start, count }] of records.entries()) {
    const at = EXTENT_RECORD_BYTES * (index + 1);
    node.writeUInt32LE(logical, at);
    if (depth === 0) node.writeUInt16LE(count, at + 4);
    node.writeUInt32LE(start, at + (depth === 0 ? 8 : 4));
  }
  return node;
}

/** Gives the root, which goes in the inode, and the count of blocks that the data and the tree take together. */
export function encodeExtentTree(extents: readonly Extent[], store: StoreBlocks): { root: Buffer; blockCount: number } {
  let level: Extent[] = [];
  let blockCount = 0;
  for (const { logical, start, count } of extents) {
    for (let done = 0; done < count; done += MAX_EXTENT_BLOCKS) {
      level.push({ logical: logical + done, start: start + done, count: Math.min(MAX_EXTENT_BLOCKS, count - done) });
    }
    blockCount += count;
  }
  let depth = 0;
  for (; level.length > capacityOf(INODE_BODY.length); depth++) {
    const parents: Extent[] = [];
    for (let first = 0; first < level.length; first += capacityOf(BLOCK_BYTES)) {
      const records = level.slice(first, first + capacityOf(BLOCK_BYTES));
      const start = store(encodeNode(BLOCK_BYTES, depth, records));
      parents.push({ logical: records[0]?.logical ?? 0, start, count: 1 });
    }
    blockCount += parents.length;
    level = parents;
  }
  return { root: encodeNode(INODE_BODY.length, depth, level), blockCount };
}

/** The first extent that ends after a file's block `logical`. */
export function extentAt(extents: readonly Extent[], logical: number): Extent | undefined {
  let [low, high] = [0, extents.length];
  while (low < high) {
    const middle = (low + high) >> 1;
    const extent = present(extents[middle]);
    if (extent.logical + extent.count <= logical) low = middle + 1;
    else high = middle;
  }
  return extents[low];
}

/** A file's bytes, read from where its extents lie. */
export function extentData({ size, extents }: RegularFile, read: ReadDisk, blockBytes = BLOCK_BYTES): FileData {
  const pieces = extents.map(({ logical, start, count }) => {
    const offset = logical * blockBytes;
    return { offset, length: Math.min(count * blockBytes, size - offset), diskOffset: start * blockBytes };
  });
  async function* content(): AsyncGenerator<Buffer> {
    for (const { diskOffset, length } of pieces) {
      for (let done = 0; done < length; done += MiB) yield await read(diskOffset + done, Math.min(MiB, length - done));
    }
  }
  return { size, ranges: pieces.map(({ offset, length }) => ({ offset, length })), content };
}
