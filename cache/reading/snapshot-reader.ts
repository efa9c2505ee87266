import { type ByteRange, linkedAbort, logFailure, PAGE_BYTES } from '../../core/index.js';
import { type SnapshotRecord, type Touch, workingSetsOf } from '../../formats/index.js';
import { Lease, partOf } from '../../repository/index.js';
import type { ItemName } from '../disk/items.js';
import { Counters } from '../fetch/counters.js';
import type { Reading } from '../fetch/fetcher.js';
import { HotSetPrefetch } from '../hot-set/prefetch.js';
import type { HotSetStream } from '../hot-set/stream.js';
import { TouchList } from '../hot-set/touch-list.js';
import type { NodeCache } from './node-cache.js';
import { ReadAhead } from './read-ahead.js';
import { SnapshotPart } from './snapshot-part.js';

const MAX_TABLES_AHEAD = 16;

export interface ReaderOptions {
  /** What the lease is for. Without it no lease is taken, and the caller keeps the snapshot from being pruned. */
  lease?: string;
  /** What `cache ls` calls the snapshot. */
  name?: string;
  /** False for a reader that knows what it will read, and asks for it early. */
  readsAhead?: boolean;
  /** Bounds what is fetched along with each miss. */
  maxWindowBytes?: number | undefined;
}

/** One snapshot, read lazily through the cache. */
export class SnapshotReader implements AsyncDisposable {
  readonly counters: Counters;
  readonly lease: Lease | undefined;
  readonly #stop: ReturnType<typeof linkedAbort>;
  readonly #reading: Reading;
  readonly #parts = new Map<string, SnapshotPart>();
  #prefetch: HotSetPrefetch | undefined;
  #workingSets: Promise<unknown> | undefined;
  /** Those that are arriving. */
  #streams: HotSetStream[] = [];
  #recording: TouchList | undefined;

  constructor(
    private readonly cache: NodeCache,
    readonly record: SnapshotRecord,
    private readonly options: ReaderOptions,
  ) {
    this.counters = new Counters(cache.counters);
    this.#stop = linkedAbort(cache.fetcher.signal);
    const { signal } = this.#stop;
    const { maxWindowBytes } = options;
    this.#reading = { counters: this.counters, signal, maxWindowBytes, awaitHotSet: (name) => this.#awaitItem(name) };
    this.lease = options.lease === undefined ? undefined : new Lease(cache.fetcher.repository, record, options.lease);
  }

  part(name: string): SnapshotPart {
    let part = this.#parts.get(name);
    if (!part) {
      const readAhead = this.options.readsAhead === false ? undefined : new ReadAhead();
      const onRead = (offset: number, length: number): void => this.#record(name, offset, length);
      part = new SnapshotPart(partOf(this.record, name), this.cache.fetcher, this.#reading, readAhead, onRead);
      this.#parts.set(name, part);
    }
    return part;
  }

  /** Streams the hot set into the cache, once. Reading need not wait for it, and it never rejects. */
  prefetchHotSet(): Promise<void> {
    return this.#startPrefetch().done;
  }

  /** In first-touch order, and empty without a hot set. It starts the prefetch, and does not wait for the pages. */
  async hotRanges(part: string): Promise<ByteRange[]> {
    const { size } = partOf(this.record, part);
    const touches = (await this.#startPrefetch().touches()).filter((touch) => touch.part === part);
    return touches.map(({ page, count }) => {
      return { offset: page * PAGE_BYTES, length: Math.min(count * PAGE_BYTES, size - page * PAGE_BYTES) };
    });
  }

  /** Streams the working sets into the cache, once, after any hot set that is under way. It never rejects. */
  async prefetchWorkingSets(): Promise<void> {
    if (!this.#recording)
      this.#workingSets ??= this.#streamWorkingSets().catch(logFailure('Prefetching failed', 'debug'));
    await this.#workingSets;
  }

  /** From now on, notes each page that is read. */
  startRecording(): void {
    this.#recording = new TouchList();
  }

  touches(): Touch[] {
    return this.#recording?.peek() ?? [];
  }

  async [Symbol.asyncDispose](): Promise<void> {
    this.#stop[Symbol.dispose]();
    await this.lease?.[Symbol.asyncDispose]();
  }

  async #streamWorkingSets(): Promise<void> {
    const { cache, record, counters } = this;
    if (this.#prefetch) await this.#prefetch.done;
    this.#stop.signal.throwIfAborted();
    this.#streams = workingSetsOf(record).map((name) => cache.streamHotSet(name, counters));
    const willMount = record.parts.disk && !record.parts.memory && !this.#prefetch;
    const mapping = willMount ? this.part('disk').loadMapIfSmall() : undefined;
    await Promise.allSettled([mapping, ...this.#streams.map(({ done }) => done)]);
    const isUnknown = this.#streams.splice(0).every(({ head }) => !head);
    // A working set would have brought the tables that matter.
    const packs = isUnknown ? ((await mapping) ?? []) : [];
    if (packs.length <= MAX_TABLES_AHEAD)
      await Promise.all(packs.map((pack) => cache.fetcher.table(pack, this.#reading)));
  }

  #awaitItem(name: ItemName): Promise<void> | undefined {
    const { local } = this.cache.fetcher;
    const inWorkingSets = async (): Promise<void> => {
      for (const stream of this.#streams) if (!local.has(name)) await stream.awaitEntry(name);
    };
    return (
      this.#prefetch?.awaitItem(name)?.then(inWorkingSets) ?? (this.#streams.length > 0 ? inWorkingSets() : undefined)
    );
  }

  #startPrefetch(): HotSetPrefetch {
    const { cache, counters } = this;
    this.#prefetch ??= new HotSetPrefetch(cache.fetcher, this.record, this.#reading, (name) =>
      cache.streamHotSet(name, counters),
    );
    return this.#prefetch;
  }

  #record(part: string, offset: number, length: number): void {
    if (!this.#recording || length === 0) return;
    const page = Math.floor(offset / PAGE_BYTES);
    this.#recording.add({ part, page, count: Math.ceil((offset + length) / PAGE_BYTES) - page });
  }
}
