import { badInput, type Settings } from '../../core/index.js';
import type { Jobs } from './jobs.js';
import type { PrunePolicy } from './work.js';

/** A longer wait would overflow a timer. */
const MAX_INTERVAL_MS = 24 * 24 * 3_600_000;

export function prunePolicyOf(settings: Settings): PrunePolicy {
  const { pruneInterval, pruneKeepLast, pruneOlderThan, pruneMatch, pruneGrace } = settings;
  const policy = { keepLast: pruneKeepLast, olderThanMs: pruneOlderThan, match: pruneMatch, graceMs: pruneGrace };
  if ((pruneInterval ?? 0) > MAX_INTERVAL_MS) {
    throw badInput('bad-setting', '--prune-interval is over 24 days.', 'Give a shorter one.');
  }
  if (pruneInterval === undefined && Object.values(policy).some((value) => value !== undefined)) {
    throw badInput('bad-setting', 'There is a policy for scheduled prunes, but no schedule.', 'Add --prune-interval.');
  }
  return policy;
}

/** Prunes about once in each interval, if there is one. Gives the function that ends the schedule. */
export function schedulePrune(jobs: Jobs, intervalMs: number | undefined, policy: PrunePolicy): () => void {
  if (!intervalMs) return () => {};
  const pruneIfIdle = (): void => {
    if (!jobs.list().some(({ kind, endedMs }) => kind === 'prune' && !endedMs)) jobs.start({ kind: 'prune', policy });
    timer = setTimeout(pruneIfIdle, intervalMs);
  };
  // Nodes that start together do not prune together, and one that restarts often still prunes.
  let timer = setTimeout(pruneIfIdle, intervalMs * Math.random());
  return () => clearTimeout(timer);
}
