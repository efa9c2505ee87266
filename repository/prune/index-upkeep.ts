import { isKind, mapConcurrent } from '../../core/index.js';
import type { PackRef } from '../../formats/index.js';
import { CONCURRENT_INDEX_REQUESTS, indexPack, lookUpSample, sampleKeys } from '../commit/sample-index.js';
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

/** Brings the index up to date with a pack that has just been replaced. */
export async function reindexPack(
  repository: Repository,
  pack: PackRef,
  keysBefore: readonly string[],
  signal?: AbortSignal,
): Promise<void> {
  const [before, after] = [new Set(keysBefore), new Set(await sampleKeysOf(repository, pack, signal))];
  await unindexPack(
    repository,
    pack.id,
    keysBefore.filter((key) => !after.has(key)),
    signal,
  );
  await indexPack(
    repository,
    pack,
    [...after].filter((key) => !before.has(key)),
    signal,
  );
}
