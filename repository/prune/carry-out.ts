import {
  errorMessage,
  forEachConcurrent,
  inGroupsOf,
  isDiskFull,
  isKind,
  log,
  type WorkOptions,
} from '../../core/index.js';
import type { CondemnedList } from '../../formats/index.js';
import { PREFIXES, packKey, parseObjectId } from '../keys.js';
import { WORKER_COUNT } from '../pages/workers.js';
import type { Repository } from '../repository.js';
import { unindexSketches } from '../sketches.js';
import type { Budget } from './budget.js';
import { compactPack } from './compact.js';
import { sampleKeysOf, unindexPack } from './index-upkeep.js';

export const DELETE_BATCH = 1000;
const CONCURRENT_PACKS = 16;

/** What was done to a repository, or would be. */
export interface Tally {
  reclaimedBytes: number;
  snapshots: number;
  maps: number;
  packs: number;
  hotSets: number;
  compactedPacks: number;
}

export function emptyTally(): Tally {
  return { reclaimedBytes: 0, snapshots: 0, maps: 0, packs: 0, hotSets: 0, compactedPacks: 0 };
}

export function countDeletions(tally: Tally, deletions: CondemnedList['deletions']): void {
  for (const { key, size } of deletions) {
    tally.reclaimedBytes += size;
    if (key.endsWith('.record')) tally.snapshots++;
    if (key.endsWith('.hot')) tally.hotSets++;
    if (key.startsWith(PREFIXES.maps)) tally.maps++;
    if (key.startsWith(PREFIXES.packs)) tally.packs++;
  }
}

/** Carries out a verdict. Any number of collectors may do so at once, and again. */
export async function carryOut(
  repository: Repository,
  { deletions, compactions }: CondemnedList,
  setId: string,
  tally: Tally,
  { signal, onProgress, budget }: WorkOptions & { budget?: Budget },
): Promise<void> {
  let done = 0;
  const advance = (count: number): void => {
    done += count;
    onProgress?.({ phase: 'Pruning', done, total: deletions.length + compactions.length, unit: 'objects' });
  };
  // Records go first, so that every record that exists is whole.
  for (const prefix of [PREFIXES.snapshots, PREFIXES.maps, PREFIXES.packs]) {
    const objects = deletions.filter(({ key }) => key.startsWith(prefix));
    for (const batch of inGroupsOf(DELETE_BATCH, objects)) {
      const keys = batch.map(({ key }) => key);
      if (prefix === PREFIXES.snapshots) await unindexSketches(repository, keys, signal);
      if (prefix === PREFIXES.packs) await unindexPacks(repository, keys, signal);
      await repository.backend.delete(keys, { signal });
      countDeletions(tally, batch);
      advance(batch.length);
    }
  }

  await forEachConcurrent(compactions, Math.max(2, WORKER_COUNT), async (compaction) => {
    // A deletion cannot be left out like this, as a stalled collector may still make it after the round.
    if (budget?.mayCompact() === false) return;
    try {
      const savedBytes = await compactPack(repository, compaction, setId, signal);
      tally.reclaimedBytes += savedBytes;
      if (savedBytes !== 0) tally.compactedPacks++;
    } catch (error) {
      // Compaction is never needed for safety, and the round must be able to close.
      if (!isKind(error, 'damaged') && !isDiskFull(error)) throw error;
      log.warn(`${packKey(compaction.pack.id)} was not compacted: ${errorMessage(error)}`);
    }
    advance(1);
  });
}

function unindexPacks(repository: Repository, keys: readonly string[], signal?: AbortSignal): Promise<void> {
  return forEachConcurrent(
    keys.flatMap((key) => parseObjectId(key) ?? []),
    CONCURRENT_PACKS,
    async (id) => unindexPack(repository, id, await sampleKeysOf(repository, id, signal), signal),
  );
}
