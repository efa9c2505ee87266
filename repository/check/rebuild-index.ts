import { forEachConcurrent } from '../../core/index.js';
import { CONCURRENT_INDEX_REQUESTS, indexPack, lookUpSample } from '../commit/sample-index.js';
import { PREFIXES, packKey } from '../keys.js';
import { sampleKeysOf } from '../prune/index-upkeep.js';
import type { Marks } from '../prune/marks.js';
import type { Repository } from '../repository.js';

/** Deletes index entries that are damaged or lead nowhere, and adds those that the packs in use lack. */
export async function rebuildIndex(repository: Repository, marks: Marks, signal?: AbortSignal): Promise<number> {
  const { backend } = repository;
  const packKeys = new Set<string>();
  for await (const { key } of backend.list(PREFIXES.packs, { signal })) packKeys.add(key);

  const sound = new Set<string>();
  const stale: string[] = [];
  await forEachConcurrent(backend.list(PREFIXES.index, { signal }), CONCURRENT_INDEX_REQUESTS, async ({ key }) => {
    const pack = await lookUpSample(repository, key, signal);
    if (pack && packKeys.has(packKey(pack.id))) sound.add(key);
    else stale.push(key);
  });
  await backend.delete(stale, { signal });

  let added = 0;
  await forEachConcurrent(marks.packs.values(), 8, async ({ ref }) => {
    const lacking = (await sampleKeysOf(repository, ref, signal)).filter((key) => !sound.has(key));
    await indexPack(repository, ref, lacking, signal);
    added += lacking.length;
  });
  return added;
}
