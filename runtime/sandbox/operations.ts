// Captures, pauses, changes and removes a sandbox. Each function runs in its queue.
import { setTimeout as delay } from 'node:timers/promises';
import type { Capture } from '../machine/capture.js';
import type { CaptureOptions } from '../machine/machine.js';
import { parseEgressRules } from '../network/egress-policy.js';
import type { EgressRules } from '../network/guest-network.js';
import type { Sandbox } from './sandbox.js';

/** A resume that follows its pause at once needs the cores more than the commit does. */
const COMMIT_DELAY_MS = 500;
const REMOVAL_WAIT_MS = 2000;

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

export async function setNetwork(sandbox: Sandbox, network: EgressRules): Promise<void> {
  sandbox.refuseIfLost();
  parseEgressRules(network);
  await sandbox.machine?.network.setRules(network);
  sandbox.change({ network });
  const isShared = sandbox.writer.mayBeTaken;
  void sandbox.publish();
  if (isShared) await sandbox.writer.write();
}

/** A sandbox that only this node can run is gone at once, even in an outage. Its record follows. */
export async function remove(sandbox: Sandbox): Promise<void> {
  if (sandbox.ending === 'remove') return;
  const { writer } = sandbox;
  const isShared = writer.mayBeTaken;
  await discard(sandbox, !isShared);
  try {
    await (isShared
      ? writer.write()
      : Promise.race([writer.write(), delay(REMOVAL_WAIT_MS, undefined, { ref: false })]));
  } catch (error) {
    if (!isShared) return;
    if (!writer.isClosed) {
      sandbox.ending = undefined;
      sandbox.change();
      void sandbox.publish();
    }
    throw error;
  }
}

export async function discard(sandbox: Sandbox, isFinal = true): Promise<void> {
  sandbox.ending = 'remove';
  await sandbox.detach();
  sandbox.change();
  if (!isFinal) return;
  if (sandbox.state !== 'gone') sandbox.enter('gone');
  void sandbox.publish();
}
