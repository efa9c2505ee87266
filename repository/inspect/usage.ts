import { forEachConcurrent, formatReference, type WorkOptions } from '../../core/index.js';
import type { SegmentRef, SnapshotRecord } from '../../formats/index.js';
import { readRound } from '../handshake/round.js';
import { PREFIXES, parseObjectId, parseSnapshotKey, recordKey } from '../keys.js';
import { BUILD_CACHE_PREFIX, parseRefPattern } from '../names/pattern.js';
import { listRefs, type Ref } from '../names/refs.js';
import { Marks, segmentsOf } from '../prune/marks.js';
import { planPrune } from '../prune/plan.js';
import { isCachedStep } from '../prune/retention.js';
import { CONCURRENT_READS, markRoots } from '../prune/roots.js';
import { wasOvertaken } from '../prune/rounds.js';
import type { Repository } from '../repository.js';
import { logicalBytesOf } from './find-refs.js';
import { type Owner, PageOwners } from './page-owners.js';

const MAX_ATTEMPTS = 5;

export interface UsageOptions extends WorkOptions {
  /** Which rows to give, as `parseRefPattern` reads it. The totals are always the whole repository's. */
  pattern?: string;
  /** One row for all the tags of a name. */
  isByName?: boolean;
}

export interface NameUsage {
  name: string;
  /** Null in a row for several tags. */
  tag: string | null;
  logicalBytes: number;
  /** What only this row keeps stored, and prune could free once it is removed. */
  freedBytes: number;
}

export interface Usage {
  /** The repository's format version. Null while there is no repository. */
  format: number | null;
  /** How many have a name. */
  snapshots: number;
  /** The sizes of their parts. */
  logicalBytes: number;
  /** Every object in the repository. */
  storedBytes: number;
  /** The stored pages that two or more rows use. */
  sharedBytes: number;
  /** What prune would free now, with no grace period. */
  reclaimableBytes: number;
  /** The largest `freedBytes` first. */
  names: NameUsage[];
}

interface Row extends NameUsage {
  isWanted: boolean;
}

/** Who refers to each record and segment. Undefined stands for several rows. */
interface Ownership {
  rows: Row[];
  records: Map<string, Row | undefined>;
  segments: Map<string, { ref: SegmentRef; owner: Row | undefined }>;
  logicalBytes: number;
}

/** Reads refs, maps and pack tables, and no page. It writes nothing, so it starts again if prune gets ahead of it. */
export async function measureUsage(repository: Repository, options: UsageOptions = {}): Promise<Usage> {
  const { signal } = options;
  parseRefPattern(options.pattern ?? '*');
  if (!(await repository.exists(signal))) {
    return {
      format: null,
      snapshots: 0,
      logicalBytes: 0,
      storedBytes: 0,
      sharedBytes: 0,
      reclaimableBytes: 0,
      names: [],
    };
  }
  for (let attempt = 1; ; attempt++) {
    const round = await readRound(repository, signal);
    try {
      return await measure(repository, options);
    } catch (error) {
      if (attempt === MAX_ATTEMPTS || !(await wasOvertaken(repository, round, error, signal))) throw error;
    }
  }
}

async function measure(repository: Repository, options: UsageOptions): Promise<Usage> {
  const { signal, onProgress } = options;
  const { condemned, compactionBytes } = await planPrune(repository, { signal, onProgress, graceMs: 0 });
  const reclaimableBytes = condemned.deletions.reduce((sum, { size }) => sum + size, compactionBytes);
  onProgress?.({ phase: 'Comparing names', done: 0 });
  const { rows, records, segments, logicalBytes } = await findOwnership(repository, options);
  const held = new Marks(repository, signal);
  await markRoots(repository, held, { signal, isDropped: () => true, isCleared: () => true });
  await held.addBases();
  const sharedBytes = await (await findPageOwners(repository, segments, signal)).settle(repository, held, signal);

  const ownerOf = (key: string): Owner | undefined => {
    const name = parseSnapshotKey(key);
    if (name) return held.has(name) ? undefined : records.get(recordKey(name));
    const id = (key.startsWith(PREFIXES.maps) && parseObjectId(key)) || '';
    return held.segmentIds.has(id) ? undefined : segments.get(id)?.owner;
  };
  let storedBytes = 0;
  for await (const { key, size } of repository.backend.list('', { signal })) {
    storedBytes += size;
    const owner = ownerOf(key);
    if (owner) owner.freedBytes += size;
  }

  const names = rows
    .filter(({ isWanted }) => isWanted)
    .map(({ name, tag, logicalBytes, freedBytes }) => ({ name, tag, logicalBytes, freedBytes: Math.round(freedBytes) }))
    .sort((a, b) => b.freedBytes - a.freedBytes || (`${a.name} ${a.tag}` < `${b.name} ${b.tag}` ? -1 : 1));
  const format = (await repository.readConfig(signal))?.format ?? null;
  return { format, snapshots: records.size, logicalBytes, storedBytes, sharedBytes, reclaimableBytes, names };
}

