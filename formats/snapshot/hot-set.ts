// docs/format-hot-set.md describes these bytes.
import { crc32 } from 'node:zlib';
import * as z from 'zod/mini';
import { blake3, DIGEST_BYTES, formatUuid, MiB } from '../../core/index.js';
import { type DocumentFormat, decodeDocument, encodeDocument } from './document.js';
import { bytesField, countField, listOf, maskField, packRefField } from './fields.js';
import { checkHeader, encodeHeader, HEADER_BYTES, malformed, type ObjectFormat } from './header.js';
import type { PackRef } from './pack-ref.js';
import type { RecordName } from './record.js';

const HOT_SET: ObjectFormat = { noun: 'hot set', magic: 'SYHS', version: 1 };

export const MAX_HOT_SET_BASES = 3;
/** 256 MiB. What a reader touches after that is not part of its start. */
export const MAX_HOT_SET_PAGES = 65_536;

const BASES_AT = HEADER_BYTES + 8;
const BASE_BYTES = 32;
const PREFIX_CHECKSUM_AT = BASES_AT + MAX_HOT_SET_BASES * BASE_BYTES;
export const HOT_SET_PREFIX_BYTES = PREFIX_CHECKSUM_AT + DIGEST_BYTES;

const MAX_INDEX_BYTES = 16 * MiB;
const MAX_ENTRY_BYTES = 4 * MiB;
const TOUCH_BYTES = 10;
const ENTRY_BYTES = DIGEST_BYTES + 12;
const ENTRY_KINDS = ['segment', 'table', 'frame'] as const;

/** `count` neighbouring pages of a part. */
export interface Touch {
  part: string;
  page: number;
  count: number;
}

/** A segment, a pack's table or a stored frame, under the digest by which a reader checks it. */
export interface HotItem {
  kind: (typeof ENTRY_KINDS)[number];
  digest: string;
  /** The pages that a frame holds. Zero for the other kinds. */
  mask: number;
}

export interface HotEntry extends HotItem {
  length: number;
  checksum: number;
}

/** Frames that lie so close together in their pack that one request fetches them, and so are not copied. */
export interface PackRead {
  pack: PackRef;
  frames: Array<{ index: number; mask: number }>;
}

/** What only a working set has. */
export interface Learnt {
  /** For each touch, a byte: for how many writes in a row the sandbox that caused the write had not read it. */
  ages: Buffer;
  writes: number;
  writtenMs: number;
  /** Of the sandbox that caused the last write: how long it waited for data, and which share it read of the set before. */
  waitedMs: number;
  usedShare?: number | undefined;
}

export interface HotSetPlan {
  /** Other snapshots' hot sets, which hold what this one leaves out. */
  bases: RecordName[];
  /** In first-touch order. */
  touches: Touch[];
  /** How many of the last touches were added by a commit, and not recorded from a start. */
  addedTouchCount: number;
  packReads: PackRead[];
  learnt?: Learnt | undefined;
}

/** All that comes before the entries' bytes, which follow in the order of `entries`. */
export interface HotSetHead extends HotSetPlan {
  entries: HotEntry[];
}

interface StoredIndex extends Pick<HotSetPlan, 'addedTouchCount' | 'packReads' | 'learnt'> {
  parts: string[];
  touches: Buffer;
  entries: Buffer;
}

function indexFormat(): DocumentFormat<StoredIndex> {
  const frames = listOf(z.object({ index: countField, mask: maskField }));
  const schema = z.object({
    parts: listOf(z.string()),
    touches: bytesField,
    addedTouchCount: countField,
    packReads: listOf(z.object({ pack: packRefField, frames })),
    entries: bytesField,
    learnt: z.optional(
      z.object({
        ages: bytesField,
        writes: countField,
        writtenMs: countField,
        waitedMs: countField,
        usedShare: z.optional(z.number()),
      }),
    ),
  });
  return { noun: HOT_SET.noun, magic: 'SYHI', version: 1, schema };
}

