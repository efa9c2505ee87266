import { crc32 } from 'node:zlib';
import { type ByteRange, blake3, blake3Hex, DIGEST_BYTES } from '../../core/index.js';
import { type BaseRef, MAX_BASE_PACKS, MAX_FRAME_BASES } from './delta.js';
import { claimedMask, countBits, FRAME_PAGES, hashAt, MAX_STORED_FRAME_BYTES, slotMask, slotsOf } from './frame.js';
import { checkHeader, encodeHeader, HEADER_BYTES, malformed, type ObjectFormat } from './header.js';
import {
  decodePackRef,
  distinctPacks,
  encodePackRef,
  MAX_PACK_FRAMES,
  PACK_REF_BYTES,
  type PackRef,
} from './pack-ref.js';

const PACK: ObjectFormat = { noun: 'pack', magic: 'SYPK', version: 1, newestVersion: 2 };

const FRAME_COUNT_AT = HEADER_BYTES;
const LIST_CHECKSUM_AT = FRAME_COUNT_AT + 4;
const ENTRIES_AT = LIST_CHECKSUM_AT + DIGEST_BYTES;
const ENTRY_BYTES = DIGEST_BYTES + 12;
const FLAGS_AT = DIGEST_BYTES + 6;
const BASE_COUNT_AT = FLAGS_AT + 1;
const BASE_BYTES = 6;
const FLAG_DAMAGED = 1;

/** Where a frame lies in its pack. A frame with no present page has no bytes. */
export interface FrameEntry extends ByteRange {
  digest: string;
  presentMask: number;
  /** The CRC-32 of its stored bytes. It catches accidents without decompressing, and proves nothing. */
  checksum: number;
  /** Repair found it damaged and could not mend it, so no commit may reuse its pages. */
  isDamaged: boolean;
  /** Only a delta has any. */
  bases: BaseRef[] | undefined;
}

export interface PackTable {
  /** The table as stored. */
  bytes: Buffer;
  frames: FrameEntry[];
  hashList: ByteRange & { checksum: string };
  /** The length of the whole pack. */
  size: number;
}

/** One frame on its way into a pack. */
export interface PackedFrame {
  digest: string;
  /** The hashes of all its pages, or none when `stored` is empty. */
  hashes: Buffer;
  stored: Buffer;
  /** The CRC-32 of `stored`, if that is known already. */
  checksum?: number;
  /** For a damaged frame, the pages that it ought to hold. */
  damagedMask?: number;
  bases?: readonly BaseRef[] | undefined;
}

function maskOf({ stored, damagedMask }: PackedFrame): number {
  return damagedMask ?? claimedMask(stored);
}

function presentHashes(frame: PackedFrame): Buffer[] {
  const [mask, { hashes }] = [maskOf(frame), frame];
  return mask === slotMask(0, hashes.length / DIGEST_BYTES)
    ? [hashes]
    : slotsOf(mask).map((slot) => hashAt(hashes, slot));
}

export function packDigest(frameDigests: readonly string[]): string {
  return blake3Hex(Buffer.from(frameDigests.join(''), 'hex'));
}

/** The table is the first thing in a pack. With no deltas it has this length, and with them at most this. */
export function packTableBytes({ frameCount, hasDeltas }: Pick<PackRef, 'frameCount' | 'hasDeltas'>): number {
  const basesBytes = hasDeltas ? frameCount * MAX_FRAME_BASES * BASE_BYTES + MAX_BASE_PACKS * PACK_REF_BYTES : 0;
  return ENTRIES_AT + frameCount * ENTRY_BYTES + basesBytes + DIGEST_BYTES;
}

export function basePacksOf(frames: ReadonlyArray<Pick<PackedFrame, 'bases'>>): PackRef[] {
  return distinctPacks(frames.flatMap(({ bases = [] }) => bases.map(({ pack }) => pack)));
}

export function encodePack(frames: readonly PackedFrame[]): Buffer {
  return Buffer.concat(packPieces(frames));
}

/** A pack is these, joined. */
export function packPieces(frames: readonly PackedFrame[]): Buffer[] {
  const hashList = Buffer.concat(frames.flatMap(presentHashes));
  const bases = encodeBases(frames);
  const table = Buffer.concat([Buffer.alloc(ENTRIES_AT + frames.length * ENTRY_BYTES), bases]);
  encodeHeader({ ...PACK, version: bases.length > 0 ? 2 : 1 }).copy(table);
  table.writeUInt32LE(frames.length, FRAME_COUNT_AT);
  blake3(hashList).copy(table, LIST_CHECKSUM_AT);
  for (const [index, frame] of frames.entries()) {
    const at = ENTRIES_AT + index * ENTRY_BYTES;
    table.write(frame.digest, at, 'hex');
    table.writeUInt32LE(frame.stored.length, at + DIGEST_BYTES);
    table.writeUInt16LE(maskOf(frame), at + DIGEST_BYTES + 4);
    table.writeUInt8(frame.damagedMask === undefined ? 0 : FLAG_DAMAGED, at + FLAGS_AT);
    table.writeUInt8(frame.bases?.length ?? 0, at + BASE_COUNT_AT);
    table.writeUInt32LE(frame.checksum ?? crc32(frame.stored), at + DIGEST_BYTES + 8);
  }
  return [table, blake3(table), hashList, ...frames.map(({ stored }) => stored)];
}

function encodeBases(frames: readonly PackedFrame[]): Buffer {
  const [bases, packs] = [frames.flatMap((frame) => frame.bases ?? []), basePacksOf(frames)];
  const rows = Buffer.alloc(bases.length * BASE_BYTES);
  for (const [row, { pack, index, mask }] of bases.entries()) {
    const fields = [packs.findIndex(({ id }) => id === pack.id), index, mask];
    for (const [field, value] of fields.entries()) rows.writeUInt16LE(value, row * BASE_BYTES + field * 2);
  }
  return Buffer.concat([rows, ...packs.map(encodePackRef)]);
}

