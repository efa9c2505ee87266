// Every way in which a sandbox comes to run: from a template, as the child of a fork, or from its own pause.
import {
  Cleanup,
  eitherSignal,
  errorCode,
  errorMessage,
  parseReference,
  type SnapyardError,
  unavailable,
} from '../../core/index.js';
import type { SnapshotRecord } from '../../formats/index.js';
import { resolveSnapshot } from '../../repository/index.js';
import { checkRestoredSize, chooseSize, type WantedSize } from '../machine/size.js';
import { canRestore, launch } from './launch.js';
import { checkTtl, dataFromTemplate, newSandboxId, policyOf } from './new-sandbox.js';
import { discard } from './remove.js';
import { type NodeContext, Sandbox } from './sandbox.js';
import { setTtl } from './ttl.js';
import type { CreateOptions, ResumeOptions, SandboxInfo } from './types.js';

export async function create(node: NodeContext, options: CreateOptions, signal?: AbortSignal): Promise<SandboxInfo> {
  const sinceMs = performance.now();
  const policy = policyOf(options);
  node.capacity.checkOpen();
  const reference = parseReference(options.template);
  const record = options.snapshot ?? (await resolveSnapshot(node.repository, reference, signal));
  checkSize(node, options, record);
  const data = dataFromTemplate(options, policy, record);
  await using checkpoint = await node.host.snapshots.serve(record);
  const sandbox = new Sandbox(newSandboxId(), node, data, { checkpoint });
  await sandbox.enqueue(() => startNew(sandbox, options.memory, sinceMs, signal));
  if (!options.snapshot) node.host.mount.noteName(record, reference);
  return sandbox.info;
}

export type PlannedCreate = Omit<CreateOptions, 'template'> & WantedSize;

/** Refuses what `create` would, before a disk is built for it. `record` is what that disk comes from, unless an image is. */
export function checkCreate(node: NodeContext, options: PlannedCreate, record?: SnapshotRecord): void {
  policyOf(options);
  checkTtl(options.ttlMs ?? 0);
  checkSize(node, options, record);
  node.capacity.checkRoom(chooseSize(options, record?.resources).memoryBytes);
}

function checkSize({ capacity }: NodeContext, options: PlannedCreate, record?: SnapshotRecord): void {
  if (record?.parts.memory && options.memory !== false) checkRestoredSize(record, options);
  if (options.memoryBytes !== undefined) capacity.checkEverFits(chooseSize(options).memoryBytes);
}

/** The record is written while the VM starts, and nobody learns of the sandbox before both are done. */
export async function startNew(
  sandbox: Sandbox,
  wantsMemory: boolean | undefined,
  sinceMs: number,
  caller?: AbortSignal,
): Promise<void> {
  const { node, data, writer } = sandbox;
  const signal = eitherSignal(sandbox.signal, caller);
  try {
    await using resources = new Cleanup();
    resources.defer(node.capacity.reserve(data.memoryBytes));
    const snapshot = await sandbox.checkpoint.serve(signal);
    const restores = await canRestore(sandbox, snapshot, wantsMemory);
    const machine = resources.use(await launch(sandbox, { snapshot, restores }, 'reply', signal));
    signal.throwIfAborted();
    sandbox.run(machine, resources.move(), data.ttlMs);
    node.onTiming(sandbox.timing('create', sinceMs, machine.startMs));
  } catch (error) {
    sandbox.blank = undefined;
    if (writer.hasWritten) await discard(sandbox);
    else writer.close(error);
    throw error;
  }
}

/** Gives false when it was running already. */
export async function resume(sandbox: Sandbox, { ttlMs, memory }: ResumeOptions): Promise<boolean> {
  sandbox.refuseIfLost();
  if (sandbox.state === 'running') {
    if (ttlMs !== undefined && Date.now() + ttlMs > sandbox.data.endMs) setTtl(sandbox, ttlMs);
    return false;
  }
  const sinceMs = performance.now();
  const { node, data, writer, signal } = sandbox;
  await using resources = new Cleanup();
  resources.defer(node.capacity.reserve(data.memoryBytes));
  sandbox.enter('resuming');
  try {
    const snapshot = await sandbox.checkpoint.serve(signal);
    const restores = await canRestore(sandbox, snapshot, memory);
    sandbox.change({ state: 'running' });
    const heldBack = writer.mayBeTaken ? 'cpus' : 'nothing';
    const machine = resources.use(await launch(sandbox, { snapshot, restores }, heldBack, signal));
    sandbox.run(machine, resources.move(), ttlMs ?? data.ttlMs);
    node.onTiming(sandbox.timing('resume', sinceMs, machine.startMs));
    return true;
  } catch (error) {
    sandbox.enter('paused');
    if (sandbox.data.state === 'running') sandbox.change({ state: 'paused' });
    void sandbox.publish();
    throw errorCode(error) === 'agent-timeout' ? stillPaused(error) : error;
  }
}

/** A guest that starves its agent does so again after every restore. */
function stillPaused(cause: unknown): SnapyardError {
  const hint = 'It is still paused. Try again, or resume it with --boot, which keeps its disk but not its memory.';
  return unavailable('agent-timeout', errorMessage(cause), hint, cause);
}
