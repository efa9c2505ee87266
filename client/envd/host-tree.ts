// The host's side of `sandbox cp`. Whatever the entries say, it writes only below the destination.
import { createReadStream, type Stats } from 'node:fs';
import { chmod, lstat, lutimes, mkdir, open, readdir, readlink, rename, rm, stat, symlink } from 'node:fs/promises';
import { dirname } from 'node:path';
import { errorCode, ignoring, KiB, log, newNonce, notFound, present } from '../../core/index.js';
import { cannotCopy, joinName, pathOfRoot, type TreeEntry, type TreeItem } from '../wire/tree-stream.js';

function typeOf(status: Stats): TreeEntry['type'] {
  if (status.isFile()) return 'file';
  if (status.isDirectory()) return 'directory';
  return status.isSymbolicLink() ? 'symlink' : 'other';
}

function warnOfSkipped(path: Buffer): void {
  log.warn(`Skipped ${JSON.stringify(path.toString())}: devices, FIFOs and sockets are not copied.`);
}

export async function* readHostTree(path: Buffer, name = 'root', depth = 0): AsyncGenerator<TreeItem> {
  const status = await ignoring(['ENOENT', 'ENOTDIR'], lstat(path));
  if (!status) throw notFound('no-such-file', `${path} does not exist.`, 'Check the path.');
  const type = typeOf(status);
  if (type === 'other') warnOfSkipped(path);
  yield {
    type,
    name,
    depth,
    mode: status.mode,
    modifiedMs: Math.max(0, Math.floor(status.mtimeMs)),
    target: type === 'symlink' ? await readlink(path, 'latin1') : undefined,
    content: type === 'file' ? readContent(path) : undefined,
  };
  if (type !== 'directory') return;
  for (const child of await readdir(path, 'latin1')) yield* readHostTree(joinName(path, child), child, depth + 1);
}

async function* readContent(path: Buffer): AsyncGenerator<Buffer> {
  yield* createReadStream(path, { highWaterMark: 256 * KiB });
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

/** Made beside its place and renamed, which neither follows a link that is there nor leaves half a file. */
async function replaceFile(path: Buffer, item: TreeItem): Promise<void> {
  const directory = path.subarray(0, path.lastIndexOf('/') + 1);
  const temporary = Buffer.concat([directory, Buffer.from(`.snapyard-${newNonce()}`)]);
  try {
    if (item.type === 'symlink') {
      await symlink(Buffer.from(item.target ?? '', 'latin1'), temporary);
    } else {
      const file = await open(temporary, 'wx', item.mode);
      try {
        for await (const chunk of item.content ?? []) await file.appendFile(chunk);
        await file.chmod(item.mode);
      } finally {
        await file.close();
      }
    }
    await lutimes(temporary, item.modifiedMs / 1000, item.modifiedMs / 1000);
    await rename(temporary, path);
  } catch (error) {
    await rm(temporary, { force: true });
    throw errorCode(error) === 'EISDIR' ? cannotCopy(`${JSON.stringify(path.toString())} is a directory.`) : error;
  }
}

async function placeOnHost(root: TreeEntry, sourceName: string | undefined, path: string): Promise<Buffer> {
  const found = await ignoring(['ENOENT', 'ENOTDIR'], stat(path));
  const parent = found ?? (await ignoring(['ENOENT', 'ENOTDIR'], stat(`${dirname(path)}/`)));
  if (!parent) throw notFound('no-such-directory', `The directory ${dirname(path)} does not exist.`, 'Make it first.');
  const holds = found === undefined ? 'nothing' : found.isDirectory() ? 'directory' : 'other';
  return pathOfRoot(root, sourceName, { path, holds, endsInSlash: path.endsWith('/') });
}

/** `items` must come from `decodeTree`, which has checked their names and nesting. */
export async function writeHostTree(
  items: AsyncIterable<TreeItem>,
  sourceName: string | undefined,
  destination: string,
): Promise<void> {
  const entered: Array<{ path: Buffer; entry: TreeEntry; isNew: boolean }> = [];
  const leaveTo = async (depth: number): Promise<void> => {
    for (const { path, entry, isNew } of entered.splice(depth).reverse()) {
      if (!isNew) continue;
      await lutimes(path, entry.modifiedMs / 1000, entry.modifiedMs / 1000);
      await chmod(path, entry.mode);
    }
  };
  for await (const item of items) {
    await leaveTo(item.depth);
    const path =
      item.depth === 0
        ? await placeOnHost(item, sourceName, destination)
        : joinName(present(entered.at(-1)).path, item.name);
    if (item.type === 'directory') entered.push({ path, entry: item, isNew: await enterDirectory(path) });
    else if (item.type === 'other') warnOfSkipped(path);
    else await replaceFile(path, item);
  }
  await leaveTo(0);
}
