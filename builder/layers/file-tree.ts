import { setImmediate as yieldToEventLoop } from 'node:timers/promises';
import {
  type ByteString,
  type Directory,
  type Entry,
  type FileData,
  type Inode,
  lookingUp,
  type RegularFile,
  sortedChildren,
} from '../../formats/index.js';
import { checkLimit, LIMITS } from './limits.js';

const ENTRIES_BETWEEN_YIELDS = 256;

/** Files to copy from: a folder on the host, an archive or a disk. */
export interface FileTree {
  root: Directory;
  dataOf(file: RegularFile): FileData;
}

/** An inode and all under it, in order of name. The top's path is empty. */
export async function* treeEntries(
  tree: FileTree,
  top: Inode,
  signal?: AbortSignal,
  isLeftOut?: (path: ByteString, inode: Inode) => boolean,
): AsyncGenerator<Entry> {
  const firstPaths = new Map<Inode, ByteString>();
  const pending: Array<[ByteString, Inode]> = [['', top]];
  for (let count = 1, next = pending.pop(); next; count++, next = pending.pop()) {
    if (count % ENTRIES_BETWEEN_YIELDS === 0) await yieldToEventLoop(undefined, { signal });
    checkLimit(LIMITS, 'entries', count);
    const [path, inode] = next;
    if (isLeftOut?.(path, inode)) continue;
    const { attributes } = inode;
    const firstPath = firstPaths.get(inode);
    if (inode.type === 'directory') {
      yield { path, attributes, type: 'directory' };
      for (const [name, child] of (await lookingUp(() => sortedChildren(inode))).reverse())
        pending.push([path ? `${path}/${name}` : name, child]);
    } else if (firstPath !== undefined) {
      yield { path, attributes, type: 'hard-link', target: firstPath };
    } else {
      const { links, ...leaf } = inode;
      if (links > 1) firstPaths.set(inode, path);
      if (inode.type === 'file') yield { path, attributes, type: 'file', ...tree.dataOf(inode) };
      else if (leaf.type !== 'file') yield { path, ...leaf };
    }
  }
}

export function bytesData(bytes: Buffer): FileData {
  async function* content(): AsyncGenerator<Buffer> {
    yield bytes;
  }
  return { size: bytes.length, ranges: bytes.length > 0 ? [{ offset: 0, length: bytes.length }] : [], content };
}
