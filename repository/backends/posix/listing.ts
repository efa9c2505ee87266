import type { Dir, Dirent } from 'node:fs';
import { opendir, readdir, stat } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { badInput, errorCode, inGroupsOf, isKind, mapConcurrent } from '../../../core/index.js';
import { isCellKey, type ListedObject } from '../backend.js';
import { statCell } from './cells.js';
import type { Folder } from './folder.js';
import { unlessAbsent } from './nfs-caches.js';

export const STAGING_DIRECTORY = '.staging';

/** What the backend itself, or the system, keeps in a folder. */
export const NOT_OBJECTS = /^(\.staging|lost\+found|\.DS_Store|\.nfs[0-9a-f]+)$/;
const BATCH_ENTRIES = 256;
const HELD_ENTRIES = 5000;
const CONCURRENT_CALLS = 8;

export async function* listFolder(folder: Folder, prefix: string, signal?: AbortSignal): AsyncGenerator<ListedObject> {
  const folderKey = prefix.slice(0, prefix.lastIndexOf('/') + 1);
  for await (const entries of entryBatches(folder, folderKey, signal)) {
    signal?.throwIfAborted();
    const { keys, folders } = sortOut(
      folderKey,
      entries.filter(({ name }) => (folderKey + name).startsWith(prefix)),
    );
    yield* await describeAll(folder, keys, signal);
    // The top may be anybody's folder, of any size, and the caller may want only its first entry.
    if (folderKey === '') for (const below of folders.splice(0)) yield* listFolder(folder, below, signal);
    for (const group of inGroupsOf(CONCURRENT_CALLS, folders)) {
      const trees = await Promise.all(group.map((below) => walk(folder, below, { entries: HELD_ENTRIES }, signal)));
      for (const [at, below] of group.entries()) yield* trees[at] ?? listFolder(folder, below, signal);
    }
  }
}

/** A small tree, in far fewer calls than a stream takes. Undefined once it has used up its `room`. */
async function walk(
  folder: Folder,
  folderKey: string,
  room: { entries: number },
  signal?: AbortSignal,
): Promise<ListedObject[] | undefined> {
  signal?.throwIfAborted();
  if (room.entries < 0) return undefined;
  const entries = await folder.read({ signal }, () =>
    unlessAbsent(() => readdir(join(folder.path, folderKey), { withFileTypes: true })),
  );
  room.entries -= entries?.length ?? 0;
  if (room.entries < 0) return undefined;
  const { keys, folders } = sortOut(folderKey, entries ?? []);
  const deeper = await mapConcurrent(folders, CONCURRENT_CALLS, (below) => walk(folder, below, room, signal));
  if (!deeper.every((objects) => objects !== undefined)) return undefined;
  return [await describeAll(folder, keys, signal), ...deeper].flat();
}

function sortOut(folderKey: string, entries: readonly Dirent[]): { keys: string[]; folders: string[] } {
  const sorted = { keys: [] as string[], folders: [] as string[] };
  for (const entry of entries) {
    if (NOT_OBJECTS.test(entry.name)) continue;
    if (entry.isDirectory() && !isCellKey(entry.name)) sorted.folders.push(`${folderKey}${entry.name}/`);
    else sorted.keys.push(folderKey + entry.name);
  }
  return sorted;
}

async function* entryBatches(folder: Folder, folderKey: string, signal?: AbortSignal): AsyncGenerator<Dirent[]> {
  const directory = await folder.open({ signal }, async () => {
    await folder.caches.refresh(dirname(folderKey));
    return unlessAbsent(() => opendir(join(folder.path, folderKey), { bufferSize: BATCH_ENTRIES }));
  });
  if (!directory) return;
  try {
    for (let isLast = false; !isLast; ) {
      const batch = await folder.read({ signal }, () => readBatch(directory));
      isLast = batch.length < BATCH_ENTRIES;
      yield batch;
    }
  } finally {
    await folder.close({ signal }, directory);
  }
}

async function readBatch(directory: Dir): Promise<Dirent[]> {
  const batch: Dirent[] = [];
  while (batch.length < BATCH_ENTRIES) {
    const entry = await directory.read().catch(async (error: unknown) => {
      // On NFS a directory that another machine has removed, for being empty, fails instead of ending.
      if (errorCode(error) !== 'ESTALE' || (await unlessAbsent(() => readdir(directory.path)))) throw error;
    });
    if (!entry) break;
    batch.push(entry);
  }
  return batch;
}

async function describeAll(folder: Folder, keys: readonly string[], signal?: AbortSignal): Promise<ListedObject[]> {
  const objects = await mapConcurrent(keys, CONCURRENT_CALLS, (key) =>
    folder.read({ signal }, () => describe(folder, key)),
  );
  return objects.filter((object) => object !== undefined);
}

async function describe(folder: Folder, key: string): Promise<ListedObject | undefined> {
  try {
    const path = join(folder.path, key);
    const cell = isCellKey(key) ? await statCell(path) : undefined;
    const stats = isCellKey(key) ? cell : await unlessAbsent(() => stat(path));
    // Passing over what lies behind a link would make prune take live data for dead.
    if (stats?.isDirectory()) {
      throw badInput(
        'linked-folder',
        `${path} is a link to a folder.`,
        'Put the folder itself there, or bind-mount it.',
      );
    }
    return stats && { key, size: stats.size, modifiedMs: stats.mtimeMs, stamp: cell?.stamp };
  } catch (error) {
    // A broken cell is still listed, so that whoever reads it learns of the damage.
    if (isKind(error, 'damaged')) return { key, size: 0, modifiedMs: 0 };
    throw error;
  }
}
