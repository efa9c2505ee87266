import {
  collect,
  DIGEST_BYTES,
  forEachConcurrent,
  formatReference,
  ignoreKinds,
  KiB,
  type WorkOptions,
} from '../../core/index.js';
import {
  type Compaction,
  type CondemnedList,
  countBits,
  FRAME_PAGES,
  isWorkingSet,
  type PackTable,
  workingSetsOf,
} from '../../formats/index.js';
import type { ListedObject } from '../backends/backend.js';
import { hotSetKey, PREFIXES, parseObjectId, parseSnapshotKey } from '../keys.js';
import type { Repository } from '../repository.js';
import { findHotSetBases } from './hot-set-bases.js';
import { countPages, type LivePack, Marks } from './marks.js';
import { chooseDroppedRefs, type DroppedRef, isSameRef, type RetentionPolicy } from './retention.js';
import { CONCURRENT_READS, markIfStored, markRoots } from './roots.js';

/** A pack is rewritten when that saves this share of it, which bounds the waste that prune leaves. */
const LEAST_COMPACTION_SHARE = 0.1;
const LEAST_COMPACTION_BYTES = 4 * KiB;
export const DEFAULT_GRACE_MS = 3_600_000;

export interface PlanOptions extends RetentionPolicy, WorkOptions {
  /** The least age of what may be taken. Safety does not rest on it. */
  graceMs?: number;
}

export interface PrunePlan {
  droppedRefs: DroppedRef[];
  condemned: CondemnedList;
  /** What the compactions should save. It is exact for whole frames, and pro rata for the rest. */
  compactionBytes: number;
  /** Snapshots with no root that are too young to take. */
  youngSnapshots: number;
  marks: Marks;
}

export function olderThan(graceMs: number, nowMs: number): (object: ListedObject) => boolean {
  return ({ modifiedMs }) => graceMs === 0 || modifiedMs <= nowMs - graceMs;
}

/** Works out what prune would do, and changes nothing. */
export async function planPrune(repository: Repository, options: PlanOptions = {}): Promise<PrunePlan> {
  const { backend } = repository;
  const { graceMs = DEFAULT_GRACE_MS, signal, onProgress } = options;
  const nowMs = await backend.nowMs({ signal });
  const isOld = olderThan(graceMs, nowMs);
  const droppedRefs = await chooseDroppedRefs(repository, options, { nowMs, graceMs }, signal);
  const droppedByName = new Map(droppedRefs.map((ref) => [formatReference(ref), ref]));

  onProgress?.({ phase: 'Listing', done: 0 });
  const objects: ListedObject[] = [];
  for (const prefix of [PREFIXES.packs, PREFIXES.maps, PREFIXES.snapshots]) {
    for (const object of await collect(backend.list(prefix, { signal }))) objects.push(object);
  }

  onProgress?.({ phase: 'Marking', done: 0 });
  const unusedSets = new Set(objects.map(({ key }) => key).filter(isWorkingSetKey));
  const marks = new Marks(repository, signal, (record) => {
    for (const name of workingSetsOf(record)) unusedSets.delete(hotSetKey(name));
  });
  await markRoots(repository, marks, {
    signal,
    isCleared: isOld,
    isDropped: (ref) => isSameRef(droppedByName.get(formatReference(ref)), ref),
  });
  const rootedCount = marks.recordKeys.size;
  await forEachConcurrent(objects, CONCURRENT_READS, async (object) => {
    const name = isOld(object) ? undefined : parseSnapshotKey(object.key);
    if (name?.kind === 'record') await markIfStored(repository, marks, name, signal);
  });
  await marks.addBases();

  const old = objects.filter(isOld);
  const dead = old.filter(({ key }) => (isWorkingSetKey(key) ? unusedSets.has(key) : isDead(key, marks)));
  const bases = await findHotSetBases(repository, objects, dead, signal);
  const deletions = dead.filter(({ key }) => !bases.has(key)).map(({ key, size }) => ({ key, size }));
  const { compactions, compactionBytes } = await chooseCompactions(repository, old, marks, signal);
  const youngSnapshots = marks.recordKeys.size - rootedCount;
  return { droppedRefs, condemned: { deletions, compactions }, compactionBytes, youngSnapshots, marks };
}

function isWorkingSetKey(key: string): boolean {
  const name = key.endsWith('.hot') ? parseSnapshotKey(key) : undefined;
  return name !== undefined && isWorkingSet(name);
}

/** A file that snapyard did not put there is never dead. */
export function isDead(key: string, marks: Marks): boolean {
  const name = parseSnapshotKey(key);
  if (name) return !marks.has(name);
  const id = parseObjectId(key);
  return id !== undefined && !(key.startsWith(PREFIXES.packs) ? marks.packs : marks.segmentIds).has(id);
}

export function compactionOf({ ref, masks }: LivePack): Compaction {
  const keep = Buffer.alloc(masks.length * 2);
  for (const [frame, mask] of masks.entries()) keep.writeUInt16LE(mask, frame * 2);
  return { pack: ref, keep };
}

async function chooseCompactions(
  repository: Repository,
  objects: readonly ListedObject[],
  marks: Marks,
  signal?: AbortSignal,
): Promise<{ compactions: Compaction[]; compactionBytes: number }> {
  const compactions: Compaction[] = [];
  let compactionBytes = 0;
  await forEachConcurrent(objects, CONCURRENT_READS, async ({ key, size }) => {
    const pack = key.startsWith(PREFIXES.packs) ? marks.packs.get(parseObjectId(key) ?? '') : undefined;
    if (!pack || size <= LEAST_COMPACTION_BYTES) return;
    if (countPages(pack.masks) > (1 - LEAST_COMPACTION_SHARE / 2) * pack.masks.length * FRAME_PAGES) return;
    // A damaged pack is left as it is, for check to report.
    const table = await repository.packs.freshTable(pack.ref, signal).catch(ignoreKinds('damaged'));
    const savedBytes = table ? deadBytes(table, pack.masks) : 0;
    if (savedBytes < Math.max(LEAST_COMPACTION_BYTES, size * LEAST_COMPACTION_SHARE)) return;
    compactions.push(compactionOf(pack));
    compactionBytes += savedBytes;
  });
  return { compactions, compactionBytes };
}

/** The stored bytes of the pages that are present and not in `masks`. */
function deadBytes({ frames }: PackTable, masks: Uint16Array): number {
  let bytes = 0;
  for (const [index, { length, presentMask }] of frames.entries()) {
    const [held, dead] = [countBits(presentMask), countBits(presentMask & ~(masks[index] ?? 0))];
    if (dead === 0) continue;
    // A dead page's hash moves from the list into its frame, unless the whole frame goes.
    const payloadBytes = length - Math.min(length, (FRAME_PAGES - held) * DIGEST_BYTES);
    bytes += dead === held ? length + held * DIGEST_BYTES : (payloadBytes * dead) / held;
  }
  return Math.round(bytes);
}
