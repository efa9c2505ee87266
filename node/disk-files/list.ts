import { isoTime } from '../../core/index.js';
import { type ByteString, type DiskInode, FileReader, fromByteString, walk } from '../../formats/index.js';
import type { Node } from '../open-node.js';
import { type FilesOptions, findTop, noSuchFile, openFiles } from './open.js';

export interface ListedFile {
  path: string;
  type: DiskInode['type'];
  /** Of a file's content or a link's target, and otherwise 0. */
  size: number;
  /** The twelve permission bits. */
  mode: number;
  uid: number;
  gid: number;
  modifiedAt: string;
  target?: string;
}

/** One row of a list, and what to pass as `resumeAfter` for the rows after it. */
export interface Placed<Row> {
  row: Row;
  place: ByteString;
}

export async function* rowsOf<Row>(list: AsyncIterable<Placed<Row>>): AsyncGenerator<Row> {
  for await (const { row } of list) yield row;
}

export interface ListFilesOptions extends FilesOptions {
  path?: string | undefined;
  recursive?: boolean | undefined;
  resumeAfter?: ByteString | undefined;
}

function describe(path: ByteString, inode: DiskInode): ListedFile {
  const { mode, uid, gid, mtimeSeconds, mtimeNanoseconds } = inode.attributes;
  const size = inode.type === 'file' ? inode.size : inode.type === 'symlink' ? inode.target.length : 0;
  const modifiedAt = isoTime(mtimeSeconds * 1000 + Math.floor(mtimeNanoseconds / 1e6));
  const file = { path: fromByteString(path), type: inode.type, size, mode, uid, gid, modifiedAt };
  return inode.type === 'symlink' ? { ...file, target: fromByteString(inode.target) } : file;
}

/** What a folder holds, in order of name, or else the one file. */
export async function* listFiles(
  node: Node,
  ref: string,
  options: ListFilesOptions,
): AsyncGenerator<Placed<ListedFile>> {
  const { path = '/', recursive, resumeAfter } = options;
  await using files = await openFiles(node, ref, { ...options, purpose: 'look-up' });
  const reader = new FileReader(files.fileSystem);
  const top = await findTop(reader, path);
  if (!top) throw noSuchFile(path, ref);
  const range = { after: reader, maxDepth: recursive ? undefined : 1, resumeAfter };
  for await (const { path: place, depth, after } of walk({ path: top.path, after: top.inode }, range)) {
    if (after && (depth > 0 || after.type !== 'directory')) yield { row: describe(place, after), place };
  }
}
