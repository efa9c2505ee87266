import type { Dirent } from 'node:fs';
import { opendir, stat } from 'node:fs/promises';
import { join } from 'node:path';
import { ignoring, isKind, mapConcurrent } from '../../../core/index.js';
import type { ListedObject } from '../backend.js';
import { statCell } from './cells.js';

export const STAGING_DIRECTORY = '.staging';

/** What the backend itself, or the system, keeps in a folder. */
const NOT_OBJECTS = /^(\.staging|lost\+found|\.DS_Store|\.nfs[0-9a-f]+)$/;
const BATCH_ENTRIES = 256;
const CONCURRENT_STATS = 16;

export function isCellKey(key: string): boolean {
  return key.endsWith('.cell');
}

export async function* listFolder(root: string, prefix: string, signal?: AbortSignal): AsyncGenerator<ListedObject> {
  const directoryKey = prefix.slice(0, prefix.lastIndexOf('/') + 1);
  for await (const entries of entryBatches(join(root, directoryKey))) {
    signal?.throwIfAborted();
    const wanted = entries.filter(({ name }) => (directoryKey + name).startsWith(prefix) && !NOT_OBJECTS.test(name));
    const isFolder = (entry: Dirent): boolean => entry.isDirectory() && !isCellKey(entry.name);
    const keys = wanted.filter((entry) => !isFolder(entry)).map(({ name }) => directoryKey + name);
    for (const object of await mapConcurrent(keys, CONCURRENT_STATS, (key) => describe(root, key))) {
      if (object) yield object;
    }
    for (const { name } of wanted.filter(isFolder)) yield* listFolder(root, `${directoryKey}${name}/`, signal);
  }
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

async function describe(root: string, key: string): Promise<ListedObject | undefined> {
  try {
    const path = join(root, key);
    const stats = await (isCellKey(key) ? statCell(path) : ignoring(['ENOENT', 'ESTALE'], stat(path)));
    return stats && { key, size: stats.size, modifiedMs: stats.mtimeMs };
  } catch (error) {
    // A broken cell is still listed, so that whoever reads it learns of the damage.
    if (isKind(error, 'damaged')) return { key, size: 0, modifiedMs: 0 };
    throw error;
  }
}
