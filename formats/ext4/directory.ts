import type { ByteString } from '../tar/entry.js';
import { BLOCK_BYTES, FILE_TYPES, roundUp } from './constants.js';
import { nameHash } from './name-hash.js';

export interface DirectoryEntry {
  name: ByteString;
  inode: number;
  typeCode: number;
}

/** Leads to the block that holds the names from `hash` on. */
interface IndexEntry {
  hash: number;
  block: number;
}

const ROOT_TABLE_OFFSET = 32;
const NODE_TABLE_OFFSET = 8;
const HALF_MD4 = 1;

const entryBytes = ({ name }: DirectoryEntry): number => 8 + roundUp(name.length, 4);
const tableCapacity = (offset: number): number => (BLOCK_BYTES - offset) / 8;

/** The last entry's record reaches to the end of the block. */
function encodeEntries(entries: readonly DirectoryEntry[]): Buffer {
  const block = Buffer.alloc(BLOCK_BYTES);
  let at = 0;
  for (const [index, entry] of entries.entries()) {
    block.writeUInt32LE(entry.inode, at);
    block.writeUInt16LE(index === entries.length - 1 ? BLOCK_BYTES - at : entryBytes(entry), at + 4);
    block.writeUInt8(entry.name.length, at + 6);
    block.writeUInt8(entry.typeCode, at + 7);
    block.write(entry.name, at + 8, 'latin1');
    at += entryBytes(entry);
  }
  return block;
}

/** The first entry has no hash: its place holds the table's capacity and count. */
function writeIndexTable(block: Buffer, offset: number, table: readonly IndexEntry[]): Buffer {
  for (const [index, entry] of table.entries()) {
    block.writeUInt32LE(entry.hash, offset + 8 * index);
    block.writeUInt32LE(entry.block, offset + 8 * index + 4);
  }
  block.writeUInt16LE(tableCapacity(offset), offset);
  block.writeUInt16LE(table.length, offset + 2);
  return block;
}

/** Fills blocks in hash order, appending them to `blocks`. */
function addLeaves(entries: readonly DirectoryEntry[], blocks: Buffer[]): IndexEntry[] {
  const hashed = entries.map((entry) => ({ entry, hash: nameHash(entry.name) })).sort((a, b) => a.hash - b.hash);
  const table: IndexEntry[] = [{ hash: 0, block: blocks.length }];
  let leaf: DirectoryEntry[] = [];
  let usedBytes = 0;
  for (const [index, { entry, hash }] of hashed.entries()) {
    if (usedBytes + entryBytes(entry) > BLOCK_BYTES) {
      blocks.push(encodeEntries(leaf));
      // The low bit tells a lookup that this hash began in the block before.
      table.push({ hash: hash + (hashed[index - 1]?.hash === hash ? 1 : 0), block: blocks.length });
      leaf = [];
      usedBytes = 0;
    }
    leaf.push(entry);
    usedBytes += entryBytes(entry);
  }
  blocks.push(encodeEntries(leaf));
  return table;
}

/** One plain block when the names fit it, and otherwise a hash tree. Two levels hold 3.8 million of the longest names. */
export function encodeDirectory(self: number, parent: number, entries: readonly DirectoryEntry[]): Buffer {
  const typeCode = FILE_TYPES.directory.code;
  const dots = [
    { name: '.', inode: self, typeCode },
    { name: '..', inode: parent, typeCode },
  ];
  const all = [...dots, ...entries];
  if (all.reduce((sum, entry) => sum + entryBytes(entry), 0) <= BLOCK_BYTES) return encodeEntries(all);

  const root = encodeEntries(dots);
  const blocks = [root];
  const leaves = addLeaves(entries, blocks);
  const nodes: IndexEntry[] = [];
  if (leaves.length > tableCapacity(ROOT_TABLE_OFFSET)) {
    for (let first = 0; first < leaves.length; first += tableCapacity(NODE_TABLE_OFFSET)) {
      const table = leaves.slice(first, first + tableCapacity(NODE_TABLE_OFFSET));
      nodes.push({ hash: table[0]?.hash ?? 0, block: blocks.length });
      blocks.push(writeIndexTable(encodeEntries([{ name: '', inode: 0, typeCode: 0 }]), NODE_TABLE_OFFSET, table));
    }
  }
  // The root's header: the kind of hash, its own length, and the levels below the root.
  root.set([HALF_MD4, 8, nodes.length > 0 ? 1 : 0], 28);
  writeIndexTable(root, ROOT_TABLE_OFFSET, nodes.length > 0 ? nodes : leaves);
  return Buffer.concat(blocks);
}
