import { blake3Hex, present } from '../../core/index.js';
import { FRAME_PAGES, slotMask } from './frame.js';
import { checkHeader, encodeHeader, HEADER_BYTES, malformed, type ObjectFormat } from './header.js';
import {
  decodePackRef,
  distinctPacks,
  encodePackRef,
  MAX_PACK_FRAMES,
  PACK_REF_BYTES,
  type PackRef,
} from './pack-ref.js';
import { zstdCompress, zstdDecompressInto } from './zstd.js';

const SEGMENT: ObjectFormat = { noun: 'map segment', magic: 'SYMP', version: 1, newestVersion: 2 };

/** Each segment maps 128 MiB of a part. */
export const SEGMENT_PAGES = 32768;

const PACKS_AT = HEADER_BYTES + 8;
const RUN_FIELDS = 4;

/** `count` pages of a part that lie side by side in one pack. `page` counts from the segment's start. */
export interface Run {
  page: number;
  pack: PackRef;
  packPage: number;
  count: number;
}

/** Runs in ascending order. Pages that no run covers are zeros. */
export interface Segment {
  packs: PackRef[];
  runs: Run[];
}

/** The part of a run that lies in one frame. */
export interface FramePiece {
  page: number;
  pack: PackRef;
  frame: number;
  slot: number;
  count: number;
  mask: number;
}

/** A segment's runs, compressed. It can be made before its packs are closed and have their digests. */
export interface SegmentDraft {
  packs: PackRef[];
  runCount: number;
  compressedRuns: Buffer;
}

export function draftSegment(runs: readonly Run[]): SegmentDraft {
  const packs = distinctPacks(runs.map(({ pack }) => pack));
  const packIndexes = new Map(packs.map(({ id }, index) => [id, index]));
  // One column for each field, which compresses better than one row for each run.
  const columns = Buffer.alloc(runs.length * RUN_FIELDS * 2);
  let end = 0;
  for (const [index, { page, pack, packPage, count }] of runs.entries()) {
    const fields = [page - end, present(packIndexes.get(pack.id)), packPage, count];
    for (const [column, value] of fields.entries()) columns.writeUInt16LE(value, (column * runs.length + index) * 2);
    end = page + count;
  }
  return { packs, runCount: runs.length, compressedRuns: Buffer.from(zstdCompress(columns, 'small')) };
}

export function encodeSegment({ packs, runCount, compressedRuns }: SegmentDraft): Buffer {
  const head = Buffer.alloc(PACKS_AT);
  encodeHeader({ ...SEGMENT, version: packs.some(({ hasDeltas }) => hasDeltas) ? 2 : 1 }).copy(head);
  head.writeUInt32LE(packs.length, HEADER_BYTES);
  head.writeUInt32LE(runCount, HEADER_BYTES + 4);
  return Buffer.concat([head, ...packs.map(encodePackRef), compressedRuns]);
}

/** Decodes a segment, and checks it against the digest in its record. */
export function decodeSegment(bytes: Buffer, digest: string): Segment {
  if (bytes.length < PACKS_AT || blake3Hex(bytes) !== digest)
    throw malformed(SEGMENT.noun, 'does not match its digest');
  checkHeader(SEGMENT, bytes);
  const columnsAt = PACKS_AT + bytes.readUInt32LE(HEADER_BYTES) * PACK_REF_BYTES;
  const runCount = bytes.readUInt32LE(HEADER_BYTES + 4);
  if (columnsAt > bytes.length) throw malformed(SEGMENT.noun, 'cannot be decompressed');

  const packs: PackRef[] = [];
  for (let at = PACKS_AT; at < columnsAt; at += PACK_REF_BYTES) packs.push(decodePackRef(bytes, at));
  const runs = draftRuns({ packs, runCount, compressedRuns: bytes.subarray(columnsAt) });
  const isInPack = ({ pack, packPage, count }: Run): boolean =>
    pack.frameCount <= MAX_PACK_FRAMES && packPage + count <= pack.frameCount * FRAME_PAGES;
  if (!runs.every(isInPack)) throw malformed(SEGMENT.noun, 'has a run that is out of bounds');
  return { packs, runs };
}

export function draftRuns({ packs, runCount, compressedRuns }: SegmentDraft): Run[] {
  const columns = Buffer.alloc(Math.min(runCount, SEGMENT_PAGES) * RUN_FIELDS * 2);
  if (runCount > SEGMENT_PAGES || !zstdDecompressInto(columns, compressedRuns)) {
    throw malformed(SEGMENT.noun, 'cannot be decompressed');
  }
  const runs: Run[] = [];
  for (let index = 0, end = 0; index < runCount; index++) {
    const page = end + columns.readUInt16LE(index * 2);
    const pack = packs[columns.readUInt16LE((runCount + index) * 2)];
    const packPage = columns.readUInt16LE((2 * runCount + index) * 2);
    const count = columns.readUInt16LE((3 * runCount + index) * 2);
    end = page + count;
    if (!pack || count === 0 || end > SEGMENT_PAGES) throw malformed(SEGMENT.noun, 'has a run that is out of bounds');
    runs.push({ page, pack, packPage, count });
  }
  return runs;
}

/** The index of the first run that ends after `page`. */
export function firstRunFrom(runs: readonly Run[], page: number): number {
  let low = 0;
  let high = runs.length;
  while (low < high) {
    const middle = (low + high) >> 1;
    const run = present(runs[middle]);
    if (run.page + run.count <= page) low = middle + 1;
    else high = middle;
  }
  return low;
}

/** Where the segment's pages from `firstPage` up to `endPage` are stored, in order. */
export function* framePieces(runs: readonly Run[], firstPage = 0, endPage = SEGMENT_PAGES): Generator<FramePiece> {
  for (let index = firstRunFrom(runs, firstPage); index < runs.length; index++) {
    const run = present(runs[index]);
    if (run.page >= endPage) return;
    const end = Math.min(endPage, run.page + run.count);
    for (let page = Math.max(firstPage, run.page); page < end; ) {
      const packPage = run.packPage + page - run.page;
      const slot = packPage % FRAME_PAGES;
      const count = Math.min(end - page, FRAME_PAGES - slot);
      yield {
        page,
        pack: run.pack,
        frame: Math.floor(packPage / FRAME_PAGES),
        slot,
        count,
        mask: slotMask(slot, count),
      };
      page += count;
    }
  }
}
