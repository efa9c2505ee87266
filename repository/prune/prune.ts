import { collect, conflict, inBatchesOf, isoTime, mapConcurrent, type RefName } from '../../core/index.js';
import type { RoundState } from '../handshake/round.js';
import { PREFIXES } from '../keys.js';
import { isCachedStep } from '../names/pattern.js';
import { removeName } from '../names/tagging.js';
import type { Repository } from '../repository.js';
import { restoreReserve, withRoom } from '../reserve.js';
import { NO_LOCAL_FILES } from '../spill/local-files.js';
import type { Memo } from '../spill/memo.js';
import { openMemo, Scan, type ScanOptions } from '../spill/scan.js';
import { Budget, type BudgetOptions, BudgetSpent } from './budget.js';
import { countDeletions, emptyTally, type Tally } from './carry-out.js';
import { clearDeadCommits, clearPermits } from './commits.js';
import { condemnedLists } from './condemned-lists.js';
import { clearExpired, findAbandonedUploads } from './leftovers.js';
import { DEFAULT_GRACE_MS, olderThan, type PlanOptions, type PrunePlan, planPrune } from './plan.js';
import { type DroppedRef, isSameRef, parseScope } from './retention.js';
import { clearRound, finishRound, publishRound, untilNotOvertaken, wasOvertaken } from './rounds.js';

const MAX_PLANS = 20;
const DROP_BATCH = 256;

export interface PruneOptions extends PlanOptions, BudgetOptions, ScanOptions {
  dryRun?: boolean;
}

export interface PruneReport extends Tally {
  dryRun: boolean;
  droppedNames: Array<RefName & { id: string }>;
  droppedSteps: number;
  abandonedUploads: number;
  /** Snapshots with no name that the grace period kept. */
  youngSnapshots: number;
  /** All that the grace period kept. */
  youngBytes: number;
  /** When the last of that can be taken. Null if there is none. */
  youngUntil: string | null;
  /** False when the budget ended the run. The next one carries on. */
  finished: boolean;
}

type Run = PruneOptions & { memo: Memo; budget: Budget };

