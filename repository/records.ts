import { collect, notFound, type SnapyardError } from '../core/index.js';
import { decodeDocument, malformed, RECORD, type RecordName, type SnapshotRecord } from '../formats/index.js';
import { committedKey, parseSnapshotKey, recordKey, snapshotPrefix } from './keys.js';
import type { Repository } from './repository.js';
import { getVerified } from './verified-read.js';

export interface StoredRecord {
  record: SnapshotRecord;
  /** Exactly as stored, with any fields that a later release has added. */
  bytes: Buffer;
}

export function snapshotGone(id: string): SnapyardError {
  return notFound('snapshot-not-found', `There is no snapshot ${id}.`, 'It may have been pruned. Run snapyard ls.');
}

export function getRecord(
  { backend }: Repository,
  name: RecordName,
  signal?: AbortSignal,
): Promise<StoredRecord | undefined> {
  const decode = (bytes: Buffer): StoredRecord => {
    const record = decodeDocument(RECORD, bytes);
    if (recordKey(record) !== recordKey(name)) throw malformed('record', `is that of ${record.id}`);
    return { record, bytes };
  };
  return getVerified(backend, recordKey(name), decode, { signal });
}

export async function loadRecord(
  repository: Repository,
  name: RecordName,
  signal?: AbortSignal,
): Promise<SnapshotRecord> {
  const stored = await getRecord(repository, name, signal);
  if (!stored) throw snapshotGone(name.id);
  return stored.record;
}

/** The newest record of an id whose commit won. A record without its committed mark may lack its pages. */
export async function findRecord(
  repository: Repository,
  id: string,
  signal?: AbortSignal,
): Promise<SnapshotRecord | undefined> {
  const objects = await collect(repository.backend.list(snapshotPrefix(id), { signal }));
  for (const { key } of objects.sort((a, b) => b.modifiedMs - a.modifiedMs)) {
    const name = parseSnapshotKey(key);
    const stored = name && key === committedKey(name) ? await getRecord(repository, name, signal) : undefined;
    if (stored) return stored.record;
  }
  return undefined;
}

export function logicalBytesOf({ parts }: SnapshotRecord): number {
  return Object.values(parts).reduce((sum, { size }) => sum + size, 0);
}
