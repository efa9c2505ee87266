// A delta frame is compressed with other stored pages, its bases, as the dictionary.
import { asBuffer, KiB } from '../../core/index.js';
import { decodeFrame, encodeFrame, FRAME_BYTES, type Frame, framePages, isDelta, slotsOf } from './frame.js';
import type { PackRef } from './pack-ref.js';
import type { Compression } from './zstd.js';

export const MAX_FRAME_BASES = 8;
/** For all the frames of one pack. */
export const MAX_BASE_PACKS = 32;

/** zstd would take pages that start with its magic number for a trained dictionary. */
const LEADING_ZEROS = 8;
/** A delta must pay for the reads of its bases. */
const MAX_DELTA_SHARE = 0.5;
const LEAST_SAVING_PER_BASE = KiB / 2;
/** Neighbouring deltas have bases in common, so the last few stay decoded. */
const DECODED_BASES = 16;

/** Pages of a frame in another pack, which is no delta itself. */
export interface BaseRef {
  pack: PackRef;
  index: number;
  mask: number;
}

/** A base's frame as it is stored, and the pages of it that are meant. */
export interface StoredBase {
  stored: Uint8Array;
  digest: string;
  mask: number;
}

/** All that it takes to decode a frame of any kind. */
export interface DecodableFrame {
  stored: Uint8Array;
  digest: string;
  storedBases?: readonly StoredBase[] | undefined;
}

let dictionarySpace: Buffer | undefined;
const baseSpaces: Buffer[] = [];
const decodedBases = new WeakMap<Uint8Array, { frame: Frame; turn: number }>();
let turns = 0;

function decodeBase({ stored, digest }: StoredBase): Frame {
  const known = decodedBases.get(stored);
  if (known && turns - known.turn < DECODED_BASES) return known.frame;
  const slot = ++turns % DECODED_BASES;
  baseSpaces[slot] ??= Buffer.allocUnsafeSlow(FRAME_BYTES);
  const frame = decodeFrame(asBuffer(stored), digest, baseSpaces[slot]);
  decodedBases.set(stored, { frame, turn: turns });
  return frame;
}

/** The result is valid until the next call. */
export function dictionaryOf(bases: ReadonlyArray<StoredBase | { frame: Frame; mask: number }>): Buffer {
  dictionarySpace ??= Buffer.alloc(LEADING_ZEROS + MAX_FRAME_BASES * FRAME_BYTES);
  let length = LEADING_ZEROS;
  for (const base of bases) {
    const frame = 'frame' in base ? base.frame : decodeBase(base);
    for (const slot of slotsOf(base.mask)) length += framePages(frame, slot).copy(dictionarySpace, length);
  }
  return dictionarySpace.subarray(0, length);
}

export function decodeWithBases({ stored, digest, storedBases }: DecodableFrame, space?: Buffer): Frame {
  return decodeFrame(asBuffer(stored), digest, space, storedBases && dictionaryOf(storedBases));
}

/** A delta against the bases where that saves enough, and otherwise a frame that stands alone. */
export function encodeWithBases(frame: Frame, compression: Compression, bases?: readonly StoredBase[]): Buffer {
  const plain = encodeFrame(frame, compression);
  if (!bases) return plain;
  const maxBytes = Math.min(plain.length * MAX_DELTA_SHARE, plain.length - bases.length * LEAST_SAVING_PER_BASE);
  const delta = maxBytes > 0 ? encodeFrame(frame, compression, dictionaryOf(bases)) : plain;
  return isDelta(delta) && delta.length <= maxBytes ? delta : plain;
}
