import { setTimeout as delay } from 'node:timers/promises';
import {
  abortable,
  errorCode,
  errorMessage,
  forEachConcurrent,
  log,
  logFailure,
  retry,
  unavailable,
} from '../../core/index.js';
import { captureLimitMs, vmStalled } from '../drivers/running-vm.js';
import { pause } from './pause.js';
import type { NodeContext, Sandbox } from './sandbox.js';
import { nodeDraining } from './states.js';

const CONCURRENT_PAUSES = 4;
const CONCURRENT_RELEASES = 16;
/** A guest that hangs, or waits for the store, keeps the others from their turn only so long. */
const TURN_MS = 5000;
/** A pause that has stalled is a sign of an outage, which the others' commits would wait out. */
const WAIT_AFTER_STALL_MS = 5000;
const RETRY_PAUSES = { firstPauseMs: 250, maxPauseMs: 2000 };

/** A sandbox whose pause fails runs on. */
async function pauseIfRunning(sandbox: Sandbox): Promise<void> {
  try {
    await sandbox.enqueue(async () => sandbox.machine && pause(sandbox));
  } catch (error) {
    if (sandbox.machine && !sandbox.ending) throw error;
  }
}

/** Gives the failures. */
async function pauseAll(
  node: NodeContext,
  pauseOne: (sandbox: Sandbox) => Promise<void>,
): Promise<Map<Sandbox, unknown>> {
  node.capacity.isDraining = true;
  const failures = new Map<Sandbox, unknown>();
  const pauses: Array<Promise<unknown>> = [];
  await forEachConcurrent([...node.sandboxes.values()], CONCURRENT_PAUSES, async (sandbox) => {
    const paused = pauseOne(sandbox).catch((error: unknown) => failures.set(sandbox, error));
    pauses.push(paused);
    await Promise.race([paused, delay(TURN_MS, undefined, { ref: false })]);
  });
  await Promise.all(pauses);
  return failures;
}

/** It waits out an outage, unless a guest has stalled. A sandbox that fails stays on this node, and does not hold up the others. */
export async function drain(node: NodeContext): Promise<void> {
  const failures = [...(await pauseAll(node, pauseIfRunning)).values()];
  const stall = failures.find((error) => errorCode(error) === 'vm-stalled');
  if (stall) {
    const releasing = releaseAll(node, []).catch(logFailure('A sandbox was not released'));
    await Promise.race([releasing, delay(WAIT_AFTER_STALL_MS, undefined, { ref: false })]);
    throw stall;
  }
  await releaseAll(node, failures);
}

async function releaseAll(node: NodeContext, earlierFailures: unknown[]): Promise<void> {
  const failures = [...earlierFailures, ...(await node.commits.outcomes())];
  await forEachConcurrent([...node.sandboxes.values()], CONCURRENT_RELEASES, async (sandbox) => {
    await release(sandbox).catch((error: unknown) => failures.push(error));
  });
  if (failures.length > 0) throw failures[0];
}

async function release(sandbox: Sandbox): Promise<void> {
  // A VM that has just died is detached before its loss is noted.
  if (!sandbox.machine) await sandbox.idle();
  await sandbox.writer.outcome();
  // One whose pause failed may have been paused since, and its capture is on this node only.
  const isAtRest = sandbox.data.state !== 'running' && sandbox.checkpoint.captureId === undefined;
  if (!isAtRest || !sandbox.writer.isOwned) return;
  sandbox.ending ??= 'release';
  sandbox.change();
  await sandbox.writer.outcome();
  await sandbox.idle();
}

/** Pauses every sandbox. For `waitMs` more it tries the pauses that failed again, and waits for commits. It throws if any VM is lost. */
export async function stop(node: NodeContext, waitMs: number, stopping: AbortController): Promise<void> {
  const sandboxes = (): Sandbox[] => [...node.sandboxes.values()];
  // A start may be waiting out an outage, and has nothing to lose.
  for (const sandbox of sandboxes()) sandbox.cancelWaits();
  const failures = await pauseAll(node, firstTry);

  const deadline = AbortSignal.timeout(waitMs);
  const finish = async (): Promise<void> => {
    await Promise.all([...failures.keys()].map((sandbox) => keepPausing(sandbox, failures, deadline)));
    await node.commits.idle();
    await Promise.all(sandboxes().map(({ writer }) => writer.catchUp()));
  };
  await abortable(finish(), deadline).catch(() => {
    log.warn(`The stop waits no longer. ${node.commits.pending} commits are left for the next start.`);
  });

  stopping.abort(nodeDraining());
  // Ending the VMs also ends the pauses that hang. One that is nearly done may still succeed.
  await Promise.all(sandboxes().map((sandbox) => sandbox.detach().then(() => sandbox.idle())));
  await node.commits.idle();
  const lost = [...failures].filter(([{ state, ending }]) => state === 'running' && !ending);
  if (lost.length === 0) return;
  const ids = lost.map(([{ id }]) => id).join(', ');
  throw unavailable(
    'sandboxes-not-paused',
    `These sandboxes could not be paused, and have lost what they did since their last checkpoint: ${ids}. ${errorMessage(lost[0]?.[1])}`,
    'Remove the cause and start again. Each is then lost or rolled back, as it chose.',
  );
}

/** However short the stop's wait, a first try gets the time of one capture, after what was ahead of it. */
async function firstTry(sandbox: Sandbox): Promise<void> {
  const limitMs = TURN_MS + captureLimitMs(sandbox.data.memoryBytes);
  const limit = AbortSignal.timeout(limitMs);
  await abortable(pauseIfRunning(sandbox), limit).catch((error: unknown) => {
    const cause = limit.aborted ? vmStalled(limitMs) : error;
    log.warn(`Sandbox ${sandbox.id} is not paused yet: ${errorMessage(cause)}`);
    throw cause;
  });
}

function keepPausing(sandbox: Sandbox, failures: Map<Sandbox, unknown>, deadline: AbortSignal): Promise<void> {
  const onFailure = (error: unknown): undefined => void failures.set(sandbox, error);
  // A signal of its own, since there may be many.
  return retry(() => pauseIfRunning(sandbox), { ...RETRY_PAUSES, onFailure, signal: AbortSignal.any([deadline]) });
}
