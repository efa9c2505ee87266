import type { Dirent } from 'node:fs';
import { opendir, readdir, stat } from 'node:fs/promises';
import { join } from 'node:path';
import { badInput, ignoring, isKind, mapConcurrent } from '../../../core/index.js';
import type { ListedObject } from '../backend.js';
import { statCell } from './cells.js';

export const STAGING_DIRECTORY = '.staging';

/** What the backend itself, or the system, keeps in a folder. */
const NOT_OBJECTS = /^(\.staging|lost\+found|\.DS_Store|\.nfs[0-9a-f]+)$/;
const BATCH_ENTRIES = 256;
const CONCURRENT_CALLS = 8;

export function isCellKey(key: string): boolean {
  return key.endsWith('.cell');
}

export async function* listFolder(root: string, prefix: string, signal?: AbortSignal): AsyncGenerator<ListedObject> {
  const folderKey = prefix.slice(0, prefix.lastIndexOf('/') + 1);
  for await (const entries of entryBatches(join(root, folderKey))) {
    signal?.throwIfAborted();
    const { keys, folders } = sortOut(
      folderKey,
      entries.filter(({ name }) => (folderKey + name).startsWith(prefix)),
    );
    yield* await describeAll(root, keys);
    // The top may be anybody's folder, of any size, and the caller may want only its first entry.
    if (folderKey === '') for (const folder of folders.splice(0)) yield* listFolder(root, folder, signal);
    while (folders.length > 0) {
      yield* (
        await Promise.all(folders.splice(0, CONCURRENT_CALLS).map((folder) => walk(root, folder, signal)))
      ).flat();
    }
  }
}

async function walk(root: string, folderKey: string, signal?: AbortSignal): Promise<ListedObject[]> {
  signal?.throwIfAborted();
  const entries = await ignoring(['ENOENT', 'ESTALE'], readdir(join(root, folderKey), { withFileTypes: true }));
  const { keys, folders } = sortOut(folderKey, entries ?? []);
  const below = await mapConcurrent(folders, CONCURRENT_CALLS, (folder) => walk(root, folder, signal));
  return [await describeAll(root, keys), ...below].flat();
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

async function* entryBatches(path: string): AsyncGenerator<Dirent[]> {
  const directory = await ignoring(['ENOENT'], opendir(path, { bufferSize: BATCH_ENTRIES }));
  let batch: Dirent[] = [];
  for await (const entry of directory ?? []) {
    if (batch.push(entry) < BATCH_ENTRIES) continue;
    yield batch;
    batch = [];
  }
  yield batch;
}

async function describeAll(root: string, keys: readonly string[]): Promise<ListedObject[]> {
  const objects = await mapConcurrent(keys, CONCURRENT_CALLS, (key) => describe(root, key));
  return objects.filter((object) => object !== undefined);
}

async function describe(root: string, key: string): Promise<ListedObject | undefined> {
  try {
    const path = join(root, key);
    const stats = await (isCellKey(key) ? statCell(path) : ignoring(['ENOENT', 'ESTALE'], stat(path)));
    // Passing over what lies behind a link would make prune take live data for dead.
    if (stats?.isDirectory()) {
      throw badInput(
        'linked-folder',
        `${path} is a link to a folder.`,
        'Put the folder itself there, or bind-mount it.',
      );
    }
    return stats && { key, size: stats.size, modifiedMs: stats.mtimeMs };
  } catch (error) {
    // A broken cell is still listed, so that whoever reads it learns of the damage.
    if (isKind(error, 'damaged')) return { key, size: 0, modifiedMs: 0 };
    throw error;
  }
}
