// What can be done to a sandbox. Each function runs in its queue.
import { setTimeout as delay } from 'node:timers/promises';
import { errorMessage, log } from '../../core/index.js';
import { checkCompatible } from '../drivers/identity.js';
import type { Capture } from '../machine/capture.js';
import { restoreNeeds } from '../machine/facts.js';
import type { CaptureOptions, Machine } from '../machine/machine.js';
import type { ServedSnapshot } from '../machine/served-snapshot.js';
import { parseEgressRules } from '../network/egress-policy.js';
import type { EgressRules } from '../network/guest-network.js';
import type { Sandbox } from './sandbox.js';
import type { ResumeOptions } from './types.js';

const TTL_RETRY_MS = 10_000;
/** A resume that follows its pause at once needs the cores more than the commit does. */
const COMMIT_DELAY_MS = 500;
const REMOVAL_WAIT_MS = 2000;

async function launch(
  sandbox: Sandbox,
  snapshot: ServedSnapshot,
  restores: boolean,
  signal: AbortSignal,
): Promise<Machine> {
  const { host } = sandbox.node;
  const { network, env, cpus, memoryBytes } = sandbox.data;
  const options = { network, env, hostname: sandbox.id };
  return restores
    ? host.restore(snapshot, options, { signal })
    : host.boot({ ...options, cpus, memoryBytes, disk: { snapshot } }, { signal });
}

/** Whether a start restores or boots. It refuses memory that this node cannot restore. */
async function chooseStart({ node }: Sandbox, snapshot: ServedSnapshot, wantsMemory = true): Promise<boolean> {
  if (!wantsMemory || !snapshot.has('memory')) return false;
  const { identity } = restoreNeeds(snapshot.details);
  checkCompatible(identity, (await node.host.driver(identity)).identity);
  return true;
}

function beginRunning(sandbox: Sandbox, operation: 'create' | 'resume', ttlMs: number, sinceMs: number): void {
  const startedMs = Date.now();
  sandbox.enter('running');
  sandbox.change({ startedMs, ttlMs, endMs: startedMs + ttlMs });
  void sandbox.publish();
  const phaseMs = { ...sandbox.machine?.startMs };
  sandbox.node.onTiming({ operation, sandboxId: sandbox.id, totalMs: performance.now() - sinceMs, phaseMs });
}

/** The record is written while the VM starts, and nobody learns of the sandbox before both are done. */
export async function start(
  sandbox: Sandbox,
  wantsMemory: boolean | undefined,
  sinceMs: number,
  caller?: AbortSignal,
): Promise<void> {
  const failed = new AbortController();
  const signal = AbortSignal.any([sandbox.signal, failed.signal, ...(caller ? [caller] : [])]);
  let freeRoom: (() => void) | undefined;
  try {
    freeRoom = sandbox.node.capacity.reserve(sandbox.data.memoryBytes);
    const snapshot = await sandbox.checkpoint.serve(signal);
    const restores = await chooseStart(sandbox, snapshot, wantsMemory);
    const recorded = sandbox.ledger.write().catch((error: unknown) => failed.abort(error));
    sandbox.attach(await launch(sandbox, snapshot, restores, signal), freeRoom);
    freeRoom = undefined;
    await recorded;
    signal.throwIfAborted();
    beginRunning(sandbox, 'create', sandbox.data.ttlMs, sinceMs);
  } catch (error) {
    freeRoom?.();
    if (sandbox.ledger.hasWritten) await discard(sandbox);
    else sandbox.ledger.close(error);
    throw failed.signal.reason ?? error;
  }
}

export async function resume(sandbox: Sandbox, { ttlMs, memory }: ResumeOptions): Promise<boolean> {
  sandbox.refuseIfLost();
  if (sandbox.state === 'running') {
    if (ttlMs !== undefined && Date.now() + ttlMs > sandbox.data.endMs) setTtl(sandbox, ttlMs);
    return false;
  }
  const sinceMs = performance.now();
  const { signal, ledger } = sandbox;
  const freeRoom = sandbox.node.capacity.reserve(sandbox.data.memoryBytes);
  sandbox.enter('resuming');
  try {
    const snapshot = await sandbox.checkpoint.serve(signal);
    const restores = await chooseStart(sandbox, snapshot, memory);
    if (restores) void snapshot.warm();
    sandbox.change({ state: 'running' });
    // Of all the nodes that may take a published pause, only the one whose write wins starts a VM.
    if (ledger.mayBeTaken) await ledger.write();
    sandbox.attach(await launch(sandbox, snapshot, restores, signal), freeRoom);
  } catch (error) {
    freeRoom();
    sandbox.enter('paused');
    if (sandbox.data.state === 'running') sandbox.change({ state: 'paused' });
    void sandbox.publish();
    throw error;
  }
  beginRunning(sandbox, 'resume', ttlMs ?? sandbox.data.ttlMs, sinceMs);
  return true;
}