/** Reads the table at the start of `bytes`, and checks it against the digest in `pack`. */
export function decodePackTable(bytes: Buffer, pack: PackRef): PackTable {
  const table = decodeUnnamedPackTable(bytes);
  if (packDigest(table.frames.map(({ digest }) => digest)) !== pack.digest) {
    throw malformed('pack', 'does not match its digest');
  }
  if (table.frames.some(({ bases }) => bases?.some((base) => base.pack.id === pack.id))) {
    throw malformed('pack', 'names itself as a base');
  }
  return table;
}

/** Where the parts of a table start, as far as bytes that are not checked yet can tell. */
function layoutOf(bytes: Buffer): { frameCount: number; basesAt: number; packsAt: number; checksumAt: number } {
  const frameCount = bytes.length < ENTRIES_AT ? 0 : bytes.readUInt32LE(FRAME_COUNT_AT);
  const basesAt = ENTRIES_AT + frameCount * ENTRY_BYTES;
  let [packsAt, packCount] = [basesAt, 0];
  for (let at = ENTRIES_AT + BASE_COUNT_AT; at < Math.min(basesAt, bytes.length); at += ENTRY_BYTES)
    packsAt += bytes.readUInt8(at) * BASE_BYTES;
  for (let at = basesAt; at + BASE_BYTES <= Math.min(packsAt, bytes.length); at += BASE_BYTES)
    packCount = Math.max(packCount, bytes.readUInt16LE(at) + 1);
  return { frameCount, basesAt, packsAt, checksumAt: packsAt + packCount * PACK_REF_BYTES };
}

function decodeBase(bytes: Buffer, at: number, packs: readonly PackRef[]): BaseRef {
  const [pack, index, mask] = [packs[bytes.readUInt16LE(at)], bytes.readUInt16LE(at + 2), bytes.readUInt16LE(at + 4)];
  if (!pack || pack.frameCount > MAX_PACK_FRAMES || index >= pack.frameCount || mask === 0) {
    throw malformed('pack', 'has a base that is out of bounds');
  }
  return { pack, index, mask };
}

/** For upkeep, which also meets packs that no map names. Only the table's own checksum is checked. */
export function decodeUnnamedPackTable(bytes: Buffer): PackTable {
  const { frameCount, basesAt, packsAt, checksumAt } = layoutOf(bytes);
  const tableBytes = checksumAt + DIGEST_BYTES;
  const content = bytes.subarray(0, checksumAt);
  if (frameCount > MAX_PACK_FRAMES || !blake3(content).equals(bytes.subarray(content.length, tableBytes))) {
    throw malformed('pack', 'has a table that fails its checksum');
  }
  checkHeader(PACK, bytes);

  const packs: PackRef[] = [];
  for (let at = packsAt; at < checksumAt; at += PACK_REF_BYTES) packs.push(decodePackRef(bytes, at));
  let baseAt = basesAt;
  const frames = Array.from({ length: frameCount }, (_, index): FrameEntry => {
    const at = ENTRIES_AT + index * ENTRY_BYTES;
    const length = bytes.readUInt32LE(at + DIGEST_BYTES);
    if (length > MAX_STORED_FRAME_BYTES) throw malformed('pack', 'has a frame that is too long');
    const presentMask = bytes.readUInt16LE(at + DIGEST_BYTES + 4);
    const checksum = bytes.readUInt32LE(at + DIGEST_BYTES + 8);
    const isDamaged = (bytes.readUInt8(at + FLAGS_AT) & FLAG_DAMAGED) !== 0;
    const baseCount = bytes.readUInt8(at + BASE_COUNT_AT);
    if (baseCount > MAX_FRAME_BASES || packs.length > MAX_BASE_PACKS) throw malformed('pack', 'names too many bases');
    const bases: BaseRef[] | undefined = baseCount > 0 ? [] : undefined;
    for (; bases && bases.length < baseCount; baseAt += BASE_BYTES) bases.push(decodeBase(bytes, baseAt, packs));
    return {
      digest: bytes.toString('hex', at, at + DIGEST_BYTES),
      offset: 0,
      length,
      presentMask,
      isDamaged,
      checksum,
      bases,
    };
  });
  const listBytes = frames.reduce((sum, { presentMask }) => sum + countBits(presentMask) * DIGEST_BYTES, 0);
  let size = tableBytes + listBytes;
  for (const frame of frames) {
    frame.offset = size;
    size += frame.length;
  }
  const checksum = bytes.toString('hex', LIST_CHECKSUM_AT, ENTRIES_AT);
  const hashList = { offset: tableBytes, length: listBytes, checksum };
  return { bytes: Buffer.from(bytes.subarray(0, tableBytes)), frames, hashList, size };
}

/** The hash of each page at its page number. Absent pages have zeros. */
export function decodeHashList(table: PackTable, list: Buffer): Buffer {
  if (blake3Hex(list) !== table.hashList.checksum) throw malformed('pack', 'has a hash list that fails its checksum');
  const hashes = Buffer.alloc(table.frames.length * FRAME_PAGES * DIGEST_BYTES);
  let listAt = 0;
  for (const [index, { presentMask }] of table.frames.entries()) {
    for (const slot of slotsOf(presentMask)) {
      listAt += list.copy(hashes, (index * FRAME_PAGES + slot) * DIGEST_BYTES, listAt, listAt + DIGEST_BYTES);
    }
  }
  return hashes;
}
