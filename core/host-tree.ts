// Writes a guest's files on the host. Whatever the items say, it writes only below the destination.
import { chmod, link, lstat, lutimes, mkdir, open, readlink, rename, rm, stat, symlink } from 'node:fs/promises';
import { dirname } from 'node:path';
import { cannotCopy, joinName, pathOfRoot } from './copy-places.js';
import { errorCode, ignoring, notFound, present } from './errors.js';
import { newNonce } from './ids.js';
import { log } from './log.js';

/** An item lies in the latest directory of one level less. */
export interface HostItem {
  type: 'file' | 'directory' | 'symlink' | 'other';
  name: string;
  depth: number;
  mode: number;
  modifiedMs: number;
  target?: string | undefined;
  /** A number stands for a hole of that many bytes. */
  content?: AsyncIterable<Buffer | number> | Iterable<Buffer> | undefined;
  /** Files with the same one become hard links to each other. */
  identity?: number | undefined;
}

interface WrittenFile {
  path: Buffer;
  inode: bigint;
}

export function warnOfSkipped(path: Buffer): void {
  log.warn(`Skipped ${JSON.stringify(path.toString())}: devices, FIFOs and sockets are not copied.`);
}

/** Gives whether it is new. It never enters a link, which an earlier entry may have planted. */
async function enterDirectory(path: Buffer): Promise<boolean> {
  try {
    await mkdir(path, 0o700);
    return true;
  } catch (error) {
    if (errorCode(error) !== 'EEXIST') throw error;
  }
  if ((await lstat(path)).isDirectory()) return false;
  throw cannotCopy(`${JSON.stringify(path.toString())} is in the way of a directory.`);
}

async function writeContent(path: Buffer, { mode, content = [] }: HostItem): Promise<void> {
  const file = await open(path, 'ax', mode);
  try {
    let size = 0;
    for await (const piece of content) {
      size += typeof piece === 'number' ? piece : piece.length;
      await (typeof piece === 'number' ? file.truncate(size) : file.appendFile(piece));
    }
    await file.chmod(mode);
  } finally {
    await file.close();
  }
}

const inodeAt = async (path: Buffer): Promise<bigint> => (await lstat(path, { bigint: true })).ino;

/** Where names differ only in case, a later item may have replaced the first name. */
async function linkTo(first: WrittenFile, path: Buffer): Promise<void> {
  await link(first.path, path);
  if ((await inodeAt(path)) !== first.inode) throw cannotCopy(`${JSON.stringify(first.path.toString())} was replaced.`);
}

/** Made beside its place and renamed, which neither follows a link that is there nor leaves half a file. */
async function replaceFile(path: Buffer, item: HostItem, sameAs: WrittenFile | undefined): Promise<void> {
  const directory = path.subarray(0, path.lastIndexOf('/') + 1);
  const temporary = Buffer.concat([directory, Buffer.from(`.snapyard-${newNonce()}`)]);
  try {
    if (item.type === 'symlink') await symlink(Buffer.from(item.target ?? '', 'latin1'), temporary);
    else await (sameAs ? linkTo(sameAs, temporary) : writeContent(temporary, item));
    await lutimes(temporary, item.modifiedMs / 1000, item.modifiedMs / 1000);
    await rename(temporary, path);
  } catch (error) {
    await rm(temporary, { force: true });
    throw errorCode(error) === 'EISDIR' ? cannotCopy(`${JSON.stringify(path.toString())} is a directory.`) : error;
  }
}

/** A file takes the place of what is there, which would be the end of /dev/null, or of a link such as /dev/stdout. */
async function isSpecial(path: Buffer): Promise<boolean> {
  const found = await ignoring(['ENOENT', 'ENOTDIR', 'ELOOP'], stat(path));
  if (!found) return false;
  if (!found.isFile() && !found.isDirectory()) return true;
  return (await ignoring(['EINVAL'], readlink(path)))?.startsWith('/proc/') === true;
}

async function placeOnHost(root: HostItem, sourceName: string | undefined, path: string): Promise<Buffer> {
  const found = await ignoring(['ENOENT', 'ENOTDIR'], stat(path));
  const parent = found ?? (await ignoring(['ENOENT', 'ENOTDIR'], stat(`${dirname(path)}/`)));
  if (!parent) throw notFound('no-such-directory', `The directory ${dirname(path)} does not exist.`, 'Make it first.');
  const holds = found === undefined ? 'nothing' : found.isDirectory() ? 'directory' : 'other';
  const place = pathOfRoot(root, sourceName, { path, holds, endsInSlash: path.endsWith('/') });
  if (root.type === 'file' && (await isSpecial(place)))
    throw cannotCopy(`${JSON.stringify(place.toString())} is not a regular file.`);
  return place;
}

/** The caller has checked that `items` nest as one tree, and that no name is `..` or holds a slash. */
export async function writeHostTree(
  items: AsyncIterable<HostItem>,
  sourceName: string | undefined,
  destination: string,
): Promise<void> {
  const entered: Buffer[] = [];
  const made: Array<Pick<HostItem, 'mode' | 'modifiedMs'> & { path: Buffer }> = [];
  const linked = new Map<number | undefined, WrittenFile>();
  for await (const item of items) {
    const { type, name, depth, mode, modifiedMs, identity } = item;
    entered.length = depth;
    const path =
      depth === 0 ? await placeOnHost(item, sourceName, destination) : joinName(present(entered.at(-1)), name);
    if (type === 'directory') {
      if (await enterDirectory(path)) made.push({ path, mode, modifiedMs });
      entered.push(path);
    } else if (type === 'other') {
      warnOfSkipped(path);
    } else {
      await replaceFile(path, item, linked.get(identity));
      if (identity !== undefined && !linked.has(identity)) linked.set(identity, { path, inode: await inodeAt(path) });
    }
  }
  // Last, since a directory's mode may bar the way to a hard link's first name.
  for (const { path, mode, modifiedMs } of made.reverse()) {
    await lutimes(path, modifiedMs / 1000, modifiedMs / 1000);
    await chmod(path, mode);
  }
}
