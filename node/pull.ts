import { type Pulled, pullSnapshot, USABLE_SHARE } from '../cache/index.js';
import { badInput, logFailure, mapConcurrent, type WorkOptions } from '../core/index.js';
import type { SnapshotRecord } from '../formats/index.js';
import { findSnapshot } from './find.js';
import type { Node } from './open-node.js';
import { nameOf } from './read.js';

export const MAX_PULLED_REFS = 1024;
const CONCURRENT_LOOKUPS = 16;
/** Siblings share much, which only the first of them need fetch. */
const CONCURRENT_PULLS = 4;

export type PulledSnapshot = Pulled & { id: string };

export function findSnapshots(
  node: Node,
  refs: readonly string[],
  signal?: AbortSignal,
): Promise<Array<{ ref: string; record: SnapshotRecord }>> {
  return mapConcurrent(refs, CONCURRENT_LOOKUPS, async (ref) => ({
    ref,
    record: await findSnapshot(node, ref, signal),
  }));
}

/** Nothing is fetched unless every ref exists. What a start needs of a disk with no memory includes its blank. */
export async function pull(
  node: Node,
  refs: readonly string[],
  options: WorkOptions & { isHotOnly?: boolean },
): Promise<PulledSnapshot[]> {
  if (refs.length > MAX_PULLED_REFS)
    throw badInput('bad-usage', `A pull takes at most ${MAX_PULLED_REFS} refs.`, 'Pull them in batches.');
  const { signal, onProgress, isHotOnly } = options;
  const [cache, found] = await Promise.all([node.cache(), findSnapshots(node, refs, signal)]);

  const blankIds = new Set<string>();
  const pullBlank = async (record: SnapshotRecord): Promise<void> => {
    const blank = await (await import('../runtime/index.js')).findBlank(node, record, { signal });
    if (!blank || blankIds.has(blank.id)) return;
    blankIds.add(blank.id);
    await pullSnapshot(cache, blank, { isHotOnly, signal });
  };
  const { deltas } = cache.fetcher.requests;
  const keptBefore = deltas.keptBytes;
  let done = 0;
  const results = await mapConcurrent(found, CONCURRENT_PULLS, async ({ ref, record }) => {
    const own = { isHotOnly, signal, name: nameOf(ref), onProgress: refs.length === 1 ? onProgress : undefined };
    const [pulled] = await Promise.all([
      pullSnapshot(cache, record, own),
      isHotOnly && !record.parts.memory && pullBlank(record).catch(logFailure('A blank was not pulled', 'debug')),
    ]);
    if (refs.length > 1) onProgress?.({ phase: 'Pulling', done: ++done, total: refs.length, unit: 'snapshots' });
    return { id: record.id, ...pulled };
  });
  // Each may fit, and yet the last evict the first.
  const addedBytes = results.reduce((sum, result) => sum + result.fetchedBytes, deltas.keptBytes - keptBefore);
  const fits = refs.length === 1 || addedBytes <= node.settings.cacheSize * USABLE_SHARE;
  return results.map((result) => ({ ...result, complete: result.complete && fits }));
}
