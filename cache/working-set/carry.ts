import { ignoreKinds } from '../../core/index.js';
import { hasGuestWrites, type SnapshotRecord, workingSetsOf } from '../../formats/index.js';
import { fetchSegment, findRecord, type Repository } from '../../repository/index.js';
import type { CountedFetcher } from '../fetch/fetcher.js';
import { findNeeds } from '../fetch/needs.js';
import { fetchSoundHead } from '../hot-set/heads.js';
import { putHotSet } from '../hot-set/store.js';
import { agesOf, type PageAges, type PageKey, touchesOf } from './page-ages.js';
import { PageMap } from './page-map.js';

/** Gives a template's copy the working sets that the target lacks. They are made anew, from the copy's own pages. */
export async function carryWorkingSets(
  source: Repository,
  { fetcher, counters }: CountedFetcher,
  [original, copy]: [SnapshotRecord, SnapshotRecord],
  signal: AbortSignal = fetcher.signal,
): Promise<void> {
  // No set may hold what a guest wrote.
  if (hasGuestWrites(original)) return;
  const reading = { counters, signal };
  const maps = fetcher.mapSource(reading);
  const allPages: PageAges = new Map();
  for (const name of workingSetsOf(original)) {
    const head = await fetchSoundHead(source, name, signal);
    if (!head?.learnt) continue;
    const ages = [...agesOf(head)];
    for (const [key] of ages) allPages.set(key, 0);
    if (await fetchSoundHead(fetcher.repository, name, signal)) continue;
    const isOwn = name.id === original.id;
    const { touches, ages: touchAges } = touchesOf(
      isOwn ? ages : await sharedWith(source, name.id, original, ages, signal),
    );
    if (touches.length === 0) continue;
    const needs = await findNeeds(maps, copy, touches);
    // As when it was learnt, the template's set has the segments under the pages of all of them.
    const { segments } = await findNeeds(maps, copy, isOwn ? touchesOf(allPages).touches : []);
    const plan = { bases: [], packReads: [], addedTouchCount: 0, touches, learnt: { ...head.learnt, ages: touchAges } };
    await putHotSet(fetcher, name, plan, { ...needs, segments }, reading);
  }
}

/** The pages that a template has as its layer does. Siblings read that layer's set, so it gets no others. */
async function sharedWith(
  source: Repository,
  layerId: string,
  template: SnapshotRecord,
  pages: Array<[PageKey, age: number]>,
  signal: AbortSignal,
): Promise<Array<[PageKey, age: number]>> {
  const keys = pages.map(([key]) => key);
  const load = (record: SnapshotRecord): Promise<PageMap> =>
    PageMap.load((ref) => fetchSegment(source, ref, signal), record, keys);
  const own = await load(template);
  // Nothing keeps the layer from being pruned.
  const layer = await findRecord(source, layerId, signal)
    .then((record) => record && load(record))
    .catch(ignoreKinds('damaged'));
  return layer ? pages.filter(([key]) => layer.addressOf(key) === own.addressOf(key)) : [];
}
