import { eitherSignal } from '../../core/index.js';
import { checkCompatible } from '../drivers/identity.js';
import { restoreNeeds } from '../machine/facts.js';
import type { Machine } from '../machine/machine.js';
import type { ServedSnapshot } from '../machine/served-snapshot.js';
import { discard } from './operations.js';
import type { Sandbox } from './sandbox.js';
import { setTtl } from './ttl.js';
import type { ResumeOptions } from './types.js';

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
  const signal = eitherSignal(AbortSignal.any([sandbox.signal, failed.signal]), caller);
  let freeRoom: (() => void) | undefined;
  try {
    freeRoom = sandbox.node.capacity.reserve(sandbox.data.memoryBytes);
    const snapshot = await sandbox.checkpoint.serve(signal);
    const restores = await chooseStart(sandbox, snapshot, wantsMemory);
    const recorded = sandbox.writer.write().catch((error: unknown) => failed.abort(error));
    sandbox.attach(await launch(sandbox, snapshot, restores, signal), freeRoom);
    freeRoom = undefined;
    await recorded;
    signal.throwIfAborted();
    beginRunning(sandbox, 'create', sandbox.data.ttlMs, sinceMs);
  } catch (error) {
    freeRoom?.();
    if (sandbox.writer.hasWritten) await discard(sandbox);
    else sandbox.writer.close(error);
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
  const { signal, writer } = sandbox;
  const freeRoom = sandbox.node.capacity.reserve(sandbox.data.memoryBytes);
  sandbox.enter('resuming');
  try {
    const snapshot = await sandbox.checkpoint.serve(signal);
    const restores = await chooseStart(sandbox, snapshot, memory);
    if (restores) void snapshot.warm();
    sandbox.change({ state: 'running' });
    // Of all the nodes that may take a published pause, only the one whose write wins starts a VM.
    if (writer.mayBeTaken) await writer.write();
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
