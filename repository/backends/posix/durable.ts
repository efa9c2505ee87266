import { open, readdir, rm } from 'node:fs/promises';
import { dirname, join } from 'node:path';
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

interface Sync {
  settled: Promise<void>;
  /** Serves all who have asked since this one began. */
  next?: Promise<void>;
}

const syncsByPath = new Map<string, Sync>();

/** Writers to one directory share their syncs. */
export function syncDirectory(path: string): Promise<void> {
  const start = (): Promise<void> => {
    const done = syncAlone(path);
    const sync: Sync = { settled: Promise.allSettled([done]).then(() => void (sync.next || syncsByPath.delete(path))) };
    syncsByPath.set(path, sync);
    return done;
  };
  const running = syncsByPath.get(path);
  if (!running) return start();
  running.next ??= running.settled.then(start);
  return running.next;
}

async function syncAlone(path: string): Promise<void> {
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
  for (let child = path; child.length > root.length; child = dirname(child)) await syncDirectory(dirname(child));
}

/** Gives the topmost directory that it had to make. */
export async function makeDurableDirectory(path: string): Promise<string | undefined> {
  const firstMade = await makeFolder(path);
  if (firstMade !== undefined) await syncParents(dirname(firstMade), path);
  return firstMade;
}

/** Removes a file, or a cell's directory. A recursive `rm` would take a thread for each entry at once. */
export async function removeEntry(path: string): Promise<void> {
  for (const name of (await ignoring(['ENOENT', 'ENOTDIR'], readdir(path))) ?? []) await removeEntry(join(path, name));
  await rm(path, { force: true, recursive: true });
}
