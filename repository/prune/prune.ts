import { collect, conflict, mapConcurrent, type RefName } from '../../core/index.js';
import { PREFIXES } from '../keys.js';
import { removeName } from '../names/tagging.js';
import type { Repository } from '../repository.js';
import { restoreReserve, withRoom } from '../reserve.js';
import { countDeletions, emptyTally, type Tally } from './carry-out.js';
import { clearDeadCommits, clearPermits } from './commits.js';
import { clearExpired, findAbandonedUploads } from './leftovers.js';
import { DEFAULT_GRACE_MS, olderThan, type PlanOptions, type PrunePlan, planPrune } from './plan.js';
import { type DroppedRef, isCachedStep, isSameRef } from './retention.js';
import { clearRound, finishRound, publishRound, wasOvertaken } from './rounds.js';

const MAX_PLANS = 20;

export interface PruneOptions extends PlanOptions {
  dryRun?: boolean;
}

export interface PruneReport extends Tally {
  dryRun: boolean;
  droppedNames: Array<RefName & { id: string }>;
  droppedSteps: number;
  abandonedUploads: number;
  /** Snapshots with no name that the grace period kept. */
  youngSnapshots: number;
}

/** Reclaims space. It takes no lock, and may be run, or killed, at any time. */
export async function prune(repository: Repository, options: PruneOptions = {}): Promise<PruneReport> {
  const { dryRun = false, graceMs = DEFAULT_GRACE_MS, signal } = options;
  const report: PruneReport = {
    dryRun,
    ...emptyTally(),
    droppedNames: [],
    droppedSteps: 0,
    abandonedUploads: 0,
    youngSnapshots: 0,
  };
  if (!(await repository.exists(signal))) return report;
  if (dryRun) return describePlan(repository, report, options);

  const isOld = olderThan(graceMs, await repository.backend.nowMs({ signal }));
  const collectAll = (): Promise<void> =>
    withRoom(repository, () => collectGarbage(repository, report, options), signal);
  // Fences take room, which on a full disk only a first collection can make.
  if (!(await clearPermits(repository, isOld, signal)))
    await collectAll().then(() => clearPermits(repository, isOld, signal));
  await collectAll();
  const oldestCommitMs = await clearDeadCommits(repository, signal);
  for (const staged of await findAbandonedUploads(repository, oldestCommitMs, graceMs, signal)) {
    await repository.backend.abortStaged(staged, { signal });
    report.abandonedUploads++;
  }
  await clearExpired(repository, signal);
  await restoreReserve(repository, signal);
  return report;
}

function countDropped(report: PruneReport, refs: readonly DroppedRef[]): void {
  for (const { name, tag, id } of refs) {
    if (isCachedStep({ name, tag })) report.droppedSteps++;
    else report.droppedNames.push({ name, tag, id });
  }
}

async function describePlan(repository: Repository, report: PruneReport, options: PruneOptions): Promise<PruneReport> {
  const { graceMs = DEFAULT_GRACE_MS, signal } = options;
  const { condemned, compactionBytes, droppedRefs, youngSnapshots } = await planPrune(repository, options);
  countDeletions(report, condemned.deletions);
  countDropped(report, droppedRefs);
  return {
    ...report,
    reclaimedBytes: report.reclaimedBytes + compactionBytes,
    compactedPacks: condemned.compactions.length,
    abandonedUploads: (await findAbandonedUploads(repository, Number.POSITIVE_INFINITY, graceMs, signal)).length,
    youngSnapshots,
  };
}

async function collectGarbage(repository: Repository, report: PruneReport, options: PruneOptions): Promise<void> {
  const { signal } = options;
  await clearDeadCommits(repository, signal);
  for (let attempt = 0; attempt < MAX_PLANS; attempt++) {
    const state = await finishRound(repository, report, options);
    let plan: PrunePlan;
    try {
      plan = await planPrune(repository, options);
    } catch (error) {
      if (await wasOvertaken(repository, state, error, signal)) continue;
      throw error;
    }
    report.youngSnapshots = plan.youngSnapshots;
    await dropRefs(repository, plan.droppedRefs, report, signal);

    if (plan.condemned.deletions.length + plan.condemned.compactions.length === 0) {
      const straySets = await collect(repository.backend.list(PREFIXES.rounds, { signal }));
      return straySets.length > 0 ? clearRound(repository, state, signal) : undefined;
    }
    const opened = await publishRound(repository, 'open', plan.condemned, state, signal);
    if (!opened.isPublished) continue;
    await finishRound(repository, report, options, { setId: opened.setId, marks: plan.marks });
    return;
  }
  throw conflict('prune-contended', 'Other prunes kept getting ahead of this one.', 'Leave the work to them.');
}

async function dropRefs(
  repository: Repository,
  refs: readonly DroppedRef[],
  report: PruneReport,
  signal?: AbortSignal,
): Promise<void> {
  const wasRemoved = await mapConcurrent(refs, 8, (dropped) =>
    removeName(repository, dropped, (ref) => isSameRef(dropped, ref), signal),
  );
  countDropped(
    report,
    refs.filter((_, index) => wasRemoved[index]),
  );
}
