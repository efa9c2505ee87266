import { isDeepStrictEqual } from 'node:util';
import { isKind, log } from '../../core/index.js';
import type { SnapshotRecord } from '../../formats/index.js';
import { findRecord, type Repository, type Route } from '../../repository/index.js';
import type { CountedFetcher } from '../fetch/fetcher.js';
import { describeHotSet, type HotSetDescription } from '../hot-set/heads.js';
import { inheritHotSet, storeHotSet } from '../hot-set/store.js';
import { carryWorkingSets } from '../working-set/carry.js';

/** The way from `source` to the repository behind `targetCache`, on which copies keep their hot sets and working sets. */
export function routeWithHotSets(source: Repository, targetCache: CountedFetcher, signal?: AbortSignal): Route {
  const target = targetCache.fetcher.repository;
  async function carryHotSet(original: SnapshotRecord, copy: SnapshotRecord): Promise<void> {
    const hotSet = await readableHotSet(source, original, signal);
    if (!hotSet || (await readableHotSet(target, copy, signal))) return;
    const { touches, bases } = hotSet;
    // A child's hot set is far smaller when it builds on its parent's, as the original did.
    const parent = bases.length > 0 && copy.parent !== null && (await findRecord(target, copy.parent, signal));
    if (parent) {
      await inheritHotSet(targetCache, parent, copy, { touches, signal });
      if (isDeepStrictEqual((await readableHotSet(target, copy, signal))?.touches, touches)) return;
    }
    await storeHotSet(targetCache, copy, touches, { signal });
  }
  async function carryBoth(original: SnapshotRecord, copy: SnapshotRecord): Promise<void> {
    await carryHotSet(original, copy);
    await carryWorkingSets(source, targetCache, [original, copy], signal);
  }
  return { source, target, carryHotSet: carryBoth };
}

/** A hot set only saves time, so a damaged one is reported and then counts as none. */
export async function readableHotSet(
  repository: Repository,
  record: SnapshotRecord,
  signal?: AbortSignal,
): Promise<HotSetDescription | undefined> {
  try {
    return await describeHotSet(repository, record, signal);
  } catch (error) {
    if (!isKind(error, 'damaged')) throw error;
    log.warn(error.message);
    return undefined;
  }
}
