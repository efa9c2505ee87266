// Every way in which a sandbox comes to run: from a template, as the child of a fork, or from its own pause.
import {
  abortable,
  Cleanup,
  errorCode,
  errorMessage,
  formatReference,
  parseReference,
  type SnapyardError,
  type Turns,
  unavailable,
} from '../../core/index.js';
import type { SnapshotRecord } from '../../formats/index.js';
import { resolveSnapshot, SandboxCell } from '../../repository/index.js';
import type { Machine } from '../machine/machine.js';
import { checkRestoredSize, chooseSize, type WantedSize } from '../machine/size.js';
import { checkEverFits } from './capacity.js';
import { canRestore, launch } from './launch.js';
import { checkTtl, dataFromTemplate, policyOf } from './new-sandbox.js';
import { discard } from './remove.js';
import { type NodeContext, Sandbox } from './sandbox.js';
import { timesFromNow } from './stored.js';
import { setTtl } from './ttl.js';
import type { CreateOptions, ResumeOptions, SandboxInfo } from './types.js';

/** A name that was started here before is taken to mean the same, and is checked while the VM starts. */
export async function create(node: NodeContext, options: CreateOptions, signal?: AbortSignal): Promise<SandboxInfo> {
  const sinceMs = performance.now();
  const policy = policyOf(options);
  node.capacity.checkOpen();
  const reference = parseReference(options.template);
  const startFrom = async (record: SnapshotRecord, confirmed?: Promise<void>): Promise<SandboxInfo> => {
    checkSize(node, options, record);
    const data = dataFromTemplate(options, policy, record);
    await using checkpoint = await node.host.snapshots.serve(record);
    const sandbox = new Sandbox(SandboxCell.unused(node.repository, node.permits), node, data, { checkpoint });
    const { memory, waitsForRoom } = options;
    await sandbox.enqueue(() => startNew(sandbox, { memory, waitsForRoom, sinceMs, signal, confirmed }));
    if (!options.snapshot) node.host.mount.noteName(record, reference);
    return sandbox.info;
  };
  if (options.snapshot) return startFrom(options.snapshot);

  const key = formatReference(reference);
  const guess = node.templates.get(key);
  const resolve = async (): Promise<SnapshotRecord> => {
    try {
      const record = await resolveSnapshot(node.repository, reference, signal);
      node.templates.set(key, record);
      return record;
    } catch (error) {
      if (!signal?.aborted) node.templates.delete(key);
      throw error;
    }
  };
  if (!guess) return startFrom(await resolve());
  // An id cannot come to mean other bytes, and the write of the record shows whether they are still there.
  const resolving = 'id' in reference ? undefined : resolve();
  const confirmed = resolving?.then(({ nonce }) => {
    if (nonce !== guess.nonce) throw new Error('The name has moved.');
  });
  confirmed?.catch(() => {});
  return startFrom(guess, confirmed).catch(async (error: unknown) => {
    const record = await (resolving ?? resolve());
    if (record.nonce === guess.nonce) throw error;
    return startFrom(record);
  });
}

export type PlannedCreate = Omit<CreateOptions, 'template'> & WantedSize;

/** Refuses what `create` would, before a disk is built for it. `record` is what that disk comes from, unless an image is. */
export async function checkCreate(node: NodeContext, options: PlannedCreate, record?: SnapshotRecord): Promise<void> {
  policyOf(options);
  checkTtl(options.ttlMs ?? 0);
  checkSize(node, options, record);
  const { memoryBytes } = chooseSize(options, record?.resources);
  if (options.waitsForRoom && !node.capacity.hasRoom(memoryBytes)) (await node.capacity.reserveSoon(memoryBytes))();
  else node.capacity.checkRoom(memoryBytes);
}

function checkSize({ host }: NodeContext, options: PlannedCreate, record?: SnapshotRecord): void {
  if (record?.parts.memory && options.memory !== false) checkRestoredSize(record, options);
  if (options.memoryBytes !== undefined) checkEverFits(host.settings, chooseSize(options).memoryBytes);
}