/** Reclaims space. It takes no lock, and may be run, or killed, at any time. */
export async function prune(repository: Repository, options: PruneOptions = {}): Promise<PruneReport> {
  const { dryRun = false, graceMs = DEFAULT_GRACE_MS, signal } = options;
  parseScope(options);
  const report: PruneReport = {
    dryRun,
    ...emptyTally(),
    droppedNames: [],
    droppedSteps: 0,
    abandonedUploads: 0,
    youngSnapshots: 0,
    youngBytes: 0,
    youngUntil: null,
    finished: true,
  };
  if (!(await repository.exists(signal))) return report;
  const budget = new Budget(repository.world, options);
  const withMemo = async (work: typeof collectGarbage, localFiles = options.localFiles): Promise<void> => {
    using memo = openMemo(repository, { localFiles });
    await work(repository, report, { ...options, localFiles, memo, budget });
  };
  const withinBudget = async (work: Promise<void>): Promise<void> => {
    await work.catch((error: unknown) => (error instanceof BudgetSpent ? undefined : Promise.reject(error)));
    report.finished = !budget.hasStoppedWork;
  };
  if (dryRun) {
    await withinBudget(untilNotOvertaken(repository, () => withMemo(describePlan), signal));
    return report;
  }

  const isOld = olderThan(graceMs, await repository.backend.nowMs({ signal }));
  // The state directory may be on the repository's disk, where its files would take the room that was just made.
  const collectOnce = (isReserveSpent: boolean): Promise<void> =>
    withMemo(collectGarbage, isReserveSpent ? NO_LOCAL_FILES : undefined);
  const collectAll = (): Promise<void> => withinBudget(withRoom(repository, collectOnce, signal));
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

/** Only this marking may be cut short. The second one keeps writers waiting until it ends. */
async function planWithinBudget(scan: Scan, report: PruneReport, run: Run): Promise<PrunePlan> {
  // With nothing kept, the next run would stop at the same place.
  if (run.localFiles !== NO_LOCAL_FILES) scan.afterReads = (count) => run.budget.countRequests(count);
  const plan = await planPrune(scan, run);
  const { snapshots, bytes, untilMs } = plan.young;
  report.youngSnapshots = snapshots;
  report.youngBytes = bytes;
  report.youngUntil = bytes > 0 ? isoTime(Math.ceil(untilMs)) : null;
  return plan;
}

function countDropped(report: PruneReport, { name, tag, id }: DroppedRef): void {
  if (isCachedStep({ name, tag })) report.droppedSteps++;
  else report.droppedNames.push({ name, tag, id });
}

async function describePlan(repository: Repository, report: PruneReport, run: Run): Promise<void> {
  const { graceMs = DEFAULT_GRACE_MS, signal } = run;
  using scan = new Scan(repository, run, run.memo);
  const plan = await planWithinBudget(scan, report, run);
  for (const [, ref] of plan.droppedRefs) countDropped(report, ref);
  for (const { deletions, compactions, savedBytes } of condemnedLists(plan, run.budget)) {
    countDeletions(report, deletions);
    report.reclaimedBytes += savedBytes;
    report.compactedPacks += compactions.length;
  }
  report.abandonedUploads = (await findAbandonedUploads(repository, Number.POSITIVE_INFINITY, graceMs, signal)).length;
}

async function collectGarbage(repository: Repository, report: PruneReport, run: Run): Promise<void> {
  const { signal } = run;
  await clearDeadCommits(repository, signal);
  for (let attempt = 0; attempt < MAX_PLANS; attempt++) {
    const { state } = await finishRound(repository, report, run);
    using scan = new Scan(repository, run, run.memo);
    let plan: PrunePlan;
    try {
      plan = await planWithinBudget(scan, report, run);
    } catch (error) {
      if (await wasOvertaken(repository, state, error, signal)) continue;
      throw error;
    }
    await dropRefs(scan, plan, report, run.budget);
    if (plan.garbage.count > 0) {
      if (await holdRounds(repository, plan, state, report, run)) return;
      continue;
    }
    const straySets = await collect(repository.backend.list(PREFIXES.rounds, { signal }));
    return straySets.length > 0 ? clearRound(repository, state, signal) : undefined;
  }
  throw conflict('prune-contended', 'Other prunes kept getting ahead of this one.', 'Leave the work to them.');
}

/**
 * A plan only proposes, and each round marks again, so it may be old by its last. Gives false if another prune came
 * first, or a round was called off.
 */
async function holdRounds(
  repository: Repository,
  plan: PrunePlan,
  firstState: RoundState,
  report: PruneReport,
  run: Run,
): Promise<boolean> {
  let state = firstState;
  for (const condemned of condemnedLists(plan, run.budget)) {
    if (state !== firstState && !run.budget.hasTime()) break;
    if (!(await publishRound(repository, 'open', condemned, state, run.signal)).isPublished) return false;
    // The round reads its list back from the store, and one copy in memory is enough.
    condemned.deletions.length = 0;
    const closed = await finishRound(repository, report, run);
    if (!closed.sawVerdict) return false;
    state = closed.state;
  }
  return true;
}

async function dropRefs(scan: Scan, { droppedRefs }: PrunePlan, report: PruneReport, budget: Budget): Promise<void> {
  for await (const batch of inBatchesOf(DROP_BATCH, scan.inPhase('Dropping names', droppedRefs, droppedRefs.count))) {
    const wasRemoved = await mapConcurrent(batch, 8, ([, dropped]) =>
      removeName(scan.repository, dropped, (ref) => isSameRef(dropped, ref), scan.signal),
    );
    for (const [at, [, dropped]] of batch.entries()) if (wasRemoved[at]) countDropped(report, dropped);
    budget.countRequests(batch.length);
  }
}
