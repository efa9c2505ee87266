import { newNonce, newSnapshotId, type RefName, sideBySide, type WorkOptions } from '../../core/index.js';
import {
  detailsOf,
  encodeDocument,
  RECORD,
  type SnapshotDetails,
  type SnapshotRecord,
  withLineage,
} from '../../formats/index.js';
import { withHandshake } from '../handshake/writer.js';
import { committedKey, recordKey, refKey } from '../keys.js';
import { publishNames } from '../names/tagging.js';
import type { Repository } from '../repository.js';
import { type Content, checkParts, storeParts } from './store-parts.js';

export interface CommitRequest extends Content, SnapshotDetails {
  /** For a snapshot that has its identity already: a capture, or a copy. */
  id?: string;
  createdMs?: number;
  /** Its parent is only a likeness, of which it inherits no detail. */
  isCopy?: boolean;
  /** The parent to record, when it is not `parent`. */
  parentId?: string | null;

  /** Names to point at the snapshot. With no name, sandbox or lease, the next prune may take it. */
  names?: readonly RefName[];
  /** Runs once all of it is stored, beside the steps by which the commit wins. It may yet lose, and be made again. */
  onStored?(record: SnapshotRecord): Promise<void>;
  /** Runs when the snapshot is stored, readable and safe from prune, and before anything points at it. */
  beforePublish?(record: SnapshotRecord): Promise<void>;
}

export interface Committed {
  record: SnapshotRecord;
  /** The bytes of new packs, maps and the record. */
  addedBytes: number;
  /** Which share of the new frames are deltas. */
  deltaShare: number;
}

/** Stores a snapshot, and only then points names at it. A crash at any moment leaves the old state or the new. */
export async function commitSnapshot(
  repository: Repository,
  request: CommitRequest,
  work: WorkOptions = {},
): Promise<Committed> {
  const { backend, world } = repository;
  const { parent, names = [] } = request;
  const { signal } = work;
  checkParts(request);
  const parents = [...new Set([...(parent ? [parent] : []), ...Object.values(request.partParents ?? {})])];
  const id = request.id ?? newSnapshotId(world);

  return withHandshake(repository, parents, signal, async (handshake) => {
    const { marker } = handshake;
    const stored = await storeParts(repository, handshake, request, work);
    const record: SnapshotRecord = {
      id,
      nonce: newNonce(world),
      parent: request.parentId === undefined ? (parent?.id ?? null) : request.parentId,
      createdMs: request.createdMs ?? Math.floor(world.nowMs()),
      ...withLineage(detailsOf(request), request.isCopy ? undefined : parent),
      parts: stored.parts,
    };
    const bytes = encodeDocument(RECORD, record);
    await backend.put(recordKey(record), bytes, { signal });
    const win = async (): Promise<void> => {
      await marker.win([record], names.map(refKey));
      await Promise.all([backend.put(committedKey(record), Buffer.alloc(0), { signal }), stored.index()]);
    };
    await sideBySide(win(), request.onStored?.(record));

    await request.beforePublish?.(record);
    await publishNames(repository, marker, names, bytes);
    return { record, addedBytes: stored.storedBytes + bytes.length, deltaShare: stored.deltaShare };
  });
}
