import { collect, forEachConcurrent } from '../../core/index.js';
import { OUTCOME, type RecordName } from '../../formats/index.js';
import type { ListedObject } from '../backends/backend.js';
import {
  committedKey,
  PERMIT_PREFIX,
  PREFIXES,
  parseLeaseKey,
  parseRefKey,
  parseSandboxKey,
  parseSnapshotKey,
  recordKey,
} from '../keys.js';
import { type Ref, readRef } from '../names/refs.js';
import { getRecord } from '../records.js';
import type { Repository } from '../repository.js';
import { readSandboxRecord } from '../sandbox-records.js';
import { exists, getDocument, missingObject } from '../verified-read.js';
import type { Marks } from './marks.js';

export const CONCURRENT_READS = 32;

export interface RootOptions {
  /** Refs to pass over, because a policy is about to drop them. */
  isDropped?(ref: Ref): boolean;
  /** Permits to pass over, because they are cleared before a plan is carried out. */
  isCleared?(permit: ListedObject): boolean;
  signal?: AbortSignal;
}

/**
 * Marks from commits that have won, leases, refs and sandbox records, in that order: a root moves from
 * an outcome to one of the others, so reading outcomes first cannot miss it. What cannot be read throws.
 */
export async function markRoots(
  repository: Repository,
  marks: Marks,
  { isDropped, isCleared, signal }: RootOptions = {},
): Promise<void> {
  const { backend, timing } = repository;
  const forEachUnder = (prefix: string, work: (object: ListedObject) => Promise<void>): Promise<void> =>
    forEachConcurrent(backend.list(prefix, { signal }), CONCURRENT_READS, work);

  await forEachUnder(PREFIXES.outcomes, async (object) => {
    const { key } = object;
    if (key.startsWith(PERMIT_PREFIX) && isCleared?.(object)) return;
    const outcome = await getDocument(backend, key, OUTCOME, signal);
    for (const name of outcome?.kind === 'commit' ? outcome.records : [])
      await markIfStored(repository, marks, name, signal);
  });

  // The time comes first, so that a stall here cannot make a renewed lease look expired.
  const oldestLeaseMs = (await backend.nowMs({ signal })) - timing.leaseExpiryMs;
  await forEachConcurrent(backend.list(PREFIXES.leases, { signal }), CONCURRENT_READS, async ({ key, modifiedMs }) => {
    const name = parseLeaseKey(key);
    if (name && modifiedMs >= oldestLeaseMs) await markIfStored(repository, marks, name, signal);
  });

  await forEachUnder(PREFIXES.refs, async ({ key }) => {
    const name = parseRefKey(key);
    const ref = name && (await readRef(repository, name, signal));
    if (ref && !isDropped?.(ref)) await marks.add(ref.record);
  });

  await forEachUnder(PREFIXES.sandboxes, async ({ key }) => {
    const id = parseSandboxKey(key);
    const sandbox = id === undefined ? undefined : await readSandboxRecord(repository, id, signal);
    for (const pin of sandbox?.pins ?? []) {
      if (!(await markIfStored(repository, marks, pin, signal))) throw missingObject(backend, recordKey(pin));
    }
  });
}

/** Marks from every stored record whose key is not in `condemnedKeys`. */
export async function markUncondemned(
  repository: Repository,
  marks: Marks,
  condemnedKeys: ReadonlySet<string>,
  signal?: AbortSignal,
): Promise<void> {
  const keys = await collect(repository.backend.list(PREFIXES.snapshots, { signal }));
  await forEachConcurrent(keys, CONCURRENT_READS, async ({ key }) => {
    const name = parseSnapshotKey(key);
    if (name?.kind === 'record' && !condemnedKeys.has(key)) await markIfStored(repository, marks, name, signal);
  });
}

export async function markIfStored(
  repository: Repository,
  marks: Marks,
  name: RecordName,
  signal?: AbortSignal,
): Promise<boolean> {
  if (marks.has(name)) return true;
  const isCommitted = await exists(repository.backend, committedKey(name), signal);
  const stored = await getRecord(repository, name, signal);
  if (stored) await marks.add(stored.record, !isCommitted);
  return stored !== undefined;
}