/** Makes a capture the checkpoint. The caller notes that, and starts its commit. */
export async function capture(sandbox: Sandbox, options: CaptureOptions): Promise<Capture> {
  const machine = sandbox.requireMachine();
  const sinceMs = performance.now();
  sandbox.enter(options.isLast ? 'pausing' : 'capturing');
  try {
    const taken = await machine.explainingDeath(() => machine.capture(options));
    await sandbox.checkpoint.moveTo(taken);
    const totalMs = performance.now() - sinceMs;
    sandbox.node.onTiming({ operation: 'capture', sandboxId: sandbox.id, totalMs, phaseMs: { ...machine.captureMs } });
    sandbox.enter(options.isLast ? 'paused' : 'running');
    return taken;
  } catch (error) {
    sandbox.enter('running');
    throw error;
  }
}

export async function pause(sandbox: Sandbox, memory = true): Promise<boolean> {
  sandbox.refuseIfLost();
  if (sandbox.state === 'paused') return false;
  const taken = await capture(sandbox, { memory, isLast: true });
  const detached = sandbox.detach();
  sandbox.change({ state: 'paused', endMs: Date.now() });
  if (memory && !sandbox.node.capacity.isDraining) void taken.warm();
  sandbox.node.committer.start(taken, { after: delay(COMMIT_DELAY_MS, undefined, { ref: false }) });
  await detached;
  return true;
}

export function setTtl(sandbox: Sandbox, ttlMs: number): void {
  sandbox.requireMachine();
  sandbox.change({ endMs: Date.now() + ttlMs });
  void sandbox.publish();
}

export async function setNetwork(sandbox: Sandbox, network: EgressRules): Promise<void> {
  sandbox.refuseIfLost();
  parseEgressRules(network);
  await sandbox.machine?.network.setRules(network);
  sandbox.change({ network });
  const isShared = sandbox.ledger.mayBeTaken;
  void sandbox.publish();
  if (isShared) await sandbox.ledger.write();
}

/** A sandbox that only this node can run is gone at once, even in an outage. Its record follows. */
export async function remove(sandbox: Sandbox): Promise<void> {
  if (sandbox.ending === 'remove') return;
  const { ledger } = sandbox;
  const isShared = ledger.mayBeTaken;
  await discard(sandbox, !isShared);
  try {
    await (isShared
      ? ledger.write()
      : Promise.race([ledger.write(), delay(REMOVAL_WAIT_MS, undefined, { ref: false })]));
  } catch (error) {
    if (!isShared) return;
    if (!ledger.isClosed) {
      sandbox.ending = undefined;
      sandbox.change();
      void sandbox.publish();
    }
    throw error;
  }
}

async function discard(sandbox: Sandbox, isFinal = true): Promise<void> {
  sandbox.ending = 'remove';
  await sandbox.detach();
  sandbox.change();
  if (!isFinal) return;
  if (sandbox.state !== 'gone') sandbox.enter('gone');
  void sandbox.publish();
}

export async function endTtl(sandbox: Sandbox): Promise<void> {
  const hasEnded = (): boolean => sandbox.machine !== undefined && Date.now() >= sandbox.data.endMs;
  if (!hasEnded()) return sandbox.armTtl();
  const { onTimeout } = sandbox.data;
  try {
    await sandbox.enqueue(async () => {
      if (!hasEnded()) sandbox.armTtl();
      else if (onTimeout === 'remove') await remove(sandbox);
      else if (onTimeout === 'pause') await pause(sandbox);
      // A guest can keep its disk from closing, with a swap file for one. That must not buy it more time.
      else await pause(sandbox, false).catch(() => pause(sandbox));
    });
  } catch (error) {
    if (!sandbox.machine) return;
    log.warn(`Sandbox ${sandbox.id} runs on past its TTL: ${errorMessage(error)}`);
    sandbox.armTtl(TTL_RETRY_MS);
  }
}
