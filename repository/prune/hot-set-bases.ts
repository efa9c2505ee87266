import { forEachConcurrent, ignoreKinds } from '../../core/index.js';
import { decodeHotSetBases, HOT_SET_PREFIX_BYTES } from '../../formats/index.js';
import type { ListedObject } from '../backends/backend.js';
import { hotSetKey, parseSnapshotKey } from '../keys.js';
import type { Repository } from '../repository.js';
import { getVerified } from '../verified-read.js';
import { CONCURRENT_READS } from './roots.js';

const isHotSet = ({ key }: ListedObject): boolean => parseSnapshotKey(key)?.kind === 'hot';

/** The keys of the hot sets that living ones build on. They outlive their own snapshots. */
export async function findHotSetBases(
  { backend }: Repository,
  objects: readonly ListedObject[],
  dead: readonly ListedObject[],
  signal?: AbortSignal,
): Promise<Set<string>> {
  const bases = new Set<string>();
  const deadSets = new Set(dead.filter(isHotSet));
  if (deadSets.size === 0) return bases;
  const living = objects.filter((object) => isHotSet(object) && !deadSets.has(object));
  await forEachConcurrent(living, CONCURRENT_READS, async ({ key }) => {
    const range = { offset: 0, length: HOT_SET_PREFIX_BYTES };
    const names = await getVerified(backend, key, decodeHotSetBases, { range, signal }).catch(ignoreKinds('damaged'));
    for (const base of names ?? []) bases.add(hotSetKey(base));
  });
  return bases;
}
