import { forEachConcurrent, inBatchesOf } from '../../core/index.js';
import type { PackRef } from '../../formats/index.js';
import { CONCURRENT_INDEX_REQUESTS, indexPack, lookUpSample } from '../commit/sample-index.js';
import { PREFIXES, packKey } from '../keys.js';
import { DELETE_BATCH } from '../prune/carry-out.js';
import { sampleKeysOf } from '../prune/index-upkeep.js';
import type { Marks } from '../prune/marks.js';
import { Cursor, folded } from '../spill/cursor.js';
import { Scan } from '../spill/scan.js';
import type { SortedRows } from '../spill/sorted-rows.js';

/** Deletes index entries that are damaged or lead nowhere, and adds those that the packs in use lack. */
export async function rebuildIndex(marks: Marks): Promise<number> {
  const { repository, signal, options } = marks.scan;
  using scan = new Scan(repository, options);
  const sound = new Cursor(await clearStaleEntries(scan));

  const wanted = scan.rows<PackRef>();
  await forEachConcurrent(scan.inPhase('Sampling packs', marks.packs()), 8, async ({ ref }) => {
    for (const key of await sampleKeysOf(repository, ref, signal)) wanted.add(key, ref);
  });
  let added = 0;
  const entries = scan.inPhase(
    'Rebuilding the index',
    folded(wanted, (first) => first),
  );
  await forEachConcurrent(entries, CONCURRENT_INDEX_REQUESTS, async ([key, pack]) => {
    if (sound.find(key)) return;
    added++;
    await indexPack(repository, pack, [key], signal);
  });
  return added;
}

/** Gives the keys of the entries that stay. */
async function clearStaleEntries(scan: Scan): Promise<SortedRows<true>> {
  const { repository, signal } = scan;
  const { backend } = repository;
  const packs = new Cursor(await scan.list(PREFIXES.packs));
  const entriesByPack = scan.rows<string>();
  const listed = scan.inPhase('Reading the index', backend.list(PREFIXES.index, { signal }));
  await forEachConcurrent(listed, CONCURRENT_INDEX_REQUESTS, async ({ key }) => {
    const pack = await lookUpSample(repository, key, signal);
    entriesByPack.add(pack ? packKey(pack.id) : '', key);
  });
  const sound = scan.rows<true>();
  for await (const batch of inBatchesOf(DELETE_BATCH, entriesByPack)) {
    const stale: string[] = [];
    for (const [pack, key] of batch) {
      if (packs.find(pack)) sound.add(key, true);
      else stale.push(key);
    }
    if (stale.length > 0) await backend.delete(stale, { signal });
  }
  return sound;
}
