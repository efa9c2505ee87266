// Finds a node's sandboxes again, whether it stopped in good order or was killed.
import { readdir } from 'node:fs/promises';
import { join } from 'node:path';
import {
  Cleanup,
  errorMessage,
  ignoreKinds,
  isKind,
  log,
  logFailure,
  notFound,
  unavailable,
} from '../../core/index.js';
import type { RecordName, SandboxRecord, SnapshotRecord } from '../../formats/index.js';
import { findRecord, listSandboxIds, loadRecord, type Repository } from '../../repository/index.js';
import type { Capture } from '../machine/capture.js';
import { readCaptureFolder } from '../machine/capture-folder.js';
import { currentBootId } from '../machine/durability.js';
import type { ServedSnapshot } from '../machine/served-snapshot.js';
import { removeFolder } from '../machine/workspace.js';
import type { NodeFolder } from './node-folder.js';
import { keepTrying } from './outages.js';
import { withSandbox } from './ownership.js';
import { commitInBackground } from './pause.js';
import { type FoundSandbox, readRecords } from './records.js';
import { type NodeContext, Sandbox } from './sandbox.js';
import { afterLoss, type Note } from './stored.js';

/** A node whose own list has a gap reads every record. Beyond this many, it does so after its start. */
const MAX_RECORDS_AT_START = 900;

/** What a recovery has put back on the mount. */
interface Served {
  holds: Cleanup;
  captures: Map<string, Capture>;
  /** The pins of all the node's sandboxes, by id. */
  pins: Map<string, RecordName>;
  /** The captures that some sandbox needs and has not pinned, each with its parent. Their folders stay until it has. */
  unpinned: Map<string, string | null>;
}

/** A shared folder that is not mounted yet looks empty, and every capture would then be cleared as unwanted. */
export async function ensureRepository(
  repository: Repository,
  folder: NodeFolder,
  signal?: AbortSignal,
): Promise<void> {
  if ((await folder.readNotes()).size > 0 && !(await repository.exists(signal))) {
    const message = `${repository.backend.location} is empty, but this node has sandboxes to commit to it.`;
    throw unavailable('store-away', message, `Mount it again. To give them up, remove ${folder.path}.`);
  }
  await repository.create(signal);
}

export async function recover(node: NodeContext, signal: AbortSignal | undefined): Promise<void> {
  const { folder, repository } = node;
  const notes = await folder.readNotes();
  const everyId = folder.owned.isComplete ? [] : await listIfFew(repository, signal);
  const ids = new Set([...notes.keys(), ...folder.owned.ids, ...(everyId ?? [])]);
  const records = await readRecords(repository, ids, ({ owner }) => owner === folder.nodeId, signal);
  const isUnreadable = (id: string): boolean => records.has(id) && !records.get(id);
  const own = [...records].flatMap(([id, found]) => {
    if (!found) return [];
    const note = notes.get(id);
    // A loss of power can bring back a note that was removed.
    const isOfThisStay = [undefined, found.data.takenAt].includes(note?.data.takenAt);
    const isCurrent = note && isOfThisStay && note.data.revision >= found.data.revision;
    return [{ id, found, note: isCurrent ? note : undefined }];
  });
  const pins = new Map(own.flatMap(({ found }) => found.record.pins).map((pin) => [pin.id, pin]));
  // Letting go of a capture deletes it, so after a failure these holds are kept.
  const served: Served = { holds: new Cleanup(), captures: new Map(), pins, unpinned: new Map() };
  for (const { found, note } of own) await findUnpinned(folder, served, checkpointIdOf(note), found.record);
  for (const { id, found, note } of own) await recoverSandbox(node, served, id, found, note);
  await served.holds[Symbol.asyncDispose]();

  // Nothing is changed or deleted until all has been read, so a start that fails can be made again.
  for (const id of [...notes.keys(), ...folder.owned.ids].filter((id) => !records.has(id))) {
    folder.removeNote(id);
    folder.owned.delete(id);
  }
  for (const id of records.keys()) folder.owned.add(id);
  const pending = [...served.captures.values()].filter(({ holders }) => holders > 0);
  if (![...notes.keys()].some(isUnreadable)) {
    const unwanted = (await readdir(folder.capturesDir)).filter((id) => !pending.some((capture) => capture.id === id));
    await Promise.all(unwanted.map((id) => removeFolder(join(folder.capturesDir, id))));
  }
  for (const sandbox of node.sandboxes.values()) {
    if (!notes.has(sandbox.id) && records.get(sandbox.id)?.data.state !== 'running') continue;
    sandbox.change();
    void sandbox.publish();
  }
  for (const capture of pending) commitInBackground(node, capture);
  if (everyId) await folder.owned.markComplete();
  else findOtherOwned(node).catch(logFailure("The search for this node's sandboxes has ended", 'debug'));
}

async function listIfFew(repository: Repository, signal: AbortSignal | undefined): Promise<string[] | undefined> {
  const ids: string[] = [];
  for await (const id of listSandboxIds(repository, signal)) if (ids.push(id) > MAX_RECORDS_AT_START) return undefined;
  return ids;
}