export function encodeHotSet(plan: HotSetPlan, items: ReadonlyArray<HotItem & { bytes: Buffer }>): Buffer {
  const { bases, addedTouchCount, packReads, learnt } = plan;
  if (bases.length > MAX_HOT_SET_BASES) throw new Error('A hot set has too many bases.');
  const parts = [...new Set(plan.touches.map(({ part }) => part))];
  const touches = Buffer.alloc(plan.touches.length * TOUCH_BYTES);
  for (const [index, { part, page, count }] of plan.touches.entries()) {
    touches.writeUInt16LE(parts.indexOf(part), index * TOUCH_BYTES);
    touches.writeUInt32LE(page, index * TOUCH_BYTES + 2);
    touches.writeUInt32LE(count, index * TOUCH_BYTES + 6);
  }
  const entries = Buffer.alloc(items.length * ENTRY_BYTES);
  for (const [index, { kind, digest, mask, bytes }] of items.entries()) {
    const at = index * ENTRY_BYTES;
    entries.writeUInt16LE(ENTRY_KINDS.indexOf(kind), at);
    entries.writeUInt16LE(mask, at + 2);
    entries.writeUInt32LE(bytes.length, at + 4);
    entries.writeUInt32LE(crc32(bytes), at + 8);
    entries.write(digest, at + 12, 'hex');
  }
  const index = encodeDocument(indexFormat(), { parts, touches, addedTouchCount, packReads, entries, learnt });

  const prefix = Buffer.alloc(PREFIX_CHECKSUM_AT);
  encodeHeader(HOT_SET).copy(prefix);
  prefix.writeUInt32LE(index.length, HEADER_BYTES);
  prefix.writeUInt32LE(bases.length, HEADER_BYTES + 4);
  prefix.write(bases.map(({ id, nonce }) => id.replaceAll('-', '') + nonce).join(''), BASES_AT, 'hex');
  return Buffer.concat([prefix, blake3(prefix), index, ...items.map(({ bytes }) => bytes)]);
}

/** The hot sets that this one builds on, given at least its first HOT_SET_PREFIX_BYTES. */
export function decodeHotSetBases(bytes: Buffer): RecordName[] {
  checkPrefix(bytes);
  return Array.from({ length: bytes.readUInt32LE(HEADER_BYTES + 4) }, (_, index) => {
    const hex = bytes.toString('hex', BASES_AT + index * BASE_BYTES, BASES_AT + (index + 1) * BASE_BYTES);
    return { id: formatUuid(hex), nonce: hex.slice(32) };
  });
}

/** The length of the head, prefix included, given at least the prefix. */
export function hotSetHeadBytes(bytes: Buffer): number {
  checkPrefix(bytes);
  return HOT_SET_PREFIX_BYTES + bytes.readUInt32LE(HEADER_BYTES);
}

export function decodeHotSetHead(bytes: Buffer): HotSetHead {
  const index = decodeDocument(indexFormat(), bytes.subarray(HOT_SET_PREFIX_BYTES, hotSetHeadBytes(bytes)));
  const { addedTouchCount, packReads, learnt } = index;
  const touches = decodeRows(index.touches, TOUCH_BYTES, (rows, at): Touch | undefined => {
    const part = index.parts[rows.readUInt16LE(at)];
    return part === undefined ? undefined : { part, page: rows.readUInt32LE(at + 2), count: rows.readUInt32LE(at + 6) };
  });
  const entries = decodeRows(index.entries, ENTRY_BYTES, (rows, at): HotEntry | undefined => {
    const kind = ENTRY_KINDS[rows.readUInt16LE(at)];
    const length = rows.readUInt32LE(at + 4);
    if (kind === undefined || length > MAX_ENTRY_BYTES) return undefined;
    const digest = rows.toString('hex', at + 12, at + ENTRY_BYTES);
    return { kind, digest, mask: rows.readUInt16LE(at + 2), length, checksum: rows.readUInt32LE(at + 8) };
  });
  const isInBounds =
    addedTouchCount <= touches.length &&
    countTouchedPages(touches) <= MAX_HOT_SET_PAGES &&
    packReads.every(({ pack, frames }) => frames.every(({ index }) => index < pack.frameCount));
  if (!isInBounds) throw malformed(HOT_SET.noun, 'has an index that is out of bounds');
  return { bases: decodeHotSetBases(bytes), touches, addedTouchCount, packReads, entries, ...(learnt && { learnt }) };
}

export function countTouchedPages(touches: readonly Touch[]): number {
  return touches.reduce((sum, { count }) => sum + count, 0);
}

function checkPrefix(bytes: Buffer): void {
  const checksum = bytes.subarray(PREFIX_CHECKSUM_AT, HOT_SET_PREFIX_BYTES);
  if (!blake3(bytes.subarray(0, PREFIX_CHECKSUM_AT)).equals(checksum)) {
    throw malformed(HOT_SET.noun, 'fails its checksum');
  }
  checkHeader(HOT_SET, bytes);
  if (bytes.readUInt32LE(HEADER_BYTES) > MAX_INDEX_BYTES || bytes.readUInt32LE(HEADER_BYTES + 4) > MAX_HOT_SET_BASES) {
    throw malformed(HOT_SET.noun, 'has a prefix that is out of bounds');
  }
}

function decodeRows<T>(rows: Buffer, rowBytes: number, decode: (rows: Buffer, at: number) => T | undefined): T[] {
  const decoded: T[] = [];
  for (let at = 0; at < rows.length; at += rowBytes) {
    const row = at + rowBytes <= rows.length ? decode(rows, at) : undefined;
    if (row === undefined) throw malformed(HOT_SET.noun, 'has a bad row in its index');
    decoded.push(row);
  }
  return decoded;
}
