// A working set has the format of a hot set, and lies where one would for a record with a nonce of zeros.
import type { LayerPrefix, RecordName, SnapshotDetails, SnapshotRecord } from './record.js';

/** Each is one more request on a cold node. */
const MAX_SHARED_SETS = 3;
const NONCE = '0'.repeat(32);

export function workingSetName(id: string): RecordName {
  return { id, nonce: NONCE };
}

export function isWorkingSet({ nonce }: RecordName): boolean {
  return nonce === NONCE;
}

/** The prefixes that have a working set, the lowest first. They end in the largest layers, on which siblings agree. */
export function sharedLayersOf({ layers = [] }: Pick<SnapshotRecord, 'layers'>): LayerPrefix[] {
  const addedBytes = (at: number): number => (layers[at]?.dataBytes ?? 0) - (layers[at - 1]?.dataBytes ?? 0);
  const largest = [...layers.keys()].sort((a, b) => addedBytes(b) - addedBytes(a)).slice(0, MAX_SHARED_SETS);
  return layers.filter((_, at) => largest.includes(at));
}

export function hasGuestWrites({ origin, fromSandbox = false }: SnapshotDetails): boolean {
  return origin === 'sandbox' || fromSandbox;
}

/** Undefined for a sandbox's snapshot that does not say which template it comes from. */
export function templateIdOf(record: SnapshotRecord): string | undefined {
  return record.templateId ?? (hasGuestWrites(record) ? undefined : record.id);
}

/** With what leads it to the working sets of the snapshot that it is made from. */
export function withLineage(own: SnapshotDetails, parent: SnapshotRecord | undefined): SnapshotDetails {
  if (!parent) return own;
  const isSandbox = own.origin === 'sandbox';
  const fromSandbox = own.fromSandbox || (hasGuestWrites(parent) && !isSandbox) || undefined;
  const templateId = own.templateId ?? (isSandbox || fromSandbox ? templateIdOf(parent) : undefined);
  return { ...own, layers: own.layers ?? parent.layers, templateId, fromSandbox };
}

/** All that a snapshot uses: those of its layers, and last its template's. */
export function workingSetsOf(record: SnapshotRecord): RecordName[] {
  const templateId = templateIdOf(record);
  return [...sharedLayersOf(record).map(({ id }) => id), ...(templateId ? [templateId] : [])].map(workingSetName);
}
