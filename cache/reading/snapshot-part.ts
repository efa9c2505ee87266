import {
  abortable,
  type ByteRange,
  joinRange,
  logFailure,
  mapConcurrent,
  PAGE_BYTES,
  present,
} from '../../core/index.js';
import {
  distinctPacks,
  type Frame,
  type FramePiece,
  framePages,
  framePieces,
  type PackRef,
  type PartMap,
  SEGMENT_PAGES,
  type SegmentRef,
} from '../../formats/index.js';
import type { Fetcher, Reading } from '../fetch/fetcher.js';
import type { Wanted } from '../fetch/frame-requests.js';
import { framesInUse } from '../fetch/neighbours.js';
import { type Stretch, segmentsByIndex, stretchesIn } from '../fetch/stretches.js';
import type { PartReader } from './part-reader.js';
import type { ReadAhead, SequentialRun } from './read-ahead.js';

const CONCURRENT_SEGMENTS = 8;
/** What `loadMapAndTables` fetches at most, which is about half a mebibyte. */
const AHEAD = { segments: 32, tables: 32, frames: 10_000 };

/** One part of a snapshot, read through the cache. The buffers that it gives belong to the caller. */
export class SnapshotPart implements PartReader {
  readonly size: number;
  readonly #segments: Map<number, SegmentRef>;

  constructor(
    map: PartMap,
    private readonly fetcher: Fetcher,
    private readonly reading: Reading,
    private readonly readAhead: ReadAhead | undefined,
    private readonly onRead: (offset: number, length: number) => void,
  ) {
    this.size = map.size;
    this.#segments = segmentsByIndex(map);
  }

  /** The bytes if this node has them all, at no cost of a request or a turn of the loop. */
  readNow(offset: number, length: number): Buffer | undefined {
    const { local } = this.fetcher;
    const { counters } = this.reading;
    const target = this.#allocate(offset, length);
    for (const { ref, first, end } of this.#stretches(offset, target.length)) {
      const segment = local.segment(ref.digest, counters);
      if (!segment) return undefined;
      for (const piece of framePieces(segment.runs, first, end)) {
        const entry = local.table(piece.pack, counters)?.frames[piece.frame];
        const frame = entry && local.frame(entry.digest, piece.mask, counters);
        if (!frame) return undefined;
        copyPiece(frame, ref, piece, target, offset);
      }
    }
    this.#note('hits', offset, target.length);
    return target;
  }

