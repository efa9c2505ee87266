// A pause, in the order in which it happens: capture, note, commit, record. Snapshots and forks take the same steps.
import { setTimeout as delay } from 'node:timers/promises';
import { errorCode, errorMessage, isKind, log } from '../../core/index.js';
import type { SnapshotRecord } from '../../formats/index.js';
import type { Capture } from '../machine/capture.js';
import { removeCaptureFolder, syncCaptureFolder } from '../machine/capture-folder.js';
import type { CaptureOptions, WaitOptions } from '../machine/machine.js';
import { type FaultListener, keepTrying } from './outages.js';
import type { NodeContext, Sandbox } from './sandbox.js';

/** A resume that follows its pause at once needs the cores more than the commit does. */
const COMMIT_DELAY_MS = 500;
/** Most captures are committed by then, and syncing them would only have written their files out for nothing. */
const SYNC_AFTER_MS = 2000;
const GUEST_SILENCE_MS = 10_000;

/** Runs in the sandbox's queue, and does not wait for the commit. Gives false when it was paused already. */
export async function pause(sandbox: Sandbox, memory = true): Promise<boolean> {
  sandbox.refuseIfLost();
  if (sandbox.state === 'paused') return false;
  let taken: Capture;
  try {
    taken = await capture(sandbox, { memory, isLast: true, ...guestWait(sandbox) });
  } catch (error) {
    if (memory || errorCode(error) !== 'agent-timeout') throw error;
    return pauseWithMemory(sandbox, error);
  }
  const detached = sandbox.detach();
  sandbox.change({ state: 'paused', endMs: Date.now() });
  if (memory && !sandbox.node.capacity.isDraining) void taken.warm();
  commitInBackground(sandbox.node, taken, { after: delay(COMMIT_DELAY_MS, undefined, { ref: false }) });
  await detached;
  return true;
}

/** For a guest that did not close its disk. A pause with memory asks nothing of it. */
export function pauseWithMemory(sandbox: Sandbox, reason: unknown): Promise<boolean> {
  log.warn(`Sandbox ${sandbox.id} is paused with its memory: ${errorMessage(reason)}`);
  return pause(sandbox);
}

export function guestWait({ signal }: Sandbox): WaitOptions {
  return { silenceMs: GUEST_SILENCE_MS, signal };
}

/** Writes the VM's changes to a folder on this node, which becomes the checkpoint. The caller notes that, and commits it. */
export async function capture(sandbox: Sandbox, options: CaptureOptions): Promise<Capture> {
  const machine = sandbox.requireMachine();
  const sinceMs = performance.now();
  sandbox.enter(options.isLast ? 'pausing' : 'capturing');
  try {
    const take = (): Promise<Capture> => machine.explainingDeath(() => machine.capture(options));
    const taken = await sandbox.node.capacity.space.withSpaceFor(take, options.isLast ?? false);
    await sandbox.checkpoint.moveTo(taken);
    sandbox.reportTiming('capture', sinceMs, machine.captureMs);
    sandbox.enter(options.isLast ? 'paused' : 'running');
    return taken;
  } catch (error) {
    sandbox.enter('running');
    throw error;
  }
}

interface CommitPlan {
  /** Holds the commit back until this has resolved, or somebody waits for it. */
  after?: Promise<unknown>;
  /** Runs as soon as its record is stored. */
  prepare?(record: SnapshotRecord): void;
  /** Runs after the commit, while its marker still keeps it from prune. */
  publish?(record: SnapshotRecord): Promise<void>;
}

/** Stores the capture through any outage, has the records of its sandboxes pin it, and only then deletes its folder. */
export function commitInBackground(
  node: NodeContext,
  taken: Capture,
  { after, prepare, publish }: CommitPlan = {},
): void {
  const { commits, committer, signal } = node;
  commits.add(taken.id, async ({ hurried, succeed, fail }) => {
    taken.hold();
    const onFault = (error: unknown): void => {
      // Its caller is told that it failed, so no name may move when a later try succeeds.
      publish = undefined;
      fail(error);
    };
    const onStored = (record: SnapshotRecord): void => {
      for (const sandbox of node.sandboxes.values())
        if (sandbox.checkpoint.captureId === taken.id) sandbox.writer.prepareToPin(record);
      prepare?.(record);
    };
    // When this job is the last holder, its sandboxes have all been removed.
    const store = async (): Promise<SnapshotRecord | undefined> =>
      taken.holders === 1 && !publish ? taken.record : taken.upload(committer, signal, onStored);
    const syncTimer = setTimeout(() => void syncToDisk(node, taken), SYNC_AFTER_MS);
    try {
      await Promise.race([after, hurried]);
      const startedMs = performance.now();
      let record: SnapshotRecord | undefined;
      let storedMs: number;
      do {
        record = await keepTrying(`The commit of ${taken.id}`, signal, () => commits.turns.take(store), onFault);
        if (!record) return;
        storedMs = performance.now();
      } while (!(await pinCommit(node, taken, onFault)));
      await taken.readFromCommit();
      await publish?.(record).catch(onFault);
      await removeCaptureFolder(taken.folder);
      const phaseMs = { store: storedMs - startedMs, publish: performance.now() - storedMs };
      node.onTiming({ operation: 'commit', totalMs: performance.now() - startedMs, phaseMs });
      succeed();
      await taken.settle();
    } finally {
      clearTimeout(syncTimer);
      // A node that stops keeps its hold, and so the folder, for its next start.
      await (signal.aborted ? syncToDisk(node, taken) : taken[Symbol.asyncDispose]());
    }
  });
}

/** Has the record of each sandbox that needs the commit pin it. Gives false if one of them has missed a snapshot. */
async function pinCommit({ sandboxes, signal }: NodeContext, taken: Capture, onFault: FaultListener): Promise<boolean> {
  const dependents = [...sandboxes.values()].filter((sandbox) => sandbox.dependsOn(taken.id));
  for (const sandbox of dependents) sandbox.change();
  const miss = await new Promise((resolve, reject) => {
    const hear: FaultListener = (error) => (isKind(error, 'not-found') ? resolve(error) : onFault(error));
    Promise.all(dependents.map((sandbox) => sandbox.publish(hear))).then(() => resolve(undefined), reject);
  });
  if (!miss) return true;
  if (!(await keepTrying(`The commit of ${taken.id}`, signal, () => taken.forgetIfPruned(signal), onFault)))
    onFault(miss);
  return false;
}

/** Lets a capture whose commit is slow outlive a power cut: first its files, then the notes that lead to it. */
async function syncToDisk({ sandboxes }: NodeContext, taken: Capture): Promise<void> {
  try {
    await syncCaptureFolder(taken.folder);
    const holders = [...sandboxes.values()].filter(({ info }) => info.checkpoint.id === taken.id);
    await Promise.all(holders.map(({ writer }) => writer.keepNoteSynced(taken.id)));
  } catch (error) {
    if (!taken.record) log.warn(`The capture ${taken.id} would not outlive a power cut: ${errorMessage(error)}`);
  }
}
