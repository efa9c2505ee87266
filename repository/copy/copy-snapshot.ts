import { eitherSignal, errorCode, isKind, type RefName, type WorkOptions } from '../../core/index.js';
import { detailsOf, type SnapshotRecord } from '../../formats/index.js';
import { commitSnapshot } from '../commit/commit.js';
import type { PartSources } from '../commit/store-parts.js';
import { Lease } from '../handshake/lease.js';
import { readRef } from '../names/refs.js';
import { tagSnapshot } from '../names/tagging.js';
import { PageHashes } from '../pages/page-hashes.js';
import { findRecord } from '../records.js';
import type { Repository } from '../repository.js';
import { storedSource } from './stored-source.js';

const LEASE_WAIT_MS = 20_000;

export interface Route {
  source: Repository;
  target: Repository;
  /** Hot sets and working sets depend on the layout of their repository, so the cache layer has to make them anew. */
  carryHotSet?(original: SnapshotRecord, copy: SnapshotRecord): Promise<void>;
}

export interface CopyResult {
  /** False when the target held the snapshot already. */
  isNew: boolean;
  /** The bytes of new packs, maps and the record. */
  addedBytes: number;
}

/** Copies one snapshot, and points `names` at it in the target. */
export async function copySnapshot(
  route: Route,
  record: SnapshotRecord,
  names: readonly RefName[],
  work: WorkOptions,
): Promise<CopyResult> {
  await using _lease = new Lease(route.source, record, 'copy');
  // A prune in either repository may take what a cheaper way builds on. The last way builds on nothing.
  for (const way of [reuseEarlierCopy, copyOverRelative]) {
    try {
      const result = await way(route, record, names, work);
      if (result) return result;
    } catch (error) {
      // The damage may be the relative's alone.
      const isAvoidable = way === copyOverRelative && isKind(error, 'damaged');
      if (!isAvoidable && errorCode(error) !== 'snapshot-not-found') throw error;
    }
  }
  return commitCopy(route, record, names, {}, work);
}

async function reuseEarlierCopy(
  { target, carryHotSet }: Route,
  record: SnapshotRecord,
  names: readonly RefName[],
  { signal }: WorkOptions,
): Promise<CopyResult | undefined> {
  const copy = await findRecord(target, record.id, signal);
  if (!copy) return undefined;
  await using lease = new Lease(target, copy, 'copy');
  if (!(await isHeldSoon(target, lease, signal))) return undefined;
  await carryHotSet?.(record, copy);
  const elsewhere: RefName[] = [];
  for (const name of names) if ((await readRef(target, name, signal))?.record.id !== record.id) elsewhere.push(name);
  if (elsewhere.length > 0) await tagSnapshot(target, copy, elsewhere, signal);
  return { isNew: false, addedBytes: 0 };
}

/** The target's copy of the parent, or else what the name means there now, is likely to hold most of the pages. */
async function copyOverRelative(
  route: Route,
  record: SnapshotRecord,
  names: readonly RefName[],
  work: WorkOptions,
): Promise<CopyResult | undefined> {
  const { source, target } = route;
  const { signal } = work;
  const inTarget =
    (record.parent === null ? undefined : await findRecord(target, record.parent, signal)) ??
    (names[0] && (await readRef(target, names[0], signal))?.record);
  if (!inTarget) return undefined;
  const inSource = await findRecord(source, inTarget.id, signal);
  await using lease = inSource && new Lease(source, inSource, 'copy');
  const isSafe = lease !== undefined && (await isHeldSoon(source, lease, signal));
  return commitCopy(route, record, names, { inTarget, inSource: isSafe ? inSource : undefined }, work);
}

/** Where both repositories hold the relative, only what the snapshot changed is even looked at. */
export async function commitCopy(
  { source, target, carryHotSet }: Route,
  record: SnapshotRecord,
  names: readonly RefName[],
  relative: { inTarget?: SnapshotRecord; inSource?: SnapshotRecord },
  work: WorkOptions,
): Promise<CopyResult> {
  const hashes = new PageHashes(source, work.signal);
  const parts: PartSources = {};
  for (const [part, map] of Object.entries(record.parts)) {
    const base = relative.inSource?.parts[part];
    const isDiff = base !== undefined && base.size <= map.size && base.size === relative.inTarget?.parts[part]?.size;
    parts[part] = storedSource(source, hashes, map, isDiff ? base : undefined, work.signal);
  }
  const { addedBytes } = await commitSnapshot(
    target,
    {
      ...detailsOf(record),
      id: record.id,
      createdMs: record.createdMs,
      parentId: record.parent,
      parent: relative.inTarget,
      isCopy: true,
      parts,
      compression: 'small',
      names,
      beforePublish: async (copy) => carryHotSet?.(record, copy),
    },
    work,
  );
  return { isNew: true, addedBytes };
}

/** A lease keeps trying through an outage, and a copy must not wait for ever. */
async function isHeldSoon({ world }: Repository, lease: Lease, signal?: AbortSignal): Promise<boolean> {
  const answered = new AbortController();
  const waiting = world.sleep(LEASE_WAIT_MS, eitherSignal(answered.signal, signal));
  try {
    return await Promise.race([lease.isHeld, waiting.then(() => false)]);
  } finally {
    answered.abort();
  }
}
