import type { Attributes, ByteString, SpecialFile } from '../tar/entry.js';

export interface BlockRun {
  start: number;
  count: number;
}

/** Blocks on the disk that hold a file's blocks from `logical` on. */
export interface Extent extends BlockRun {
  logical: number;
}

export interface Directory {
  type: 'directory';
  attributes: Attributes;
  children: Map<ByteString, Inode>;
}

export interface RegularFile {
  type: 'file';
  size: number;
  extents: Extent[];
}

/** Anything but a directory. It stands in the tree `links` times. */
export type Leaf = { attributes: Attributes; links: number } & (RegularFile | SpecialFile);

export type Inode = Directory | Leaf;

export function newDirectory(mode = 0o755): Directory {
  const attributes = { mode, uid: 0, gid: 0, mtimeSeconds: 0, mtimeNanoseconds: 0 };
  return { type: 'directory', attributes, children: new Map() };
}

export function sortedChildren(directory: Directory): Array<[ByteString, Inode]> {
  return [...directory.children].sort(([a], [b]) => (a < b ? -1 : 1));
}
