import { mapConcurrent } from '../../core/index.js';
import {
  firstRunFrom,
  type PackRef,
  type PartMap,
  type Run,
  SEGMENT_PAGES,
  type SegmentRef,
} from '../../formats/index.js';
import type { Repository } from '../repository.js';
import { fetchSegment } from './maps.js';

const CONCURRENT_REQUESTS = 8;

export interface StoredPage {
  pack: PackRef;
  packPage: number;
}

/** Pages of a part, in ascending order, and where each of two maps has them. Undefined is a page of zeros. */
export interface MovedPages {
  positions: number[];
  before: Array<StoredPage | undefined>;
  after: Array<StoredPage | undefined>;
}

/** `page` counts from the segment's start. */
export function storedPageAt(runs: readonly Run[], page: number): StoredPage | undefined {
  const run = runs[firstRunFrom(runs, page)];
  return run && run.page <= page ? { pack: run.pack, packPage: run.packPage + page - run.page } : undefined;
}

/** Where each of these pages of a part is stored. */
export async function locatePages(
  repository: Repository,
  map: PartMap,
  positions: readonly number[],
  signal?: AbortSignal,
): Promise<Array<StoredPage | undefined>> {
  const indexes = new Set(positions.map((position) => Math.floor(position / SEGMENT_PAGES)));
  const refs = map.segments.filter(({ index }) => indexes.has(index));
  const runs = new Map(
    await mapConcurrent(refs, CONCURRENT_REQUESTS, async (ref) => {
      return [ref.index, (await fetchSegment(repository, ref, signal)).runs] as const;
    }),
  );
  return positions.map((position) =>
    storedPageAt(runs.get(Math.floor(position / SEGMENT_PAGES)) ?? [], position % SEGMENT_PAGES),
  );
}

/**
 * The pages whose address differs between two maps of one repository, a segment at a time. Only these can
 * differ in content. A segment that both share is not fetched.
 */
export async function* movedPages(
  repository: Repository,
  before: PartMap | undefined,
  after: PartMap | undefined,
  signal?: AbortSignal,
): AsyncGenerator<MovedPages> {
  const byIndex = (map?: PartMap): Map<number, SegmentRef> => new Map(map?.segments.map((ref) => [ref.index, ref]));
  const runsOf = async (ref?: SegmentRef): Promise<Run[]> =>
    ref ? (await fetchSegment(repository, ref, signal)).runs : [];
  const [refsBefore, refsAfter] = [byIndex(before), byIndex(after)];

  for (const index of [...new Set([...refsBefore.keys(), ...refsAfter.keys()])].sort((a, b) => a - b)) {
    const [refBefore, refAfter] = [refsBefore.get(index), refsAfter.get(index)];
    if (refBefore?.digest === refAfter?.digest) continue;
    const [runsBefore, runsAfter] = await Promise.all([runsOf(refBefore), runsOf(refAfter)]);
    const moved: MovedPages = { positions: [], before: [], after: [] };
    for (let page = 0; page < SEGMENT_PAGES; page++) {
      const [was, is] = [storedPageAt(runsBefore, page), storedPageAt(runsAfter, page)];
      if (was?.pack.id === is?.pack.id && was?.packPage === is?.packPage) continue;
      moved.positions.push(index * SEGMENT_PAGES + page);
      moved.before.push(was);
      moved.after.push(is);
    }
    yield moved;
  }
}
