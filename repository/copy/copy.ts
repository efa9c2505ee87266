import {
  errorCode,
  formatReference,
  isKind,
  type Reference,
  type RefName,
  type SnapyardError,
  toSnapyardError,
  type WorkOptions,
} from '../../core/index.js';
import { type RecordName, recordName, type SnapshotRecord } from '../../formats/index.js';
import { BUILD_CACHE_PREFIX } from '../names/pattern.js';
import { listRefs, nameNotFound, type Ref, readRef, resolveSnapshot } from '../names/refs.js';
import { setPinned } from '../names/tagging.js';
import { getRecord, snapshotGone } from '../records.js';
import type { Repository } from '../repository.js';
import { type CopyResult, copySnapshot, type Route } from './copy-snapshot.js';

export interface CopySelection {
  /** An id brings every name that points at it. */
  references: readonly Reference[];
  /** With every tag of each name in `references`. */
  hasAllTags?: boolean;
  /** Every name but those of the build cache. */
  isEverything?: boolean;
  /** Lets the copy go on past damage. It is told what was left out: names, or the id of a snapshot that has none. */
  onDamage?(left: Reference[], error: SnapyardError): void;
}

export interface CopiedSnapshot extends CopyResult {
  id: string;
  names: RefName[];
}

interface Chosen {
  snapshot: RecordName;
  createdMs: number;
  names: Map<string, RefName & { pinned: boolean }>;
}

/**
 * Copies snapshots with their ids, names, pins, hot sets and working sets. Only pages that the target lacks are read
 * and sent, so running it again after an interruption goes on where it stopped.
 */
export async function* copySnapshots(
  route: Route,
  selection: CopySelection,
  work: WorkOptions = {},
): AsyncGenerator<CopiedSnapshot> {
  const { source, target } = route;
  const { signal } = work;
  await target.exists(signal);
  // Parents go first, so that each child is a diff.
  const chosen = (await choose(source, selection, signal)).sort((a, b) => a.createdMs - b.createdMs);
  for (const { snapshot, names: refs } of chosen) {
    const names = [...refs.values()].map(({ name, tag }) => ({ name, tag }));
    try {
      const record = (await getRecord(source, snapshot, signal))?.record;
      // A backup of a busy repository must not stop for a snapshot that was removed and pruned since it began.
      if (!record && selection.isEverything && !(await isStillNamed(source, snapshot, names, signal))) continue;
      if (!record) throw snapshotGone(snapshot.id);
      const result = await copySnapshot(route, record, names, work);
      for (const ref of refs.values()) if (ref.pinned) await setPinned(target, ref, true, signal);
      yield { id: snapshot.id, names, ...result };
    } catch (error) {
      // A name whose snapshot has gone is damage too.
      const isDamage =
        isKind(error, 'damaged') || (selection.isEverything && errorCode(error) === 'snapshot-not-found');
      if (!selection.onDamage || !isDamage) throw error;
      selection.onDamage(names.length > 0 ? names : [{ id: snapshot.id }], toSnapyardError(error));
    }
  }
}

async function isStillNamed(
  source: Repository,
  { id }: RecordName,
  names: readonly RefName[],
  signal?: AbortSignal,
): Promise<boolean> {
  for (const name of names) if ((await readRef(source, name, signal))?.record.id === id) return true;
  return false;
}

/** Nothing is copied unless everything that was asked for exists. */
async function choose(source: Repository, selection: CopySelection, signal?: AbortSignal): Promise<Chosen[]> {
  const chosen = new Map<string, Chosen>();
  const add = (record: SnapshotRecord, ref?: Ref): void => {
    const entry = chosen.get(record.id) ?? {
      snapshot: recordName(record),
      createdMs: record.createdMs,
      names: new Map(),
    };
    if (ref) entry.names.set(formatReference(ref), { name: ref.name, tag: ref.tag, pinned: ref.pinned });
    chosen.set(record.id, entry);
  };
  const { onDamage } = selection;
  const onDamagedName =
    onDamage &&
    ((name: RefName, error: SnapyardError): void => {
      if (!name.name.startsWith(BUILD_CACHE_PREFIX)) onDamage([name], error);
    });
  await source.require(signal);
  const ids = new Set<string>();
  for (const reference of selection.references) {
    if ('id' in reference) {
      add(await resolveSnapshot(source, reference, signal));
      ids.add(reference.id);
      continue;
    }
    let isFound = false;
    const { name } = reference;
    for await (const ref of selection.hasAllTags
      ? listRefs(source, { name }, signal)
      : [readRef(source, reference, signal)]) {
      if (ref) add(ref.record, ref);
      isFound ||= ref !== undefined;
    }
    if (!isFound) throw nameNotFound(source, reference);
  }
  if (ids.size > 0 || selection.isEverything) {
    for await (const ref of listRefs(source, {}, signal, selection.isEverything ? onDamagedName : undefined)) {
      if (ref.name.startsWith(BUILD_CACHE_PREFIX)) continue;
      if (selection.isEverything || ids.has(ref.record.id)) add(ref.record, ref);
    }
  }
  return [...chosen.values()];
}
