// Looks straight at the store, between two steps of a run.
import {
  type BaseRef,
  CELL,
  decodeDocument,
  decodePackTable,
  decodeSegment,
  decodeWithBases,
  framePages,
  framePieces,
  hasSlots,
  type PartMap,
  RECORD,
  REF,
  type RecordName,
  SANDBOX,
} from '../../formats/index.js';
import { packKey, parseSnapshotKey, recordKey, segmentKey } from '../../repository/keys.js';
import { type Disk, kindOf } from './pages.js';
import type { Request } from './process.js';
import type { Store } from './store.js';

const CELLS = /^(refs|sandboxes)\//;
/** Of one run. */
export const derived = new Map<object, unknown>();

function once<T>(source: object, derive: () => T): T {
  return (derived.get(source) ?? derived.set(source, derive()).get(source)) as T;
}

export function storedRecord({ objects }: Store, name: RecordName) {
  const bytes = objects.get(once(name, () => recordKey(name)))?.bytes;
  return bytes && decodeDocument(RECORD, bytes);
}

function findFrame(objects: Store['objects'], { pack, index, mask }: BaseRef) {
  const packBytes = objects.get(once(pack, () => packKey(pack.id)))?.bytes;
  const entry = packBytes && once(packBytes, () => decodePackTable(packBytes, pack)).frames[index];
  if (!entry || !hasSlots(entry.presentMask, mask)) return undefined;
  return { entry, mask, digest: entry.digest, stored: packBytes.subarray(entry.offset, entry.offset + entry.length) };
}

/** What a part lacks, or undefined when it is whole. It fills in `pages`, if given, with all but the zeros. */
export function walkPart({ objects }: Store, { segments }: PartMap, pages?: Disk) {
  for (const segment of segments) {
    const { id, digest } = segment;
    const segmentBytes = objects.get(once(segment, () => segmentKey(id)))?.bytes;
    if (!segmentBytes) return 'a segment';
    const pieces = once(segmentBytes, () => [...framePieces(decodeSegment(segmentBytes, digest).runs)]);
    for (const { pack, frame, mask, page, slot, count } of pieces) {
      const found = findFrame(objects, { pack, index: frame, mask });
      if (!found) return 'a page';
      const storedBases = found.entry.bases?.map((base) => findFrame(objects, base));
      if (storedBases?.includes(undefined)) return 'a base';
      if (!pages) continue;
      const content = once(found.entry, () => decodeWithBases({ ...found, storedBases }));
      for (let at = 0; at < count; at++) pages[page + at] = kindOf(framePages(content, slot + at));
    }
  }
  return undefined;
}

/** What a snapshot lacks, or undefined when it is whole. */
export function findLoss(store: Store, name: RecordName) {
  const record = storedRecord(store, name);
  if (!record) return 'its record';
  for (const part in record.parts) {
    const loss = walkPart(store, record.parts[part]);
    if (loss) return loss;
  }
  return undefined;
}

/** The snapshots that a ref or a sandbox record points at. */
export function targetsOf({ objects }: Store, key: string): RecordName[] {
  const bytes = objects.get(key)?.bytes;
  if (!bytes) return [];
  return once(bytes, () => {
    const { value } = decodeDocument(CELL, bytes);
    if (!value) return [];
    return key.startsWith('refs/')
      ? [decodeDocument(RECORD, decodeDocument(REF, value).record)]
      : decodeDocument(SANDBOX, value).pins;
  });
}

function findLossUnder(store: Store, key: string) {
  const committed = key.endsWith('.committed') ? once(store.objects.get(key)!, () => parseSnapshotKey(key)) : undefined;
  const names = CELLS.test(key)
    ? targetsOf(store, key)
    : committed && storedRecord(store, committed)
      ? [committed]
      : [];
  for (const name of names) {
    const loss = findLoss(store, name);
    if (loss) return `${key} has lost ${loss}.`;
  }
  return undefined;
}

/** Every ref and sandbox, and every snapshot that can be found by its id, must be whole after each request. */
export function findBrokenPromise(store: Store, { verb, key }: Request, result: unknown) {
  if (verb === 'put' || (verb === 'replaceCell' && result)) return findLossUnder(store, key);
  const mayTakeData = verb === 'completeStaged' || (verb === 'delete' && /^(packs|maps)|record$/.test(key));
  if (!mayTakeData || !result) return undefined;
  for (const other of store.objects.keys()) {
    const loss = findLossUnder(store, other);
    if (loss) return loss;
  }
  return undefined;
}
