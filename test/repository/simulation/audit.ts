// Looks straight at the store, between two steps of a run.
import {
  CELL,
  decodeDocument,
  decodePackTable,
  decodeSegment,
  framePieces,
  hasSlots,
  RECORD,
  REF,
  type RecordName,
  SANDBOX,
} from '../../../formats/index.js';
import { packKey, parseSnapshotKey, recordKey, segmentKey } from '../../../repository/keys.js';
import type { Request } from './process.js';
import type { Store } from './store.js';

const decoded = new WeakMap<Buffer, unknown>();

function decodeOnce<T>(bytes: Buffer, decode: () => T): T {
  if (!decoded.has(bytes)) decoded.set(bytes, decode());
  return decoded.get(bytes) as T;
}

/** What a snapshot lacks, or undefined when it is whole. */
export function findLoss({ objects }: Store, name: RecordName) {
  const recordBytes = objects.get(recordKey(name))?.bytes;
  if (!recordBytes) return 'its record';
  for (const { id, digest } of decodeOnce(recordBytes, () => decodeDocument(RECORD, recordBytes)).parts.disk.segments) {
    const segmentBytes = objects.get(segmentKey(id))?.bytes;
    if (!segmentBytes) return 'a segment';
    for (const { pack, frame, mask } of decodeOnce(segmentBytes, () => [
      ...framePieces(decodeSegment(segmentBytes, digest).runs),
    ])) {
      const packBytes = objects.get(packKey(pack.id))?.bytes;
      if (!packBytes) return 'a pack';
      if (!hasSlots(decodeOnce(packBytes, () => decodePackTable(packBytes, pack)).frames[frame].presentMask, mask))
        return 'a page';
    }
  }
  return undefined;
}

/** The snapshots that a ref or a sandbox record points at. */
export function targetsOf({ objects }: Store, key: string): RecordName[] {
  const bytes = objects.get(key)?.bytes;
  if (!bytes) return [];
  return decodeOnce(bytes, () => {
    const { value } = decodeDocument(CELL, bytes);
    if (!value) return [];
    return key.startsWith('refs/')
      ? [decodeDocument(RECORD, decodeDocument(REF, value).record)]
      : decodeDocument(SANDBOX, value).pins;
  });
}

/** Every ref and sandbox, and every snapshot that can be found by its id, must be whole at every moment. */
export function findBrokenPromise(store: Store) {
  for (const key of store.objects.keys()) {
    const sealed = key.endsWith('.committed') ? parseSnapshotKey(key) : undefined;
    const isCell = key.startsWith('refs/') || key.startsWith('sandboxes/');
    const names = isCell ? targetsOf(store, key) : sealed && store.objects.has(recordKey(sealed)) ? [sealed] : [];
    for (const name of names) {
      const loss = findLoss(store, name);
      if (loss) return `${key} has lost ${loss}`;
    }
  }
  return undefined;
}

export function mayBreakPromise({ verb, key }: Request, result: unknown) {
  if (verb === 'put') return key.endsWith('.committed');
  if (verb === 'delete') return result && /^(packs|maps|snapshots)/.test(key);
  return result && (verb === 'completeStaged' || (verb === 'replaceCell' && key !== 'round.cell'));
}
