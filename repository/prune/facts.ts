// The little that upkeep needs of each stored object. A memo keeps these, so a change here needs a new version of ROW_BLOCK.
import { present } from '../../core/index.js';
import {
  basePacksOf,
  FRAME_PAGES,
  type PackRef,
  type PackTable,
  type RecordName,
  type Run,
  type SegmentRef,
  type SnapshotRecord,
  slotMask,
  workingSetsOf,
} from '../../formats/index.js';
import type { Ref } from '../names/refs.js';
import { logicalBytesOf } from '../records.js';

export interface RecordFacts {
  segments: Array<Pick<SegmentRef, 'id' | 'digest'>>;
  workingSetIds: string[];
}

export interface RefFacts extends RecordName, RecordFacts, Pick<SnapshotRecord, 'createdMs' | 'steps' | 'labels'> {
  taggedMs: number;
  pinned: boolean;
  logicalBytes: number;
}

/** Some pages of one pack. */
export interface PackUse {
  pack: PackRef;
  ranges: Array<[firstPage: number, count: number]>;
}

export interface TableFacts {
  size: number;
  /** These have a number for each frame. */
  lengths: number[];
  presentMasks: number[];
  damagedFrames: number[];
  basePacks: PackRef[];
  bases: Array<[frame: number, basePack: number, baseFrame: number, mask: number]>;
}

export function segmentsOf({ parts }: SnapshotRecord): SegmentRef[] {
  return Object.values(parts).flatMap(({ segments }) => segments);
}

export function recordFacts(record: SnapshotRecord): RecordFacts {
  return {
    segments: segmentsOf(record).map(({ id, digest }) => ({ id, digest })),
    workingSetIds: workingSetsOf(record).map(({ id }) => id),
  };
}

export function refFacts({ record, taggedMs, pinned }: Ref): RefFacts {
  const { id, nonce, createdMs, steps, labels } = record;
  const logicalBytes = logicalBytesOf(record);
  return { id, nonce, createdMs, steps, labels, taggedMs, pinned, logicalBytes, ...recordFacts(record) };
}

export function packUsesOf(runs: readonly Run[]): PackUse[] {
  const uses = new Map<string, PackUse>();
  for (const { pack, packPage, count } of runs.toSorted((a, b) => a.packPage - b.packPage)) {
    if (!uses.has(pack.id)) uses.set(pack.id, { pack, ranges: [] });
    addRange(present(uses.get(pack.id)), packPage, count);
  }
  return [...uses.values()];
}

export function addRange({ ranges }: PackUse, firstPage: number, count: number): void {
  const last = ranges.at(-1);
  if (last && last[0] <= firstPage && firstPage <= last[0] + last[1])
    last[1] = Math.max(last[1], firstPage + count - last[0]);
  else ranges.push([firstPage, count]);
}

export function* framesOf({ ranges }: PackUse): Generator<[frame: number, mask: number]> {
  for (const [firstPage, count] of ranges) {
    for (let page = firstPage; page < firstPage + count; ) {
      const slots = Math.min(firstPage + count - page, FRAME_PAGES - (page % FRAME_PAGES));
      yield [Math.floor(page / FRAME_PAGES), slotMask(page % FRAME_PAGES, slots)];
      page += slots;
    }
  }
}

export function tableFacts({ size, frames }: PackTable): TableFacts {
  const basePacks = basePacksOf(frames);
  const placeOf = (pack: PackRef): number => basePacks.findIndex(({ id }) => id === pack.id);
  return {
    size,
    lengths: frames.map(({ length }) => length),
    presentMasks: frames.map(({ presentMask }) => presentMask),
    damagedFrames: frames.flatMap(({ isDamaged }, frame) => (isDamaged ? [frame] : [])),
    basePacks,
    bases: frames.flatMap(({ bases = [] }, frame): TableFacts['bases'] =>
      bases.map(({ pack, index, mask }) => [frame, placeOf(pack), index, mask]),
    ),
  };
}
