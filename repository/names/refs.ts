import {
  formatReference,
  isKind,
  mapConcurrent,
  notFound,
  type Reference,
  type RefName,
  type SnapyardError,
} from '../../core/index.js';
import { decodeDocument, RECORD, REF, type SnapshotRecord } from '../../formats/index.js';
import { readCell, tombstoneBytes } from '../cells.js';
import { namePrefix, parseRefKey, refKey, tagsPrefix } from '../keys.js';
import { findRecord, snapshotGone } from '../records.js';
import type { Repository } from '../repository.js';

const LIST_BATCH = 256;
const CONCURRENT_READS = 32;

export interface Ref extends RefName {
  record: SnapshotRecord;
  taggedMs: number;
  pinned: boolean;
}

export function decodeRef(name: RefName, value: Buffer): Ref {
  const { record, taggedMs, pinned } = decodeDocument(REF, value);
  return { name: name.name, tag: name.tag, record: decodeDocument(RECORD, record), taggedMs, pinned };
}

export async function readRef(repository: Repository, name: RefName, signal?: AbortSignal): Promise<Ref | undefined> {
  const { value } = await readCell(repository, refKey(name), signal);
  return value ? decodeRef(name, value) : undefined;
}

/** Also true of a name that was removed. */
export async function hasBeenUsed({ backend }: Repository, name: RefName, signal?: AbortSignal): Promise<boolean> {
  return (await backend.getCell(refKey(name), { signal })) !== undefined;
}

export function nameNotFound({ backend }: Repository, name: RefName): SnapyardError {
  const message = `There is no ${formatReference(name)} in ${backend.location}.`;
  return notFound('name-not-found', message, 'Run snapyard ls to see the names.');
}

/** A name costs one request. The repository's format is checked beside it. */
export async function resolveSnapshot(
  repository: Repository,
  reference: Reference,
  signal?: AbortSignal,
): Promise<SnapshotRecord> {
  const [format, found] = await Promise.allSettled([
    repository.exists(signal),
    'id' in reference
      ? findRecord(repository, reference.id, signal)
      : readRef(repository, reference, signal).then((ref) => ref?.record),
  ]);
  if (format.status === 'rejected') throw format.reason;
  if (found.status === 'rejected') throw found.reason;
  if (found.value) return found.value;
  throw 'id' in reference ? snapshotGone(reference.id) : nameNotFound(repository, reference);
}

export interface RefFilter {
  /** Exactly this name. */
  name?: string;
  /** Names that start with this. */
  namePrefix?: string;
}

/** The names that stand, in no set order, without reading any of them. */
export async function* listRefNames(
  repository: Repository,
  filter: RefFilter = {},
  signal?: AbortSignal,
): AsyncGenerator<RefName> {
  if (!(await repository.exists(signal))) return;
  const prefix = filter.name === undefined ? namePrefix(filter.namePrefix ?? '') : tagsPrefix(filter.name);
  for await (const { key, size } of repository.backend.list(prefix, { signal })) {
    const name = parseRefKey(key);
    if (name?.name.startsWith(filter.namePrefix ?? '') && size !== tombstoneBytes(key)) yield name;
  }
}

/** The refs, in no set order and in bounded memory. */
export async function* listRefs(
  repository: Repository,
  filter: RefFilter = {},
  signal?: AbortSignal,
  /** Lets the listing go on past a ref that cannot be read. */
  onDamage?: (name: RefName, error: SnapyardError) => void,
): AsyncGenerator<Ref> {
  const read = (name: RefName): Promise<Ref | undefined> =>
    readRef(repository, name, signal).catch((error: unknown) => {
      if (!onDamage || !isKind(error, 'damaged')) throw error;
      return void onDamage(name, error);
    });
  const batch: RefName[] = [];
  const readBatch = async (): Promise<Ref[]> => {
    const refs = await mapConcurrent(batch.splice(0), CONCURRENT_READS, read);
    return refs.filter((ref) => ref !== undefined);
  };
  for await (const name of listRefNames(repository, filter, signal)) {
    if (batch.push(name) === LIST_BATCH) yield* await readBatch();
  }
  yield* await readBatch();
}
