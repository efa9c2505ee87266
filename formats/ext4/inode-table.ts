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
import { extentContent, leafContent, writeInode } from './inode.js';
import { type Directory, type Inode, sortedChildren } from './tree.js';

export function inodeRecord(records: Buffer, number: number): Buffer {
  return records.subarray((number - 1) * INODE_BYTES, number * INODE_BYTES);
}

/** Every inode with a directory that holds it, the root first and neighbours together, and where file data ends. */
export function listInodes(root: Directory): { parents: Map<Inode, Directory>; dataEnd: number } {
  const parents = new Map<Inode, Directory>([[root, root]]);
  const pending = [root];
  let dataEnd = 0;
  for (let directory = pending.pop(); directory; directory = pending.pop()) {
    for (const [, child] of sortedChildren(directory)) {
      parents.set(child, directory);
      if (child.type === 'directory') pending.push(child);
      if (child.type === 'file')
        for (const { start, count } of child.extents) dataEnd = Math.max(dataEnd, start + count);
    }
  }
  return { parents, dataEnd };
}

/** Numbers the inodes without a gap. Each keeps the number that it has in `earlier`, if that is low enough. */
export function numberInodes(
  parents: ReadonlyMap<Inode, Directory>,
  earlier: ReadonlyMap<Inode, number>,
): Map<Inode, number> {
  const numbers = new Map<Inode, number>();
  const isTaken = new Uint8Array(FIRST_FREE_INODE + parents.size - 1).fill(1, 0, FIRST_FREE_INODE);
  const moved: Inode[] = [];
  for (const [inode, parent] of parents) {
    const number = inode === parent ? ROOT_INODE : (earlier.get(inode) ?? 0);
    if (inode === parent || isTaken[number] === 0) {
      isTaken[number] = 1;
      numbers.set(inode, number);
    } else moved.push(inode);
  }
  let number = 0;
  for (const inode of moved) {
    number = isTaken.indexOf(0, number + 1);
    numbers.set(inode, number);
  }
  return numbers;
}

/** Fills `record`, which is zeroed. It stores a directory's names, a long link, attributes and extent trees on the way. */
export function encodeInode(
  record: Buffer,
  { inode, parent, numbers }: { inode: Inode; parent: Directory; numbers: ReadonlyMap<Inode, number> },
  store: StoreBlocks,
  storeNames: StoreBlocks = store,
): void {
  if (inode.type !== 'directory') {
    writeInode(record, inode, leafContent(inode, store), store);
    return;
  }
  const numberOf = (each: Inode): number => present(numbers.get(each));
  const entries = sortedChildren(inode).map(([name, child]) => ({
    name,
    inode: numberOf(child),
    typeCode: FILE_TYPES[child.type].code,
  }));
  const names = encodeDirectory(numberOf(inode), numberOf(parent), entries);
  const run = { logical: 0, start: storeNames(names), count: names.length / BLOCK_BYTES };
  const content = extentContent(names.length, [run], store);
  if (content.size > BLOCK_BYTES) content.flags |= INODE_FLAGS.indexed;
  const links = 2 + entries.filter(({ typeCode }) => typeCode === FILE_TYPES.directory.code).length;
  // A count of 1 means too many subdirectories to count.
  writeInode(
    record,
    { type: 'directory', attributes: inode.attributes, links: links > MAX_LINKS ? 1 : links },
    content,
    store,
  );
}
