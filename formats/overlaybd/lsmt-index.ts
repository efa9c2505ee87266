import type { ByteRange } from '../../core/index.js';
import { damagedLayer } from './errors.js';
import { LSMT_RECORD_BYTES } from './lsmt-record.js';

export const SECTOR_BYTES = 512;
export const ENTRY_BYTES = 16;
export const MAX_EXTENT_BYTES = (2 ** 14 - 1) * SECTOR_BYTES;
/** overlaybd refuses a layer with more, padding included. */
export const MAX_LAYER_ENTRIES = 1_000_000;

const PADDING_SECTOR = 2 ** 50 - 1;
const PADDED_TO_ENTRIES = 256;
const ZEROED_BIT = 1 << 23;

/** A range of the disk, and where its bytes start in the LSMT file. A zeroed extent has none, and hides lower layers. */
export interface Extent extends ByteRange {
  position: number;
  isZeroed: boolean;
}

/** Each entry is two 64-bit words: sector (50 bits) and count (14); stored sector (55), zeroed (1) and a tag (8). */
export function decodeIndex(index: Buffer, indexOffset: number): Extent[] {
  const extents: Extent[] = [];
  let previousEnd = 0;
  for (let at = 0; at < index.length; at += ENTRY_BYTES) {
    const [second, fourth] = [index.readUInt32LE(at + 4), index.readUInt32LE(at + 12)];
    const sector = index.readUInt32LE(at) + (second & 0x3ffff) * 2 ** 32;
    const length = (second >>> 18) * SECTOR_BYTES;
    if (sector === PADDING_SECTOR || length === 0) continue;
    const offset = sector * SECTOR_BYTES;
    const position = (index.readUInt32LE(at + 8) + (fourth & (ZEROED_BIT - 1)) * 2 ** 32) * SECTOR_BYTES;
    const isZeroed = (fourth & ZEROED_BIT) !== 0;
    if (offset < previousEnd) throw damagedLayer('its LSMT index is out of order');
    previousEnd = offset + length;
    const isOutsideData = !isZeroed && (position < LSMT_RECORD_BYTES || position + length > indexOffset);
    if (isOutsideData || !Number.isSafeInteger(previousEnd)) throw damagedLayer('an LSMT entry points outside it');
    extents.push({ offset, length, position, isZeroed });
  }
  return extents;
}

export function encodeIndex(extents: readonly Extent[]): Buffer {
  const entryCount = Math.min(MAX_LAYER_ENTRIES, Math.ceil(extents.length / PADDED_TO_ENTRIES) * PADDED_TO_ENTRIES);
  const index = Buffer.alloc(entryCount * ENTRY_BYTES);
  const sectors = (bytes: number): bigint => BigInt(bytes / SECTOR_BYTES);
  for (let entry = 0; entry < entryCount; entry++) {
    const extent = extents[entry];
    const low = extent ? sectors(extent.offset) | (sectors(extent.length) << 50n) : BigInt(PADDING_SECTOR);
    const high = extent ? sectors(extent.position) | (BigInt(extent.isZeroed) << 55n) : 0n;
    index.writeBigUInt64LE(low, entry * ENTRY_BYTES);
    index.writeBigUInt64LE(high, entry * ENTRY_BYTES + 8);
  }
  return index;
}
