import { errorCode, notFound, present, type Reference, type RefName } from '../../core/index.js';
import { decodeDocument, encodeDocument, REF, type RecordName } from '../../formats/index.js';
import { type CellChange, changeCell, writeCell } from '../cells.js';
import type { Marker } from '../handshake/marker.js';
import { withHandshake } from '../handshake/writer.js';
import { refKey } from '../keys.js';
import type { Repository } from '../repository.js';
import { withRoom } from '../reserve.js';
import { decodeRef, listRefs, nameNotFound, type Ref, readRef } from './refs.js';

const RETAG_AFTER_MS = 24 * 3_600_000;

/** Points names at a record, once the marker has won. */
export async function publishNames(
  repository: Repository,
  marker: Marker,
  names: readonly RefName[],
  record: Buffer,
): Promise<void> {
  if (names.length === 0) return;
  const taggedMs = Math.floor(await repository.backend.nowMs());
  for (const name of names) await marker.publish(refKey(name), pointingAt(record, taggedMs));
}

/** A name that was pinned stays pinned. */
export function pointingAt(record: Buffer, taggedMs: number): CellChange {
  return (current) =>
    encodeDocument(REF, { record, taggedMs, pinned: current !== null && decodeDocument(REF, current).pinned });
}

export function tagSnapshot(
  repository: Repository,
  snapshot: RecordName,
  names: readonly RefName[],
  signal?: AbortSignal,
): Promise<void> {
  return withHandshake(repository, [snapshot], signal, async ({ marker, sources }) => {
    const { bytes } = present((await sources)[0]);
    await marker.win([snapshot], names.map(refKey));
    await publishNames(repository, marker, names, bytes);
  });
}

/** Prune drops what is under `build-cache/` by the time of its tag, so one that is in use is tagged again now and then. */
export async function noteUse(repository: Repository, ref: Ref, signal?: AbortSignal): Promise<void> {
  if (repository.world.nowMs() - ref.taggedMs > RETAG_AFTER_MS)
    await tagSnapshot(repository, ref.record, [ref], signal);
}

export async function setPinned(
  repository: Repository,
  name: RefName,
  pinned: boolean,
  signal?: AbortSignal,
): Promise<void> {
  const change = (current: Buffer | null): Buffer => {
    if (!current) throw nameNotFound(repository, name);
    return encodeDocument(REF, { ...decodeDocument(REF, current), pinned });
  };
  await changeCell(repository, refKey(name), change, signal);
}

/** Removes a name if `shouldRemove` holds for what it is at that moment. Gives whether it did. */
export async function removeName(
  repository: Repository,
  name: RefName,
  shouldRemove: (ref: Ref) => boolean = () => true,
  signal?: AbortSignal,
): Promise<boolean> {
  let isRemoved = false;
  const change = (current: Buffer | null): null | 'unchanged' => {
    // A tombstone on a second pass may be our own, whose reply was lost.
    if (current) isRemoved = shouldRemove(decodeRef(name, current));
    return current && isRemoved ? null : 'unchanged';
  };
  await changeCell(repository, refKey(name), change, signal);
  return isRemoved;
}

/** Removes names, and for an id every name that it has. Nothing is removed unless all of them exist. */
export async function removeReferences(
  repository: Repository,
  references: readonly Reference[],
  signal?: AbortSignal,
  dryRun = false,
): Promise<RefName[]> {
  await repository.exists(signal);
  const removals = new Map<string, PlannedRemoval>();
  for (const reference of references)
    for (const removal of await planRemoval(repository, reference, signal)) removals.set(refKey(removal), removal);
  const removed: RefName[] = [];
  for (const { name, tag, remove } of removals.values())
    if (dryRun || (await withRoom(repository, remove, signal))) removed.push({ name, tag });
  return removed;
}

interface PlannedRemoval extends RefName {
  /** Gives whether it did. */
  remove(): Promise<boolean>;
}

async function planRemoval(
  repository: Repository,
  reference: Reference,
  signal?: AbortSignal,
): Promise<PlannedRemoval[]> {
  if (!('id' in reference)) {
    try {
      if (!(await readRef(repository, reference, signal))) throw nameNotFound(repository, reference);
    } catch (error) {
      if (errorCode(error) !== 'damaged-data') throw error;
      return [{ ...reference, remove: () => removeDamagedName(repository, reference, signal) }];
    }
    return [{ ...reference, remove: () => removeName(repository, reference, undefined, signal) }];
  }
  const isTarget = (ref: Ref): boolean => ref.record.id === reference.id;
  const names: Ref[] = [];
  for await (const ref of listRefs(repository, {}, signal)) if (isTarget(ref)) names.push(ref);
  if (names.length === 0) {
    throw notFound('name-not-found', `No name points at ${reference.id}.`, 'Prune reclaims snapshots that have none.');
  }
  return names.map((name) => ({ ...name, remove: () => removeName(repository, name, isTarget, signal) }));
}

/** A ref that cannot be read stops prune, so it must be possible to remove it. */
async function removeDamagedName(repository: Repository, name: RefName, signal?: AbortSignal): Promise<boolean> {
  const key = refKey(name);
  const stored = await repository.backend.getCell(key, { signal }).catch((error: unknown) => {
    if (errorCode(error) !== 'damaged-object') throw error;
    return repository.backend.delete([key], { signal }).then(() => undefined);
  });
  return (await writeCell(repository, key, { value: null, version: stored?.version }, signal)) !== undefined;
}