/** A sandbox with no note needs no recovery, and is found when it is asked for. Until then it is only not listed. */
async function findOtherOwned(node: NodeContext): Promise<void> {
  const { repository, folder, signal } = node;
  const search = async (): Promise<void> => {
    const isOwn = ({ owner }: SandboxRecord): boolean => owner === folder.nodeId;
    for (const [id, found] of await readRecords(repository, listSandboxIds(repository, signal), isOwn, signal)) {
      // A draining node loads none, and any other may take these.
      if (!found || node.capacity.isDraining) continue;
      const load = async ({ writer }: Sandbox): Promise<void> => void (writer.isOwned && folder.owned.add(id));
      await withSandbox(node, id, load).catch(ignoreKinds('not-found', 'conflict', 'damaged'));
    }
  };
  await keepTrying("The search for this node's sandboxes", signal, search, () => {});
  if (!node.capacity.isDraining) await folder.owned.markComplete();
}

function checkpointIdOf(note: Note | undefined): string | undefined {
  return note && !note.isRemoved ? (note.captureId ?? note.data.committed.id) : undefined;
}

/** Follows a checkpoint down to what its sandbox pins. Forks share captures, and each pins their commits in its own time. */
async function findUnpinned(
  folder: NodeFolder,
  served: Served,
  id: string | null | undefined,
  record: SandboxRecord,
): Promise<void> {
  if (!id || record.pins.some((pin) => pin.id === id)) return;
  if (!served.unpinned.has(id)) {
    const manifest = await readCaptureFolder(join(folder.capturesDir, id)).catch((error: unknown) => {
      // It is met again if a sandbox cannot do without it.
      if (!isGone(error)) throw error;
    });
    if (manifest) served.unpinned.set(id, manifest.parentId);
  }
  await findUnpinned(folder, served, served.unpinned.get(id), record);
}

async function recoverSandbox(
  node: NodeContext,
  served: Served,
  id: string,
  found: FoundSandbox,
  note: Note | undefined,
): Promise<void> {
  let data = note?.data ?? found.data;
  let checkpoint: ServedSnapshot | undefined;
  let lossReason = data.state === 'running' ? 'Its node stopped without pausing it.' : undefined;
  const checkpointId = checkpointIdOf(note);
  data = { ...data, committed: found.data.committed };
  if (checkpointId !== undefined && checkpointId !== data.committed.id) {
    try {
      checkpoint = served.holds.use(await serveAgain(node, served, checkpointId, found.record));
    } catch (error) {
      if (!isGone(error)) throw error;
      lossReason = `Its last capture is gone: ${errorMessage(error)}`;
    }
  }

  if (lossReason !== undefined && !note?.isRemoved) {
    data = { ...data, ...afterLoss(data, lossReason) };
    log.warn(`Sandbox ${id} is ${data.state === 'lost' ? 'lost' : 'paused at its last checkpoint'}. ${lossReason}`);
  } else if (note && note.bootId !== currentBootId() && found.data.state === 'running') {
    const reason = 'Its host went down before this pause was committed. If it ran after the pause, that is undone.';
    data = { ...data, loss: { atMs: Date.now(), reason } };
  }
  const sandbox = new Sandbox(found.cell, node, data, { found: found.record, checkpoint });
  if (note?.isRemoved) sandbox.ending = 'remove';
}

/** Puts a checkpoint back on the mount, over those that it lies on. */
async function serveAgain(
  node: NodeContext,
  served: Served,
  id: string,
  record: SandboxRecord,
): Promise<ServedSnapshot> {
  const { repository, host, signal } = node;
  const known = served.captures.get(id);
  if (known) return known.hold();
  const pin = record.pins.find((pinned) => pinned.id === id) ?? served.pins.get(id);
  let pinned: SnapshotRecord | undefined;
  // Either of the commit and the folder is enough.
  try {
    pinned = pin && (await loadRecord(repository, pin, signal));
  } catch (error) {
    if (!isGone(error) || !served.unpinned.has(id)) throw error;
  }
  try {
    const capture = (!pinned || served.unpinned.has(id)) && (await serveFolder(node, served, id, record));
    if (capture && pinned) capture.rememberCommit(pinned);
    if (capture) return capture;
  } catch (error) {
    if (!isGone(error) || !pinned) throw error;
  }
  const committed = pinned ?? (await findRecord(repository, id, signal));
  if (committed) return host.snapshots.serve(committed);
  throw notFound('capture-not-found', `Neither this node nor the repository has ${id}.`, 'Use the last commit.');
}

async function serveFolder(
  node: NodeContext,
  served: Served,
  id: string,
  record: SandboxRecord,
): Promise<Capture | undefined> {
  const captureFolder = join(node.folder.capturesDir, id);
  const manifest = await readCaptureFolder(captureFolder);
  if (!manifest) return undefined;
  const serveParent = async (parentId: string | null | undefined): Promise<ServedSnapshot | undefined> =>
    parentId ? served.holds.use(await serveAgain(node, served, parentId, record)) : undefined;
  const [parent, memoryParent] = [await serveParent(manifest.parentId), await serveParent(manifest.memoryParentId)];
  const capture = await node.host.snapshots.serveCapture(captureFolder, manifest, parent, memoryParent);
  served.captures.set(id, capture);
  return capture;
}

function isGone(error: unknown): boolean {
  return isKind(error, 'damaged') || isKind(error, 'not-found');
}
