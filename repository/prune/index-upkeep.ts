import { isKind, mapConcurrent } from '../../core/index.js';
import { decodePackTable, type PackRef } from '../../formats/index.js';
import { CONCURRENT_INDEX_REQUESTS, lookUpSample, sampleKeys } from '../commit/sample-index.js';
import { soundHashes } from '../pages/pack-reader.js';
import type { Repository } from '../repository.js';

/** The index keys that a pack's present pages have. A pack that cannot be read has none. */
export async function sampleKeysOf(
  repository: Repository,
  pack: PackRef | string,
  signal?: AbortSignal,
): Promise<string[]> {
  try {
    const ref = typeof pack === 'string' ? await repository.packs.identify(pack, signal) : pack;
    return ref ? sampleKeys((await repository.packs.freshHashes(ref, signal)).hashes) : [];
  } catch (error) {
    if (isKind(error, 'damaged')) return [];
    throw error;
  }
}

/** Deletes those of `keys` that lead to this pack. Going by the pack spares prune from reading the whole index. */
export async function unindexPack(
  repository: Repository,
  packId: string,
  keys: readonly string[],
  signal?: AbortSignal,
): Promise<void> {
  const targets = await mapConcurrent(keys, CONCURRENT_INDEX_REQUESTS, (key) => lookUpSample(repository, key, signal));
  const own = keys.filter((_, at) => targets[at]?.id === packId);
  if (own.length > 0) await repository.backend.delete(own, { signal });
}

/** The index keys that a pack loses and gains when `bytes` replace it. */
export async function changedSampleKeys(
  repository: Repository,
  pack: PackRef,
  bytes: Buffer,
  signal?: AbortSignal,
): Promise<{ lost: string[]; gained: string[] }> {
  const after = new Set(sampleKeys(soundHashes(decodePackTable(bytes, pack), bytes)));
  const before = new Set(await sampleKeysOf(repository, pack, signal));
  return { lost: [...before].filter((key) => !after.has(key)), gained: [...after].filter((key) => !before.has(key)) };
}
