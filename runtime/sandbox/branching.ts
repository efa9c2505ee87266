// Snapshots and forks: both take the sandbox as it is, and let it run on.
import { badInput, present, toSnapyardError } from '../../core/index.js';
import { detailsOf, type SnapshotRecord } from '../../formats/index.js';
import { commitSnapshot, type PartSources, tagSnapshot } from '../../repository/index.js';
import type { ServedSnapshot } from '../machine/served-snapshot.js';
import { dataOfChild, newSandboxId } from './new-sandbox.js';
import { keepTrying } from './outages.js';
import { capture, commitInBackground } from './pause.js';
import { Sandbox } from './sandbox.js';
import { startNew } from './start.js';
import { type ForkResult, MAX_FORK_COUNT, type SnapshotOptions } from './types.js';

/** Returns when the snapshot is committed and named. The queue is free again as soon as it is captured. */
export async function snapshot(sandbox: Sandbox, options: SnapshotOptions): Promise<SnapshotRecord> {
  const { repository, commits, signal } = sandbox.node;
  const { name, memory, labels } = options;
  const { named } = await sandbox.enqueue(async () => {
    sandbox.refuseIfLost();
    if (!sandbox.machine)
      return { named: namePause(sandbox, (await sandbox.checkpoint.serve(signal)).hold(), options) };
    const taken = await capture(sandbox, { memory, labels });
    sandbox.change();
    const publish = async (record: SnapshotRecord): Promise<void> => {
      // A later capture may have become the checkpoint, and then this commit did not touch the record.
      await throughOutages(sandbox, () => sandbox.writer.verify(signal));
      sandbox.writer.throwIfRefused();
      await throughOutages(sandbox, () => tagSnapshot(repository, record, [name], signal));
    };
    commitInBackground(sandbox.node, taken, { publish });
    return { named: commits.outcomeOf(taken.id).then(() => present(taken.record)) };
  });
  return named;
}

function throughOutages<T>({ id, node }: Sandbox, attempt: () => Promise<T>): Promise<T> {
  return keepTrying(`A snapshot of ${id}`, node.signal, attempt, (fault) => {
    throw fault;
  });
}

/** A paused sandbox is a snapshot already. Other labels, or leaving out the memory, need only another record. */
async function namePause(sandbox: Sandbox, held: ServedSnapshot, options: SnapshotOptions): Promise<SnapshotRecord> {
  await using checkpoint = held;
  const { repository, commits, signal } = sandbox.node;
  await commits.outcomeOf(checkpoint.id);
  await throughOutages(sandbox, () => sandbox.writer.write());
  const parent = present(checkpoint.record);
  const { name, memory = true, labels } = options;
  const kept = Object.keys(parent.parts).filter((part) => memory || (part !== 'memory' && part !== 'state'));
  if (labels === undefined && kept.length === Object.keys(parent.parts).length) {
    await throughOutages(sandbox, () => tagSnapshot(repository, parent, [name], signal));
    return parent;
  }
  const parts: PartSources = Object.fromEntries(kept.map((part) => [part, 'inherit']));
  const details = { ...detailsOf(parent), labels, machine: memory ? parent.machine : undefined };
  const request = { ...details, parent, parts, names: [name] };
  return (await throughOutages(sandbox, () => commitSnapshot(repository, request, { signal }))).record;
}

export function checkForkCount(count: number): void {
  if (Number.isInteger(count) && count >= 1 && count <= MAX_FORK_COUNT) return;
  throw badInput('bad-fork-count', `A fork cannot make ${count} children.`, `Ask for 1 to ${MAX_FORK_COUNT}.`);
}

/** One capture serves every child. They start, and fail, one by one. */
export async function fork(parent: Sandbox, count: number, ttlMs: number, signal?: AbortSignal): Promise<ForkResult[]> {
  const { node } = parent;
  const sinceMs = performance.now();
  const { starts } = await parent.enqueue(async () => {
    parent.refuseIfLost();
    node.capacity.checkRoom(parent.data.memoryBytes);
    const taken = parent.machine ? await capture(parent, {}) : undefined;
    if (taken) parent.change();
    else if (parent.writer.mayBeTaken) await parent.writer.write();
    const checkpoint = taken ?? (await parent.checkpoint.serve(parent.signal));

    const starts = Promise.all(
      Array.from({ length: count }, async (): Promise<ForkResult> => {
        const child = new Sandbox(newSandboxId(), node, dataOfChild(parent.id, parent.data, ttlMs), { checkpoint });
        try {
          await child.enqueue(() => startNew(child, true, sinceMs, signal));
          return { sandbox: child.info };
        } catch (error) {
          return { error: toSnapyardError(error) };
        }
      }),
    );
    // The children need the cores more than the commit does.
    if (taken) commitInBackground(node, taken, { after: starts });
    return { starts };
  });
  return starts;
}