export interface NewStart {
  memory: boolean | undefined;
  waitsForRoom?: boolean | undefined;
  /** When the call began. */
  sinceMs: number;
  signal: AbortSignal | undefined;
  /** The start is given up if this fails. */
  confirmed?: Promise<void> | undefined;
  /** The VM waits for one, and its record does not. */
  turns?: Turns;
}

/** The record is written while the VM starts, and nobody learns of the sandbox before both are done. */
export async function startNew(
  sandbox: Sandbox,
  { memory, waitsForRoom, sinceMs, confirmed, turns, ...caller }: NewStart,
): Promise<void> {
  const { node, data, writer } = sandbox;
  const refuted = new AbortController();
  confirmed?.catch((error: unknown) => refuted.abort(error));
  const signal = AbortSignal.any([sandbox.signal, refuted.signal, ...(caller.signal ? [caller.signal] : [])]);
  try {
    await using resources = new Cleanup();
    const { capacity } = node;
    resources.defer(
      waitsForRoom
        ? await capacity.reserveSoon(data.memoryBytes, sandbox, signal)
        : capacity.reserve(data.memoryBytes, sandbox),
    );
    const snapshot = await sandbox.checkpoint.serve(signal);
    const restores = await canRestore(sandbox, snapshot, memory);
    // The record cannot name a capture, so without a note a crash would take a fork's child back to the commit before.
    if (sandbox.checkpoint.captureId !== undefined) sandbox.change();
    const machine = resources.use(await launch(sandbox, { snapshot, restores, turns }, 'reply', signal));
    if (confirmed) await abortable(confirmed, signal);
    signal.throwIfAborted();
    run(sandbox, machine, resources, 'create', sinceMs);
  } catch (error) {
    sandbox.blank = undefined;
    if (writer.hasWritten) await discard(sandbox);
    else writer.close(error);
    throw error;
  }
}

function run(
  sandbox: Sandbox,
  machine: Machine,
  resources: Cleanup,
  operation: 'create' | 'resume',
  sinceMs: number,
): void {
  sandbox.run(machine, resources.move());
  sandbox.reportTiming(operation, sinceMs, {
    store: Math.max(0, sandbox.writer.writtenMs - sinceMs),
    ...machine.startMs,
  });
}

/** Gives false when it was running already. */
export async function resume(
  sandbox: Sandbox,
  { ttlMs, memory }: ResumeOptions,
  sinceMs = performance.now(),
): Promise<boolean> {
  sandbox.refuseIfLost();
  if (sandbox.state === 'running') {
    if (ttlMs !== undefined && Date.now() + ttlMs > sandbox.data.endMs) setTtl(sandbox, ttlMs);
    return false;
  }
  const { node, data, writer, signal } = sandbox;
  await using resources = new Cleanup();
  resources.defer(node.capacity.reserve(data.memoryBytes, sandbox));
  sandbox.enter('resuming');
  try {
    const snapshot = await sandbox.checkpoint.serve(signal);
    const restores = await canRestore(sandbox, snapshot, memory);
    sandbox.change({ state: 'running', ...timesFromNow(ttlMs ?? data.ttlMs) });
    const heldBack = writer.mayBeTaken ? 'cpus' : 'nothing';
    const machine = resources.use(await launch(sandbox, { snapshot, restores }, heldBack, signal));
    run(sandbox, machine, resources, 'resume', sinceMs);
    return true;
  } catch (error) {
    sandbox.enter('paused');
    if (sandbox.data.state === 'running')
      sandbox.change({ state: 'paused', startedMs: data.startedMs, ttlMs: data.ttlMs, endMs: data.endMs });
    void sandbox.publish();
    throw errorCode(error) === 'agent-timeout' ? stillPaused(error) : error;
  }
}

/** A guest that starves its agent does so again after every restore. */
function stillPaused(cause: unknown): SnapyardError {
  const hint = 'It is still paused. Try again, or resume it with --boot, which keeps its disk but not its memory.';
  return unavailable('agent-timeout', errorMessage(cause), hint, cause);
}
