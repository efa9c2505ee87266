import { present } from '../../core/index.js';
import {
  BLOCK_BYTES,
  FILE_TYPES,
  FIRST_FREE_INODE,
  INODE_BYTES,
  INODE_FLAGS,
  MAX_LINKS,
  ROOT_INODE,
} from './constants.js';
import { encodeDirectory } from './directory.js';
import type { StoreBlocks } from './extents.js';
import { leafContent, storedContent, writeInode } from './inode.js';
import { type Directory, type Inode, sortedChildren } from './tree.js';

/** The inodes in use, which are numbered from 1 without a gap. */
export interface InodeTable {
  count: number;
  records: Buffer;
  directoryNumbers: number[];
}

export function inodeRecord({ records }: InodeTable, number: number): Buffer {
  return records.subarray((number - 1) * INODE_BYTES, number * INODE_BYTES);
}

/** A directory's children get neighbouring numbers, so that listing it reads few pages. */
function numberInodes(root: Directory): { numbers: Map<Inode, number>; parents: Map<Directory, Directory> } {
  const numbers = new Map<Inode, number>([[root, ROOT_INODE]]);
  const parents = new Map([[root, root]]);
  const pending = [root];
  for (let directory = pending.pop(); directory; directory = pending.pop()) {
    for (const [, child] of sortedChildren(directory)) {
      if (!numbers.has(child)) numbers.set(child, FIRST_FREE_INODE + numbers.size - 1);
      if (child.type !== 'directory') continue;
      parents.set(child, directory);
      pending.push(child);
    }
  }
  return { numbers, parents };
}

/** Encodes every inode, storing the blocks of directories, long links, attributes and extent trees on the way. */
export function encodeInodeTable(root: Directory, store: StoreBlocks): InodeTable {
  const { numbers, parents } = numberInodes(root);
  const numberOf = (inode: Inode | undefined): number => present(inode && numbers.get(inode));
  const count = FIRST_FREE_INODE + numbers.size - 2;
  const table: InodeTable = { count, records: Buffer.alloc(count * INODE_BYTES), directoryNumbers: [] };
  for (const [inode, number] of numbers) {
    if (inode.type !== 'directory') {
      writeInode(inodeRecord(table, number), inode, leafContent(inode, store), store);
      continue;
    }
    const entries = sortedChildren(inode).map(([name, child]) => ({
      name,
      inode: numberOf(child),
      typeCode: FILE_TYPES[child.type].code,
    }));
    const content = storedContent(encodeDirectory(number, numberOf(parents.get(inode)), entries), store);
    if (content.size > BLOCK_BYTES) content.flags |= INODE_FLAGS.indexed;
    const links = 2 + entries.filter(({ typeCode }) => typeCode === FILE_TYPES.directory.code).length;
    // A count of 1 means too many subdirectories to count.
    writeInode(inodeRecord(table, number), { ...inode, links: links > MAX_LINKS ? 1 : links }, content, store);
    table.directoryNumbers.push(number);
  }
  return table;
}
