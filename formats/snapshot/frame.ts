import { blake3Hex, DIGEST_BYTES, hashPages, ignoreKinds, PAGE_BYTES, present } from '../../core/index.js';
import { malformed } from './header.js';
import { type Compression, zstdCompress, zstdDecompressInto } from './zstd.js';

export const FRAME_PAGES = 16;
export const FRAME_BYTES = FRAME_PAGES * PAGE_BYTES;
export const FRAME_HEADER_BYTES = 4;
export const MAX_STORED_FRAME_BYTES = FRAME_HEADER_BYTES + FRAME_BYTES;

const CODEC_RAW = 0;
const CODEC_ZSTD = 1;
const CODEC_DELTA = 2;

/** Up to 16 pages. A page that is absent leaves its hash, so the frame's digest stays the same. */
export interface Frame {
  /** Bit `n` is set when the page in slot `n` is present. */
  presentMask: number;
  /** The hash of every page, present or not, in slot order. */
  hashes: Buffer;
  /** The present pages, in slot order. */
  pages: Buffer;
}

export function countBits(mask: number): number {
  let count = 0;
  for (let rest = mask; rest !== 0; rest &= rest - 1) count++;
  return count;
}

/** The mask of `count` slots from `firstSlot` on. */
export function slotMask(firstSlot: number, count: number): number {
  return ((1 << count) - 1) << firstSlot;
}

export function hasSlots(presentMask: number, wantedMask: number): boolean {
  return (presentMask & wantedMask) === wantedMask;
}

export function frameDigest(hashes: Uint8Array): string {
  return blake3Hex(hashes);
}

/** The bytes of `count` neighbouring slots, which must all be present. */
export function framePages(frame: Frame, firstSlot: number, count = 1): Buffer {
  if (!hasSlots(frame.presentMask, slotMask(firstSlot, count))) throw malformed('frame', 'lacks a page that is in use');
  const start = countBits(frame.presentMask & slotMask(0, firstSlot)) * PAGE_BYTES;
  return frame.pages.subarray(start, start + count * PAGE_BYTES);
}

/** The same frame with only those of its pages that are in `keepMask`. */
export function thinFrame(frame: Frame, keepMask: number): Frame {
  const presentMask = frame.presentMask & keepMask;
  const pages = slotsOf(presentMask).map((slot) => framePages(frame, slot));
  return { presentMask, hashes: frame.hashes, pages: Buffer.concat(pages) };
}

export function slotsOf(mask: number): number[] {
  const slots: number[] = [];
  for (let slot = 0; mask >> slot !== 0; slot++) if ((mask >> slot) & 1) slots.push(slot);
  return slots;
}

export function hashAt(hashes: Buffer, index: number): Buffer {
  return hashes.subarray(index * DIGEST_BYTES, (index + 1) * DIGEST_BYTES);
}

/** With a dictionary it is a delta frame, unless it cannot be compressed at all. */
export function encodeFrame(
  { presentMask, hashes, pages }: Frame,
  compression: Compression = 'small',
  dictionary?: Buffer,
): Buffer {
  const pageCount = hashes.length / DIGEST_BYTES;
  const compressed = zstdCompress(pages, compression, dictionary);
  const codec = compressed.length >= pages.length ? CODEC_RAW : dictionary ? CODEC_DELTA : CODEC_ZSTD;
  const header = Buffer.from([codec, pageCount, presentMask & 0xff, presentMask >> 8]);
  const absentHashes = slotsOf(slotMask(0, pageCount) & ~presentMask).map((slot) => hashAt(hashes, slot));
  return Buffer.concat([header, ...absentHashes, codec === CODEC_RAW ? pages : compressed]);
}

export function isDelta(stored: Uint8Array): boolean {
  return stored[0] === CODEC_DELTA;
}

/** Which pages a stored frame claims to hold. Nothing is verified. */
export function claimedMask(stored: Buffer): number {
  return stored.length < FRAME_HEADER_BYTES ? 0 : stored.readUInt16LE(2);
}

/**
 * Decodes a stored frame and checks every page against `digest`, which must come from the repository.
 * The pages are put in `space` if that is given. A delta frame needs its dictionary.
 */
export function decodeFrame(stored: Buffer, digest: string, space?: Buffer, dictionary?: Buffer): Frame {
  const presentMask = claimedMask(stored);
  const pageCount = stored[1] ?? 0;
  if (presentMask === 0 || pageCount > FRAME_PAGES || presentMask >> pageCount !== 0) {
    throw malformed('frame', 'has a bad header');
  }
  const pagesBytes = countBits(presentMask) * PAGE_BYTES;
  const payloadAt = FRAME_HEADER_BYTES + (pageCount - countBits(presentMask)) * DIGEST_BYTES;
  const payload = stored.subarray(payloadAt);
  const pages = space?.subarray(0, pagesBytes) ?? Buffer.allocUnsafeSlow(pagesBytes);
  if (!decodePayload(present(stored[0]), payload, pages, dictionary))
    throw malformed('frame', 'cannot be decompressed');

  const hashes = inSlotOrder(presentMask, hashPages(pages), stored.subarray(FRAME_HEADER_BYTES, payloadAt));
  if (frameDigest(hashes) !== digest) throw malformed('frame', 'does not match its digest');
  return { presentMask, hashes, pages };
}

/** As `decodeFrame`, and undefined when the frame is damaged or lacks a page of `mask`. */
export function soundFrame(stored: Buffer, digest: string, mask: number): Frame | undefined {
  try {
    const frame = decodeFrame(stored, digest);
    return hasSlots(frame.presentMask, mask) ? frame : undefined;
  } catch (error) {
    return ignoreKinds('damaged')(error);
  }
}

function inSlotOrder(presentMask: number, ofPresent: Buffer, ofAbsent: Buffer): Buffer {
  if (ofAbsent.length === 0) return ofPresent;
  const hashes = Array.from({ length: (ofPresent.length + ofAbsent.length) / DIGEST_BYTES }, (_, slot) => {
    const presentBefore = countBits(presentMask & slotMask(0, slot));
    return (presentMask >> slot) & 1 ? hashAt(ofPresent, presentBefore) : hashAt(ofAbsent, slot - presentBefore);
  });
  return Buffer.concat(hashes);
}

function decodePayload(codec: number, payload: Buffer, pages: Buffer, dictionary?: Buffer): boolean {
  if (dictionary) return codec === CODEC_DELTA && zstdDecompressInto(pages, payload, dictionary);
  if (codec === CODEC_ZSTD) return zstdDecompressInto(pages, payload);
  return codec === CODEC_RAW && payload.length === pages.length && payload.copy(pages) > 0;
}
