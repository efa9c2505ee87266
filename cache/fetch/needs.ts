import { inGroupsOf, mapConcurrent, PAGE_BYTES, present } from '../../core/index.js';
import {
  type FramePiece,
  framePieces,
  hasSlots,
  type PackRef,
  type PackTable,
  SEGMENT_PAGES,
  type Segment,
  type SegmentRef,
  type SnapshotRecord,
  type Touch,
} from '../../formats/index.js';
import type { DiskCache } from '../disk/disk-cache.js';
import { USUAL_FRAME_BYTES } from './deltas.js';
import type { LocalData } from './local-data.js';
import type { FrameWant } from './peer-source.js';
import { type Stretch, segmentsByIndex, stretchesIn } from './stretches.js';

const CONCURRENT_READS = 16;
/** A gibibyte of the map is looked at at a time, which bounds memory. */
const SEGMENTS_AT_ONCE = 8;

export interface NeededFrame extends FrameWant {
  pack: PackRef;
  /** Of the whole frame, as stored. For a delta it is a guess at what the cache will hold for it. */
  length: number;
}

/** All that it takes to read some pages, each once, in the order in which it is first needed. */
export interface Needs {
  segments: SegmentRef[];
  tables: Array<{ pack: PackRef; table: PackTable }>;
  frames: NeededFrame[];
  /** False when the source lacked a segment or a table, so that some frames are unknown. */
  isWhole: boolean;
}

export interface Coverage {
  cachedBytes: number;
  complete: boolean;
}

export interface MapSource {
  segment(ref: SegmentRef): Promise<Segment | undefined> | Segment | undefined;
  table(pack: PackRef): Promise<PackTable | undefined> | PackTable | undefined;
}

/** Pages that the snapshot does not have, and pages of zeros, need nothing. */
export async function findNeeds(source: MapSource, record: SnapshotRecord, touches: readonly Touch[]): Promise<Needs> {
  const stretches = stretchesOf(record, touches);
  const refs = [...new Map(stretches.map(({ ref }) => [ref.digest, ref])).values()];
  const loaded = await mapConcurrent(refs, CONCURRENT_READS, async (ref) => source.segment(ref));
  const segments = new Map(refs.map(({ digest }, at) => [digest, loaded[at]]));
  const pieces = stretches.flatMap(({ ref, first, end }): FramePiece[] => [
    ...framePieces(segments.get(ref.digest)?.runs ?? [], first, end),
  ]);

  const packs = [...new Map(pieces.map(({ pack }) => [pack.digest, pack])).values()];
  const found = await mapConcurrent(packs, CONCURRENT_READS, async (pack) => ({
    pack,
    table: await source.table(pack),
  }));
  const tables = new Map(found.flatMap(({ pack, table }) => (table ? [[pack.digest, { pack, table }] as const] : [])));
  const frames = new Map<string, NeededFrame>();
  for (const { pack, frame: index, mask } of pieces) {
    const table = tables.get(pack.digest)?.table;
    if (!table) continue;
    const { digest, length, bases } = present(table.frames[index]);
    const known = frames.get(digest);
    if (known) known.mask |= mask;
    else frames.set(digest, { pack, index, digest, mask, length: bases ? length + 2 * USUAL_FRAME_BYTES : length });
  }
  const isWhole = !loaded.includes(undefined) && tables.size === packs.length;
  return { segments: refs, tables: [...tables.values()], frames: [...frames.values()], isWhole };
}

/** Every mapped page of a snapshot, in batches that are small enough for `findNeeds`. */
export function wholeSnapshot(record: SnapshotRecord): Touch[][] {
  const touches = Object.entries(record.parts).flatMap(([part, { segments }]) =>
    segments.map(({ index }) => ({ part, page: index * SEGMENT_PAGES, count: SEGMENT_PAGES })),
  );
  return inGroupsOf(SEGMENTS_AT_ONCE, touches);
}

/** How much of what the touches need is on this node's disk. It makes no request. */
export async function measureCoverage(
  local: LocalData,
  record: SnapshotRecord,
  batches: readonly Touch[][],
): Promise<Coverage> {
  const source: MapSource = { segment: ({ digest }) => local.segment(digest), table: (pack) => local.table(pack) };
  const masks = new Map<string, number>();
  let isKnown = true;
  for (const touches of batches) {
    const { frames, isWhole } = await findNeeds(source, record, touches);
    isKnown &&= isWhole;
    for (const { digest, mask } of frames) masks.set(digest, mask | (masks.get(digest) ?? 0));
  }
  const { cachedBytes, complete } = coverageOf(local.disk, masks);
  return { cachedBytes, complete: complete && isKnown };
}

/** `masks` gives the pages that are needed of each frame. */
export function coverageOf(disk: DiskCache, masks: ReadonlyMap<string, number>): Coverage {
  const coverage = { cachedBytes: 0, complete: true };
  for (const [digest, mask] of masks) {
    const held = disk.heldOfFrame(digest);
    coverage.cachedBytes += held.length;
    coverage.complete &&= hasSlots(held.mask, mask);
  }
  return coverage;
}

/** The touches, cut down to the pages that the snapshot has. */
export function touchesWithin(record: SnapshotRecord, touches: readonly Touch[]): Touch[] {
  const pageCounts = new Map(
    Object.entries(record.parts).map(([part, { size }]) => [part, Math.ceil(size / PAGE_BYTES)]),
  );
  return touches
    .map(({ part, page, count }) => ({ part, page, count: Math.min(count, (pageCounts.get(part) ?? 0) - page) }))
    .filter(({ count }) => count > 0);
}

function stretchesOf(record: SnapshotRecord, touches: readonly Touch[]): Stretch[] {
  const parts = new Map(Object.entries(record.parts).map(([part, map]) => [part, segmentsByIndex(map)]));
  return touches.flatMap(({ part, page, count }) => stretchesIn(parts.get(part) ?? new Map(), page, page + count));
}
