// How one item is named in the index, and tied to its bytes in an extent.
import { crc32 } from 'node:zlib';
import { MiB } from '../../core/index.js';
import type { Extents } from './extents.js';
import type { HashIndex, IndexKey, Slot } from './hash-index.js';
import type { LaneName } from './lane.js';

export const MAX_ITEM_BYTES = 32 * MiB;

/** Each kind has keys of its own, so foreign data can never be taken for a frame. The numbers are stored. */
export const ITEM_KINDS = { frame: 1, segment: 2, table: 3, 'hot-set': 4, snapshot: 5, foreign: 6, delta: 7 } as const;
export type ItemKind = keyof typeof ITEM_KINDS;

export interface ItemName {
  kind: ItemKind;
  digest: string;
  /** For a frame, the pages that it holds or must hold. */
  mask?: number;
}

export interface Item extends ItemName {
  bytes: Buffer;
  /** The CRC-32 of `bytes`, if that is known already. */
  checksum?: number;
}

export interface Files {
  index: HashIndex;
  extents: Extents;
}

export function keyOf({ kind, digest }: ItemName): IndexKey {
  const word = (at: number): number => Number.parseInt(digest.slice(at, at + 8), 16);
  return [word(0), word(8), word(16), ITEM_KINDS[kind]];
}

/** Ties the bytes to the slot, so that a torn slot cannot give one key's bytes for another. */
function checkOf(key: IndexKey, mask: number, checksum: number): number {
  return (checksum ^ key[0] ^ key[1] ^ key[2] ^ (key[3] << 16) ^ mask) >>> 0;
}

export function readItem({ index, extents }: Files, slot: Slot): Buffer | undefined {
  const bytes = slot.length > MAX_ITEM_BYTES ? undefined : extents.read(slot, slot.length);
  if (bytes && checkOf(slot.key, slot.mask, crc32(bytes)) === slot.check) return bytes;
  index.remove(slot);
  return undefined;
}

export function appendItems({ index, extents }: Files, items: readonly Item[], length: number, lane: LaneName): void {
  const buffers = items.map(({ bytes }) => bytes);
  let { extent, offset } = extents.append(lane, buffers, length);
  const isEvicted = (candidate: number): boolean => extents.isKnownToBeEvicted(candidate);
  for (const item of items) {
    const { bytes, mask = 0, checksum = crc32(bytes) } = item;
    const key = keyOf(item);
    index.insert(key, { extent, offset, length: bytes.length, mask, check: checkOf(key, mask, checksum) }, isEvicted);
    offset += bytes.length;
  }
}
