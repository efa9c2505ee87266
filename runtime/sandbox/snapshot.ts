// A named snapshot. Its disk is used without its memory too, so the guest first writes out what it holds.
import { Cleanup, errorMessage, linkedAbort, log, present } from '../../core/index.js';
import { detailsOf, type SnapshotRecord, UNSYNCED_LABEL } from '../../formats/index.js';
import { commitSnapshot, type PartSources, PlannedTag, tagSnapshot } from '../../repository/index.js';
import type { Capture } from '../machine/capture.js';
import type { ServedSnapshot } from '../machine/served-snapshot.js';
import { keepTrying } from './outages.js';
import { capture, commitInBackground, guestWait } from './pause.js';
import type { Sandbox } from './sandbox.js';
import type { SnapshotOptions } from './types.js';

/** Returns when the snapshot is committed and named. The queue is free again as soon as it is captured. */
export async function snapshot(sandbox: Sandbox, options: SnapshotOptions): Promise<SnapshotRecord> {
  const { named } = await sandbox.enqueue(async () => {
    sandbox.refuseIfLost();
    const { machine, signal } = sandbox;
    if (!machine) return { named: namePause(sandbox, (await sandbox.checkpoint.serve(signal)).hold(), options) };
    // A sync that waits for space would keep a pause from its turn.
    using syncing = linkedAbort(signal, sandbox.node.capacity.space.whenFull);
    const labels = await machine.syncDisk({ ...guestWait(sandbox), signal: syncing.signal }).then(
      () => options.labels,
      (error: unknown) => markUnsynced(sandbox, options, error),
    );
    const taken = await capture(sandbox, { memory: options.memory, labels });
    sandbox.change();
    return { named: nameCapture(sandbox, taken, options) };
  });
  return named;
}

/** Gives the labels of a snapshot that goes ahead although its guest has not synced. */
function markUnsynced(
  { id, node, signal }: Sandbox,
  { labels }: SnapshotOptions,
  cause: unknown,
): Record<string, string> {
  signal.throwIfAborted();
  if (cause === node.capacity.space.whenFull.reason) throw cause;
  log.warn(`The disk of a snapshot of ${id} may lack the last writes: ${errorMessage(cause)}`);
  return { ...labels, [UNSYNCED_LABEL]: 'true' };
}

async function nameCapture(sandbox: Sandbox, taken: Capture, { name }: SnapshotOptions): Promise<SnapshotRecord> {
  const { repository, permits, commits, signal } = sandbox.node;
  const tag = new PlannedTag(repository, permits, name, signal);
  const publish = async (record: SnapshotRecord): Promise<void> => {
    // A later capture may have become the checkpoint, and then this commit did not touch the record.
    if (!sandbox.writer.pins(record)) await throughOutages(sandbox, () => sandbox.writer.verify(signal));
    sandbox.writer.throwIfRefused();
    await throughOutages(sandbox, () => tag.pointAt(record));
  };
  commitInBackground(sandbox.node, taken, { prepare: (record) => tag.prepare(record), publish });
  await commits.outcomeOf(taken.id);
  return present(taken.record);
}

/** A paused sandbox is a snapshot already. Unless its memory holds writes for its disk, it needs at most another record. */
async function namePause(sandbox: Sandbox, held: ServedSnapshot, options: SnapshotOptions): Promise<SnapshotRecord> {
  await using checkpoint = held;
  const { repository, commits, signal } = sandbox.node;
  await commits.outcomeOf(checkpoint.id);
  await throughOutages(sandbox, () => sandbox.writer.write());
  const parent = present(checkpoint.record);
  let { name, memory = true, labels } = options;
  await using synced = await captureSyncedCopy(sandbox, parent, options).catch((error: unknown) => {
    labels = markUnsynced(sandbox, options, error);
    return undefined;
  });
  if (synced) return await nameCapture(sandbox, synced, options);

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

/**
 * A pause asks nothing of its guest, so a copy syncs in its place, cut off from the network so that nobody hears from it.
 * Gives undefined when there was nothing to write.
 */
async function captureSyncedCopy(
  sandbox: Sandbox,
  paused: SnapshotRecord,
  options: SnapshotOptions,
): Promise<Capture | undefined> {
  if (!paused.parts.memory) return undefined;
  const { node, data, signal } = sandbox;
  await using room = new Cleanup();
  room.defer(node.capacity.reserve(data.memoryBytes));
  await using copy = await node.host.restore(paused, { network: { internet: false } }, { signal });
  await copy.syncDisk(guestWait(sandbox));
  if (!(await copy.hasWrittenDisk())) return undefined;
  return await copy.capture({ memory: options.memory, labels: options.labels });
}

function throughOutages<T>({ id, node }: Sandbox, attempt: () => Promise<T>): Promise<T> {
  return keepTrying(`A snapshot of ${id}`, node.signal, attempt, (fault) => {
    throw fault;
  });
}
