import { collect, isoTime } from '../../core/index.js';
import { detailsOf, type Holder, type SnapshotDetails, type SnapshotRecord } from '../../formats/index.js';
import { listLeases } from '../handshake/lease.js';
import { hotSetKey } from '../keys.js';
import { findRecord } from '../records.js';
import type { Repository } from '../repository.js';

export const DEFAULT_MAX_ANCESTORS = 10;

export interface Ancestor {
  id: string;
  /** Null when this repository does not hold it, which ends the line. */
  createdAt: string | null;
}

export interface SnapshotDescription extends SnapshotDetails {
  id: string;
  parent: string | null;
  createdAt: string;
  parts: Record<string, { size: number }>;
  /** The parent first. */
  ancestors: Ancestor[];
  hasMoreAncestors: boolean;
  hotSet: { storedBytes: number; recordedAt: string } | null;
  leases: Array<Holder & { renewedAt: string }>;
}

export async function describeSnapshot(
  repository: Repository,
  record: SnapshotRecord,
  { maxAncestors = DEFAULT_MAX_ANCESTORS, signal }: { maxAncestors?: number; signal?: AbortSignal } = {},
): Promise<SnapshotDescription> {
  const [ancestry, [hotSet], leases] = await Promise.all([
    traceAncestry(repository, record, maxAncestors, signal),
    collect(repository.backend.list(hotSetKey(record), { signal })),
    listLeases(repository, record, signal),
  ]);
  return {
    id: record.id,
    parent: record.parent,
    createdAt: isoTime(record.createdMs),
    ...detailsOf(record),
    parts: Object.fromEntries(Object.entries(record.parts).map(([part, { size }]) => [part, { size }])),
    ...ancestry,
    hotSet: hotSet ? { storedBytes: hotSet.size, recordedAt: isoTime(hotSet.modifiedMs) } : null,
    leases: leases.map(({ renewedMs, ...holder }) => ({ ...holder, renewedAt: isoTime(renewedMs) })),
  };
}

async function traceAncestry(
  repository: Repository,
  record: SnapshotRecord,
  maxAncestors: number,
  signal?: AbortSignal,
): Promise<Pick<SnapshotDescription, 'ancestors' | 'hasMoreAncestors'>> {
  const ancestors: Ancestor[] = [];
  let id = record.parent;
  while (id !== null && ancestors.length < maxAncestors) {
    const ancestor = await findRecord(repository, id, signal);
    ancestors.push({ id, createdAt: ancestor ? isoTime(ancestor.createdMs) : null });
    id = ancestor?.parent ?? null;
  }
  return { ancestors, hasMoreAncestors: id !== null };
}