  /** Has other threads decode what this node has of a range. Undefined when there is nothing for them to do. */
  decodeAside(offset: number, length: number): Promise<unknown> | undefined {
    const { local } = this.fetcher;
    const { counters } = this.reading;
    const decodings = this.#stretches(offset, length).flatMap(({ ref, first, end }) =>
      [...framePieces(local.segment(ref.digest, counters)?.runs ?? [], first, end)].flatMap(({ pack, frame, mask }) => {
        const entry = local.table(pack, counters)?.frames[frame];
        return (entry && local.decodeAside(entry.digest, mask, counters)) ?? [];
      }),
    );
    return decodings.length > 0 ? Promise.all(decodings) : undefined;
  }

  async read(offset: number, length: number, signal?: AbortSignal): Promise<Buffer> {
    signal?.throwIfAborted();
    const local = this.readNow(offset, length);
    if (local) return local;
    const target = this.#allocate(offset, length);
    const run = this.#note('misses', offset, target.length);
    const onFetch = (): void => {
      if (!run || run.hasFetched) return;
      run.hasFetched = true;
      this.#prefetch(run.nextRange());
    };
    const filled = this.#forEachPiece(offset, target.length, async (ref, piece, want) => {
      copyPiece(await this.fetcher.frame(piece.pack, want, this.reading, onFetch), ref, piece, target, offset);
    });
    await abortable(filled, signal);
    return target;
  }

  /** A file system's metadata is spread over its disk, so a mount would fetch these one after the other. Gives its packs. */
  async loadMapIfSmall(maxSegments = CONCURRENT_SEGMENTS): Promise<PackRef[]> {
    if (this.#segments.size > maxSegments) return [];
    const segments = await Promise.all(
      [...this.#segments.values()].map((ref) => this.fetcher.segment(ref, this.reading)),
    );
    return distinctPacks(segments.flatMap(({ packs }) => packs));
  }

  /** For a reader that follows pointers, each of which could otherwise cost a segment and a table before its frame. */
  async loadMapAndTables(): Promise<void> {
    const packs = await this.loadMapIfSmall(AHEAD.segments);
    if (packs.length > AHEAD.tables || packs.reduce((sum, { frameCount }) => sum + frameCount, 0) > AHEAD.frames)
      return;
    await Promise.all(packs.map((pack) => this.fetcher.table(pack, this.reading)));
  }

  /** Where a range is stored. Two ranges of one length and address, in any parts of one repository, are equal. */
  async addressOf(offset: number, length: number): Promise<string> {
    const firstPage = Math.floor(offset / PAGE_BYTES);
    let address = String(offset % PAGE_BYTES);
    for (const { ref, first, end } of this.#stretches(offset, length)) {
      const { runs } = await this.fetcher.segment(ref, this.reading);
      for (const { page, pack, frame, mask } of framePieces(runs, first, end)) {
        address += ` ${ref.index * SEGMENT_PAGES + page - firstPage}:${pack.id}:${frame}:${mask}`;
      }
    }
    return address;
  }

  /** What is not a hole, in order. */
  async dataRanges(): Promise<ByteRange[]> {
    const refs = [...this.#segments.values()];
    const segments = await mapConcurrent(refs, CONCURRENT_SEGMENTS, (ref) => this.fetcher.segment(ref, this.reading));
    const ranges: ByteRange[] = [];
    for (const [at, { runs }] of segments.entries()) {
      for (const { page, count } of runs) {
        const offset = (present(refs[at]).index * SEGMENT_PAGES + page) * PAGE_BYTES;
        joinRange(ranges, offset, Math.min(count * PAGE_BYTES, this.size - offset));
      }
    }
    return ranges;
  }

  #prefetch(range: ByteRange | undefined): void {
    if (!range) return;
    const { offset, length } = range;
    const { fetcher, reading } = this;
    const started = this.#forEachPiece(offset, Math.min(length, this.size - offset), async (_ref, { pack }, want) => {
      const name = { kind: 'frame', digest: want.digest, mask: want.mask } as const;
      if (fetcher.requests.isPending(want.digest) || fetcher.local.has(name)) return;
      const wait = reading.awaitHotSet?.(name);
      if (wait) await wait;
      if (!wait || !fetcher.local.has(name)) await fetcher.requests.request(pack, want, 'ahead', reading);
    });
    started.catch(logFailure('Reading ahead failed', 'debug'));
  }

  #allocate(offset: number, length: number): Buffer {
    if (!(Number.isSafeInteger(offset) && Number.isSafeInteger(length) && offset >= 0 && length >= 0)) {
      throw new RangeError(`Cannot read ${length} bytes at ${offset}.`);
    }
    return Buffer.allocUnsafe(Math.max(0, Math.min(length, this.size - offset))).fill(0);
  }

  #note(outcome: 'hits' | 'misses', offset: number, length: number): SequentialRun | undefined {
    this.reading.counters.add(outcome);
    this.reading.counters.add('readBytes', length);
    this.onRead(offset, length);
    const run = this.readAhead?.follow(offset, length);
    this.#prefetch(run?.nextRange());
    return run;
  }

  #stretches(offset: number, length: number): Stretch[] {
    const endPage = length > 0 ? Math.ceil((offset + length) / PAGE_BYTES) : 0;
    return stretchesIn(this.#segments, Math.floor(offset / PAGE_BYTES), endPage);
  }

  async #forEachPiece(
    offset: number,
    length: number,
    visit: (ref: SegmentRef, piece: FramePiece, want: Wanted) => Promise<void>,
  ): Promise<void> {
    const visitStretch = async ({ ref, first, end }: Stretch): Promise<void> => {
      const segment = await this.fetcher.segment(ref, this.reading);
      const visits = Array.from(framePieces(segment.runs, first, end), async (piece) => {
        const { pack, frame: index, mask } = piece;
        const { frames } = await this.fetcher.table(pack, this.reading);
        const inUse = this.readAhead && (() => framesInUse(segment, pack));
        await visit(ref, piece, { index, digest: present(frames[index]).digest, mask, inUse });
      });
      await Promise.all(visits);
    };
    await Promise.all(this.#stretches(offset, length).map(visitStretch));
  }
}

function copyPiece(frame: Frame, ref: SegmentRef, piece: FramePiece, target: Buffer, targetOffset: number): void {
  const at = (ref.index * SEGMENT_PAGES + piece.page) * PAGE_BYTES - targetOffset;
  framePages(frame, piece.slot, piece.count).copy(target, Math.max(0, at), Math.max(0, -at));
}
