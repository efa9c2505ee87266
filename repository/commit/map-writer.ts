import { blake3Hex, mapConcurrent, newNonce, present } from '../../core/index.js';
import {
  draftRuns,
  draftSegment,
  encodeSegment,
  firstRunFrom,
  type PackRef,
  type PartMap,
  type Run,
  SEGMENT_PAGES,
  type Segment,
  type SegmentDraft,
  type SegmentRef,
} from '../../formats/index.js';
import { segmentKey } from '../keys.js';
import { fetchSegment } from '../pages/maps.js';
import { type StoredPage, storedPageAt } from '../pages/moved-pages.js';
import type { Repository } from '../repository.js';

const CONCURRENT_REQUESTS = 16;

export interface LocalSegments {
  findSegment(digest: string): Segment | undefined;
  keepSegment(digest: string, bytes: Buffer): void;
}

/** A segment that the source reaches into. Its pages are decided up to `endPage`. */
interface OpenSegment {
  parentRuns: readonly Run[];
  /** What a diff lies over: the parent's runs, or those that earlier pages of the same stream left. */
  lowerRuns: readonly Run[];
  runs: Run[];
  endPage: number;
}

/** Builds one part's map over its parent's, and shares the segments that come out the same. */
export class MapWriter {
  readonly #parentSegments: Map<number, SegmentRef>;
  readonly #open = new Map<number, OpenSegment>();
  /** A guest that repeats one page makes a run of each, so runs are not kept as objects for longer than need be. */
  readonly #closed = new Map<number, SegmentDraft>();

  constructor(
    private readonly repository: Repository,
    parent: PartMap | undefined,
    private readonly isDiff: boolean,
    private readonly signal: AbortSignal | undefined,
    private readonly local?: LocalSegments,
  ) {
    this.#parentSegments = new Map(parent?.segments.map((segment) => [segment.index, segment]));
  }

  /** Readies the segments under these ascending pages, and gives the parent's packs in them. Only a diff may go back. */
  async open(positions: readonly number[]): Promise<PackRef[]> {
    const firstPages = firstPagesOf(positions);
    for (const [index, { endPage }] of this.#open) if ((firstPages.get(index) ?? -1) < endPage) this.#close(index);
    const unopened = [...firstPages.keys()].filter((index) => !this.#open.has(index));
    const packs = await mapConcurrent(unopened, CONCURRENT_REQUESTS, async (index) => {
      const ref = this.#parentSegments.get(index);
      const parent =
        ref && (this.local?.findSegment(ref.digest) ?? (await fetchSegment(this.repository, ref, this.signal)));
      const [parentRuns, draft] = [parent?.runs ?? [], this.#closed.get(index)];
      this.#open.set(index, { parentRuns, lowerRuns: draft ? draftRuns(draft) : parentRuns, runs: [], endPage: 0 });
      return parent?.packs ?? [];
    });
    return packs.flat();
  }

  parentPage(position: number): StoredPage | undefined {
    return storedPageAt(this.#segmentAt(position).parentRuns, position % SEGMENT_PAGES);
  }

  /** Called in ascending order. Undefined is a page of zeros. */
  set(position: number, stored: StoredPage | undefined): void {
    const segment = this.#segmentAt(position);
    const page = position % SEGMENT_PAGES;
    this.#skipTo(segment, page);
    if (stored) appendRun(segment.runs, { page, pack: stored.pack, packPage: stored.packPage, count: 1 });
    segment.endPage = page + 1;
  }

  /** Stores the new segments. Every pack must be closed by now. */
  async finish(): Promise<{ segments: SegmentRef[]; storedBytes: number }> {
    let storedBytes = 0;
    for (const index of this.#open.keys()) this.#close(index);
    const written = await mapConcurrent([...this.#closed], CONCURRENT_REQUESTS, async ([index, draft]) => {
      if (draft.runCount === 0) return [];
      const bytes = encodeSegment(draft);
      const digest = blake3Hex(bytes);
      const inherited = this.#parentSegments.get(index);
      if (inherited?.digest === digest) return [inherited];
      const id = newNonce(this.repository.world);
      await this.repository.backend.put(segmentKey(id), bytes, { signal: this.signal });
      this.local?.keepSegment(digest, bytes);
      storedBytes += bytes.length;
      return [{ index, id, digest }];
    });
    const untouched = this.isDiff
      ? [...this.#parentSegments.values()].filter(({ index }) => !this.#closed.has(index))
      : [];
    return { segments: [...written.flat(), ...untouched].sort((a, b) => a.index - b.index), storedBytes };
  }

  #close(index: number): void {
    const segment = present(this.#open.get(index));
    this.#skipTo(segment, SEGMENT_PAGES);
    this.#closed.set(index, draftSegment(segment.runs));
    this.#open.delete(index);
  }

  #segmentAt(position: number): OpenSegment {
    return present(this.#open.get(Math.floor(position / SEGMENT_PAGES)));
  }

  /** In a diff, the pages that are passed over stay as they were. */
  #skipTo({ lowerRuns, runs, endPage }: OpenSegment, page: number): void {
    if (!this.isDiff || page === endPage) return;
    for (let index = firstRunFrom(lowerRuns, endPage); index < lowerRuns.length; index++) {
      const run = present(lowerRuns[index]);
      if (run.page >= page) return;
      const start = Math.max(run.page, endPage);
      const count = Math.min(run.page + run.count, page) - start;
      appendRun(runs, { page: start, pack: run.pack, packPage: run.packPage + start - run.page, count });
    }
  }
}

/** For each segment that has any of the ascending pages, the first. */
function firstPagesOf(positions: readonly number[]): Map<number, number> {
  const firstPages = new Map<number, number>();
  for (const position of positions) {
    const index = Math.floor(position / SEGMENT_PAGES);
    if (!firstPages.has(index)) firstPages.set(index, position % SEGMENT_PAGES);
  }
  return firstPages;
}

function appendRun(runs: Run[], run: Run): void {
  const last = runs.at(-1);
  const continues =
    last?.pack.id === run.pack.id && last.page + last.count === run.page && last.packPage + last.count === run.packPage;
  if (continues) last.count += run.count;
  else runs.push(run);
}
