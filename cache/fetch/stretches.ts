import { type PartMap, SEGMENT_PAGES, type SegmentRef } from '../../formats/index.js';

/** The pages from `first` up to `end` of one segment. `end` may lie past it. */
export interface Stretch {
  ref: SegmentRef;
  first: number;
  end: number;
}

export function segmentsByIndex({ segments }: PartMap): Map<number, SegmentRef> {
  return new Map(segments.map((ref) => [ref.index, ref]));
}

/** Cuts a part's pages at the borders of its segments. Where it has no segment, they are zeros and are left out. */
export function stretchesIn(segments: ReadonlyMap<number, SegmentRef>, firstPage: number, endPage: number): Stretch[] {
  const stretches: Stretch[] = [];
  for (let index = Math.floor(firstPage / SEGMENT_PAGES); index * SEGMENT_PAGES < endPage; index++) {
    const ref = segments.get(index);
    const start = index * SEGMENT_PAGES;
    if (ref) stretches.push({ ref, first: Math.max(0, firstPage - start), end: endPage - start });
  }
  return stretches;
}
