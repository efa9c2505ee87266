import { open, rm } from 'node:fs/promises';
import { dirname } from 'node:path';
import { ignoring, makeFolder } from '../../../core/index.js';

/** Writes a file that must not exist yet, and leaves nothing behind if that fails. */
export async function writeNewFile(path: string, bytes: Buffer, isDurable = true): Promise<void> {
  const file = await open(path, 'wx');
  try {
    await file.writeFile(bytes);
    if (isDurable) await file.sync();
    await file.close();
  } catch (error) {
    await file.close();
    await rm(path, { force: true });
    throw error;
  }
}

export async function syncDirectory(path: string): Promise<void> {
  const directory = await ignoring(['ENOENT'], open(path, 'r'));
  try {
    // Some shared file systems have no fsync for directories, and make each change durable by themselves.
    if (directory) await ignoring(['EINVAL', 'ENOTSUP'], directory.sync());
  } finally {
    await directory?.close();
  }
}

/** Syncs every directory from `root` down to `path`, because a writer that made one may not have got that far. */
export async function syncParents(root: string, path: string): Promise<void> {
  const parents: string[] = [];
  for (let child = path; child.length > root.length; child = dirname(child)) parents.push(dirname(child));
  await Promise.all(parents.map(syncDirectory));
}

/** Gives the topmost directory that it had to make. */
export async function makeDurableDirectory(path: string): Promise<string | undefined> {
  const firstMade = await makeFolder(path);
  if (firstMade !== undefined) await syncParents(dirname(firstMade), path);
  return firstMade;
}