async function findOwnership(repository: Repository, options: UsageOptions): Promise<Ownership> {
  const pattern = parseRefPattern(options.pattern ?? '*');
  const rows = new Map<string, Row>();
  const counted = new Set<string>();
  const ownership: Omit<Ownership, 'rows'> = { records: new Map(), segments: new Map(), logicalBytes: 0 };
  const { records, segments } = ownership;
  const own = (record: SnapshotRecord, row: Row | undefined): void => {
    for (const segment of segmentsOf(record)) {
      const known = segments.get(segment.id);
      segments.set(segment.id, { ref: segment, owner: !known || known.owner === row ? row : undefined });
    }
  };
  const add = (ref: Ref): Row => {
    const name = isCachedStep(ref) ? `${BUILD_CACHE_PREFIX}*` : ref.name;
    const tag = isCachedStep(ref) || options.isByName ? null : ref.tag;
    const rowKey = formatReference({ name, tag: tag ?? '' });
    const row = rows.get(rowKey) ?? { name, tag, logicalBytes: 0, freedBytes: 0, isWanted: false };
    rows.set(rowKey, row);
    row.isWanted ||= pattern.matches(ref);

    const key = recordKey(ref.record);
    if (counted.has(`${rowKey} ${key}`)) return row;
    if (tag === null) counted.add(`${rowKey} ${key}`);
    row.logicalBytes += logicalBytesOf(ref.record);
    if (!records.has(key)) ownership.logicalBytes += logicalBytesOf(ref.record);
    records.set(key, records.has(key) ? undefined : row);
    own(ref.record, row);
    return row;
  };

  // A cached step goes with the templates that were made from it, so it counts as theirs.
  const stepUsers = new Map<string, Row | undefined>();
  for await (const ref of listRefs(repository, {}, options.signal)) {
    if (isCachedStep(ref)) continue;
    const [row, { id, steps }] = [add(ref), ref.record];
    for (const step of steps ? [id, ...steps] : []) {
      stepUsers.set(step, !stepUsers.has(step) || stepUsers.get(step) === row ? row : undefined);
    }
  }
  for await (const ref of listRefs(repository, { namePrefix: BUILD_CACHE_PREFIX }, options.signal)) {
    if (stepUsers.has(ref.record.id)) own(ref.record, stepUsers.get(ref.record.id));
    else add(ref);
  }
  return { ...ownership, rows: [...rows.values()] };
}

async function findPageOwners(
  repository: Repository,
  segments: Ownership['segments'],
  signal?: AbortSignal,
): Promise<PageOwners> {
  const byOwner = new Map<Owner | undefined, SegmentRef[]>();
  for (const { ref, owner } of segments.values()) if (!byOwner.get(owner)?.push(ref)) byOwner.set(owner, [ref]);
  const owners = new PageOwners();
  await forEachConcurrent(byOwner, CONCURRENT_READS / 2, async ([owner, refs]) => {
    const marks = new Marks(repository, signal);
    await forEachConcurrent(refs, owner ? 4 : CONCURRENT_READS, (ref) => marks.addSegment(ref));
    // A base counts for every row whose deltas need it.
    await marks.addBases((pack) => repository.packs.table(pack));
    owners.add(owner, marks);
  });
  return owners;
}
