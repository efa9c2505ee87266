import { blake3Hex, ignoreKinds, KiB } from '../../core/index.js';
import {
  countTouchedPages,
  decodeHotSetHead,
  type HotSetHead,
  hotSetHeadBytes,
  ifReadable,
  type RecordName,
  type Touch,
} from '../../formats/index.js';
import { hotSetKey, type Repository, retryingDamage } from '../../repository/index.js';
import type { Access, DiskCache } from '../disk/disk-cache.js';
import type { ItemName } from '../disk/items.js';

const USUAL_HEAD_BYTES = 96 * KiB;

export interface HotSetDescription {
  /** In first-touch order. `storeHotSet` makes a hot set from them in any repository. */
  touches: Touch[];
  pages: number;
  /** Of its own object, without its bases. */
  storedBytes: number;
  bases: RecordName[];
}

/** Undefined when the snapshot has no hot set. */
export async function describeHotSet(
  repository: Repository,
  name: RecordName,
  signal?: AbortSignal,
): Promise<HotSetDescription | undefined> {
  const fetched = await fetchHead(repository, name, signal);
  if (!fetched) return undefined;
  const { touches, bases } = fetched;
  return { touches, pages: countTouchedPages(touches), storedBytes: storedBytesOf(fetched), bases };
}

export function storedBytesOf({ entries, bytes }: HotSetHead & { bytes: Buffer }): number {
  return entries.reduce((sum, { length }) => sum + length, bytes.length);
}

/** From the store, without the entries' bytes. */
export function fetchHead(
  { backend }: Repository,
  name: RecordName,
  signal?: AbortSignal,
): Promise<(HotSetHead & { bytes: Buffer }) | undefined> {
  const key = hotSetKey(name);
  return retryingDamage(backend, key, async () => {
    const start = await backend.get(key, { range: { offset: 0, length: USUAL_HEAD_BYTES }, signal });
    if (!start) return undefined;
    const headBytes = hotSetHeadBytes(start);
    const range = { offset: 0, length: headBytes };
    const bytes = headBytes <= start.length ? start : await backend.get(key, { range, signal });
    return bytes && { ...decodeHotSetHead(bytes), bytes: bytes.subarray(0, headBytes) };
  });
}

/** As `fetchHead`, with a damaged one taken for none. */
export function fetchSoundHead(...args: Parameters<typeof fetchHead>): ReturnType<typeof fetchHead> {
  return fetchHead(...args).catch(ignoreKinds('damaged'));
}

/** The head as it was when this node last saw it. */
export function keptHead(disk: DiskCache, name: RecordName, access: Access = 'reuse'): HotSetHead | undefined {
  const bytes = disk.get(itemName(name), access);
  return bytes && ifReadable(() => decodeHotSetHead(bytes));
}

export function keepHead(disk: DiskCache, name: RecordName, bytes: Buffer): void {
  if (!disk.get(itemName(name))?.equals(bytes)) disk.put([{ ...itemName(name), bytes }], 'hot');
}

/** A hot set can be replaced, so it is known by its record and not by its content. */
export function hotSetDigest({ id, nonce }: RecordName): string {
  return blake3Hex(Buffer.from(id + nonce));
}

function itemName(name: RecordName): ItemName {
  return { kind: 'hot-set', digest: hotSetDigest(name) };
}
