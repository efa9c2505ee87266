// Finds a sandbox on this node or in the repository, and takes over those that are free.
import { setTimeout as delay } from 'node:timers/promises';
import { abortable, errorCode, forEachConcurrent, isKind, logFailure } from '../../core/index.js';
import { isSandboxId } from './new-sandbox.js';
import { requireRecord } from './records.js';
import { type NodeContext, Sandbox } from './sandbox.js';
import { sandboxElsewhere, sandboxNotFound } from './states.js';
import { afterLoss, describeSandbox } from './stored.js';
import type { SandboxInfo } from './types.js';

const MAX_TAKEOVER_ATTEMPTS = 3;
const VERIFY_INTERVAL_MS = 10_000;
const VERIFIED_PER_INTERVAL = 256;
/** In an outage, what this node knows is better than no answer. */
const VERIFY_TIMEOUT_MS = 2000;

const logUnverified = logFailure('The owner of a sandbox could not be checked', 'debug');

export function isVisible({ state, isRemoved, writer }: Sandbox): boolean {
  return state !== 'starting' && !isRemoved && writer.isOwned;
}

function findLocal({ sandboxes }: NodeContext, id: string): Sandbox | undefined {
  const sandbox = sandboxes.get(id);
  if (!isSandboxId(id) || sandbox?.isRemoved || sandbox?.state === 'starting') throw sandboxNotFound(id);
  return sandbox;
}

/** Another node may have taken a sandbox that was at rest here. */
async function findCurrent(node: NodeContext, id: string): Promise<Sandbox | undefined> {
  const sandbox = findLocal(node, id);
  if (sandbox?.writer.mayBeTaken) await verifyBriefly(sandbox);
  return findLocal(node, id);
}

function verifyBriefly({ writer }: Sandbox): Promise<void> {
  const signal = AbortSignal.timeout(VERIFY_TIMEOUT_MS);
  return abortable(writer.verify(signal), signal).catch(logUnverified);
}

export async function describeAnywhere(node: NodeContext, id: string, signal?: AbortSignal): Promise<SandboxInfo> {
  const local = await findCurrent(node, id);
  if (local?.writer.isOwned) return local.info;
  const { record, data } = await requireRecord(node.repository, id, signal);
  return describeSandbox(id, record.owner, data);
}

/** Calls `use` with this node's sandbox, or with one at rest elsewhere, which becomes this node's if `use` writes. */
export async function withSandbox<T>(
  node: NodeContext,
  id: string,
  use: (sandbox: Sandbox) => Promise<T>,
  { writesIfPaused = false } = {},
): Promise<T> {
  for (let attempt = 1; ; attempt++) {
    const local = findLocal(node, id);
    // That write shows whether it is still this node's, so no read need come first.
    const isTrusted = writesIfPaused && attempt === 1 && local?.state === 'paused' && local.writer.mayBeTaken;
    const sandbox = (isTrusted ? local : await findCurrent(node, id)) ?? (await loadAtRest(node, id));
    sandbox.callers++;
    // Otherwise it was adopted, and a second try would hide from a pause or a snapshot that its work is lost.
    const wasAtRest = sandbox.writer.mayBeTaken && sandbox.info.checkpoint.state === 'committed';
    try {
      return await use(sandbox);
    } catch (error) {
      if (isTrusted && (await findCurrent(node, id)) !== sandbox) continue;
      // Prune is free to take what a sandbox was using once another node has adopted or removed it.
      if (isKind(error, 'damaged')) {
        await verifyBriefly(sandbox);
        sandbox.writer.throwIfRefused();
      }
      const mayBeFree = errorCode(error) === 'sandbox-elsewhere' && wasAtRest && sandbox.writer.mayBeTaken;
      if (!mayBeFree || attempt === MAX_TAKEOVER_ATTEMPTS) throw error;
    } finally {
      const { writer } = sandbox;
      if (--sandbox.callers === 0 && !writer.isOwned && !writer.hasWritten) writer.close(sandboxElsewhere(id, null));
      else if (!writer.isOwned && writer.hasWritten) repeatClaim(sandbox);
    }
  }
}

/** A claim whose write failed may have landed all the same, so it is repeated until it is won or lost. */
function repeatClaim(sandbox: Sandbox): void {
  sandbox.change();
  void sandbox.publish();
}

async function loadAtRest(node: NodeContext, id: string): Promise<Sandbox> {
  const { cell, record, data } = await requireRecord(node.repository, id, node.signal);
  const local = findLocal(node, id);
  if (local) return local;
  // A drain of 0.1.0 could release a sandbox whose VM had just died.
  const runner = data.state === 'running' ? record.owner : null;
  if (runner !== null && runner !== node.folder.nodeId) throw sandboxElsewhere(id, runner);
  node.capacity.checkOpen();
  if (data.state !== 'running') return new Sandbox(cell, node, data, { found: record });
  // The write that made it this node's landed after its start had been given up, or its daemon had gone.
  const sandbox = new Sandbox(
    cell,
    node,
    { ...data, ...afterLoss(data, 'Its start was cut short.') },
    { found: record },
  );
  repeatClaim(sandbox);
  return sandbox;
}

export async function adopt(node: NodeContext, id: string, from?: string | null): Promise<SandboxInfo> {
  node.capacity.checkOpen();
  if (!(await findCurrent(node, id))) {
    const { cell, record, data } = await requireRecord(node.repository, id, node.signal);
    if (from !== undefined && record.owner !== from) throw sandboxElsewhere(id, record.owner);
    const loss = data.state === 'running' ? afterLoss(data, `Its node ${record.owner} was given up for dead.`) : {};
    if (!findLocal(node, id)) new Sandbox(cell, node, { ...data, ...loss }, { found: record });
  }
  return take(node, id);
}

export function take(node: NodeContext, id: string): Promise<SandboxInfo> {
  return withSandbox(node, id, async (sandbox) => {
    sandbox.change();
    await sandbox.writer.write().catch((error: unknown) => {
      // No claim is repeated for a sandbox that is this node's already.
      if (sandbox.writer.isOwned) void sandbox.publish();
      throw error;
    });
    return sandbox.info;
  });
}

/** A node that was frozen or cut off stops the VMs that it has lost, even if it has nothing to write for them. */
export async function watchOwnership({ sandboxes, signal }: NodeContext): Promise<void> {
  let waiting: Sandbox[] = [];
  while (await delay(VERIFY_INTERVAL_MS, true, { signal, ref: false }).catch(() => false)) {
    if (waiting.length === 0) waiting = [...sandboxes.values()];
    const batch = waiting.splice(0, VERIFIED_PER_INTERVAL);
    await forEachConcurrent(batch, 8, ({ writer }) => writer.verify(signal).catch(logUnverified));
  }
}
