import { crc32 } from 'node:zlib';
import { type ByteRange, blake3, blake3Hex, DIGEST_BYTES } from '../../core/index.js';
import { claimedMask, countBits, FRAME_PAGES, hashAt, MAX_STORED_FRAME_BYTES, slotMask, slotsOf } from './frame.js';
import { checkHeader, encodeHeader, HEADER_BYTES, malformed, type ObjectFormat } from './header.js';

const PACK: ObjectFormat = { noun: 'pack', magic: 'SYPK', version: 1 };
export const MAX_PACK_FRAMES = 4096;

const FRAME_COUNT_AT = HEADER_BYTES;
const LIST_CHECKSUM_AT = FRAME_COUNT_AT + 4;
const ENTRIES_AT = LIST_CHECKSUM_AT + DIGEST_BYTES;
const ENTRY_BYTES = DIGEST_BYTES + 12;
const FLAG_DAMAGED = 1;

/** All that a reader needs to fetch and check a pack's table. Compaction changes none of it. */
export interface PackRef {
  id: string;
  digest: string;
  frameCount: number;
}

/** Where a frame lies in its pack. A frame with no present page has no bytes. */
export interface FrameEntry extends ByteRange {
  digest: string;
  presentMask: number;
  /** The CRC-32 of its stored bytes. It catches accidents without decompressing, and proves nothing. */
  checksum: number;
  /** Repair found it damaged and could not mend it, so no commit may reuse its pages. */
  isDamaged: boolean;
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

/** The table is the first thing in a pack, and has this length. */
export function packTableBytes(frameCount: number): number {
  return ENTRIES_AT + frameCount * ENTRY_BYTES + DIGEST_BYTES;
}

export function encodePack(frames: readonly PackedFrame[]): Buffer {
  return Buffer.concat(packPieces(frames));
}

/** A pack is these, joined. */
export function packPieces(frames: readonly PackedFrame[]): Buffer[] {
  const hashList = Buffer.concat(frames.flatMap(presentHashes));
  const table = Buffer.alloc(packTableBytes(frames.length) - DIGEST_BYTES);
  encodeHeader(PACK).copy(table);
  table.writeUInt32LE(frames.length, FRAME_COUNT_AT);
  blake3(hashList).copy(table, LIST_CHECKSUM_AT);
  for (const [index, frame] of frames.entries()) {
    const at = ENTRIES_AT + index * ENTRY_BYTES;
    table.write(frame.digest, at, 'hex');
    table.writeUInt32LE(frame.stored.length, at + DIGEST_BYTES);
    table.writeUInt16LE(maskOf(frame), at + DIGEST_BYTES + 4);
    table.writeUInt16LE(frame.damagedMask === undefined ? 0 : FLAG_DAMAGED, at + DIGEST_BYTES + 6);
    table.writeUInt32LE(frame.checksum ?? crc32(frame.stored), at + DIGEST_BYTES + 8);
  }
  return [table, blake3(table), hashList, ...frames.map(({ stored }) => stored)];
}

/** Reads the table at the start of `bytes`, and checks it against the digest in `pack`. */
export function decodePackTable(bytes: Buffer, pack: PackRef): PackTable {
  const table = decodeUnnamedPackTable(bytes);
  if (packDigest(table.frames.map(({ digest }) => digest)) !== pack.digest) {
    throw malformed('pack', 'does not match its digest');
  }
  return table;
}

/** For upkeep, which also meets packs that no map names. Only the table's own checksum is checked. */
export function decodeUnnamedPackTable(bytes: Buffer): PackTable {
  const frameCount = bytes.length < ENTRIES_AT ? 0 : bytes.readUInt32LE(FRAME_COUNT_AT);
  const tableBytes = packTableBytes(frameCount);
  const content = bytes.subarray(0, tableBytes - DIGEST_BYTES);
  if (frameCount > MAX_PACK_FRAMES || !blake3(content).equals(bytes.subarray(content.length, tableBytes))) {
    throw malformed('pack', 'has a table that fails its checksum');
  }
  checkHeader(PACK, bytes);

  const frames = Array.from({ length: frameCount }, (_, index): FrameEntry => {
    const at = ENTRIES_AT + index * ENTRY_BYTES;
    const length = bytes.readUInt32LE(at + DIGEST_BYTES);
    if (length > MAX_STORED_FRAME_BYTES) throw malformed('pack', 'has a frame that is too long');
    const presentMask = bytes.readUInt16LE(at + DIGEST_BYTES + 4);
    const checksum = bytes.readUInt32LE(at + DIGEST_BYTES + 8);
    const isDamaged = (bytes.readUInt16LE(at + DIGEST_BYTES + 6) & FLAG_DAMAGED) !== 0;
    return {
      digest: bytes.toString('hex', at, at + DIGEST_BYTES),
      offset: 0,
      length,
      presentMask,
      isDamaged,
      checksum,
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
