import { asBuffer, logFailure, MiB, RecentCache, sharedWork } from '../../core/index.js';
import {
  claimedMask,
  decodeFrame,
  decodePackTable,
  decodeSegment,
  type Frame,
  framePages,
  hasSlots,
  ifReadable,
  type PackRef,
  type PackTable,
  type Segment,
  slotsOf,
} from '../../formats/index.js';
import { runPageJob } from '../../repository/index.js';
import type { Access, DiskCache } from '../disk/disk-cache.js';
import type { Item, ItemName } from '../disk/items.js';
import type { LaneName } from '../disk/lane.js';
import type { Counters } from './counters.js';

const DECODED_BYTES = 48 * MiB;
const ARRIVED_BYTES = 32 * MiB;
const SEGMENT_RUNS = 500_000;
const UNREAD_FRAMES = 32_768;
const TABLE_FRAMES = 200_000;

/** What this node has without a request: decoded in memory, just arrived, or on disk. All it gives is verified. */
export class LocalData {
  readonly #frames = new RecentCache<Frame>({
    maxSize: DECODED_BYTES,
    sizeCalculation: ({ pages }) => pages.length,
  });
  readonly #segments = new RecentCache<Segment>({
    maxSize: SEGMENT_RUNS,
    sizeCalculation: ({ runs }) => runs.length + 1,
  });
  readonly #tables = new RecentCache<PackTable>({
    maxSize: TABLE_FRAMES,
    sizeCalculation: ({ frames }) => frames.length + 1,
  });
  /** Fetched ahead and not yet read. Reading them is no reuse, and works when the disk holds nothing. */
  readonly #arrived = new RecentCache<Buffer>({
    maxSize: ARRIVED_BYTES,
    sizeCalculation: ({ length }) => length + 256,
  });

  /** The stored size of each frame that was fetched ahead, until it is first read. */
  readonly #unread = new RecentCache<number>({ max: UNREAD_FRAMES });
  readonly #decoding = new Map<string, Promise<void>>();

  constructor(
    readonly disk: DiskCache,
    private readonly access: Access = 'reuse',
  ) {}

  segment(digest: string, counters?: Counters): Segment | undefined {
    let segment = this.#segments.get(digest);
    if (segment) return segment;
    segment = this.#load({ kind: 'segment', digest }, (bytes) => decodeSegment(bytes, digest), counters);
    if (segment) this.#segments.set(digest, segment);
    return segment;
  }

  /** Its digests are right. Its places may be those before a compaction, or those in another repository. */
  table(pack: PackRef, counters?: Counters): PackTable | undefined {
    let table = this.#tables.get(pack.digest);
    if (table) return table;
    table = this.#load({ kind: 'table', digest: pack.digest }, (bytes) => decodePackTable(bytes, pack), counters);
    if (table) this.#tables.set(pack.digest, table);
    return table;
  }

  /** A frame that holds at least the pages of `mask`. */
  frame(digest: string, mask: number, counters?: Counters): Frame | undefined {
    const known = this.#frames.get(digest);
    if (known && hasSlots(known.presentMask, mask)) return known;
    const name = { kind: 'frame', digest, mask } as const;
    this.#noteRead(digest, counters);
    const whole = this.#load(name, (bytes) => decodeFrame(bytes, digest), counters);
    let frame = known;
    if (whole) frame = mergeFrames(frame, whole);
    else if ((mask & (mask - 1)) !== 0) {
      // A child's hot set and its base may each have brought some of the pages.
      for (const copy of [this.#arrived.get(keyOf(name)), ...this.disk.partialCopies(digest, mask)]) {
        const part = copy && this.#verified(name, () => decodeFrame(copy, digest));
        if (part) frame = mergeFrames(frame, part);
      }
    }
    if (frame && frame !== known) this.#frames.set(digest, frame);
    return frame && hasSlots(frame.presentMask, mask) ? frame : undefined;
  }

  /** Has another thread decode a frame, so that `frame` then finds it ready. Whatever fails is left for that to meet. */
  decodeAside(digest: string, mask: number, counters: Counters): Promise<void> | undefined {
    if (this.#frames.has(digest)) return undefined;
    const stored = this.#decoding.has(digest) ? undefined : this.#find({ kind: 'frame', digest, mask }, counters);
    if (!stored) return this.#decoding.get(digest);
    this.#noteRead(digest, counters);
    const decode = async (): Promise<void> => {
      const { presentMask, hashes, pages } = await runPageJob('decode', { stored, digest }, Infinity);
      const frame = { presentMask, hashes: asBuffer(hashes), pages: asBuffer(pages) };
      this.#frames.set(digest, mergeFrames(this.#frames.get(digest), frame));
    };
    return sharedWork(this.#decoding, digest, () => decode().catch(logFailure('A frame was not decoded', 'debug')));
  }

  /** Stored bytes, which are not verified. */
  stored(name: ItemName): Buffer | undefined {
    return this.#arrival(name) ?? this.disk.get(name, 'pass');
  }

  /** A quick guess, to decide what is worth fetching ahead. */
  has(name: ItemName): boolean {
    const decoded = name.kind === 'frame' ? this.#frames.peek(name.digest) : undefined;
    if (decoded && hasSlots(decoded.presentMask, name.mask ?? 0)) return true;
    return this.#arrival(name) !== undefined || this.disk.has(name);
  }

  /** Takes bytes that need not be verified yet. With `isExpected`, a reader is about to ask for them. */
  add(items: readonly Item[], lane: LaneName, isExpected: boolean): void {
    // Another process may have been quicker, such as this node's own daemon when it is the peer.
    this.disk.put(
      items.filter((item) => !this.disk.get(item, 'pass')),
      lane,
    );
    // A copy, since a slice would keep its whole reply alive.
    if (isExpected) for (const item of items) this.#arrived.set(keyOf(item), Buffer.from(item.bytes));
  }

  notePrefetched(digest: string, bytes: number, counters: Counters): void {
    counters.add('prefetchedBytes', bytes);
    this.#unread.set(digest, bytes + (this.#unread.get(digest) ?? 0));
  }

  addSegment(digest: string, segment: Segment, bytes: Buffer): void {
    this.#segments.set(digest, segment);
    this.disk.put([{ kind: 'segment', digest, bytes }], 'hot');
  }

  addTable({ digest }: PackRef, table: PackTable): void {
    const known = this.#tables.get(digest);
    if (known === table) return;
    this.#tables.set(digest, table);
    const item = { kind: 'table', digest, bytes: table.bytes } as const;
    if (!this.disk.get(item, 'pass')?.equals(table.bytes)) this.disk.put([item], 'hot');
  }

  addFrame(digest: string, frame: Frame): void {
    this.#frames.set(digest, frame);
  }

  drop(name: ItemName): void {
    this.#arrived.delete(keyOf(name));
    this.disk.drop(name);
  }

  #arrival(name: ItemName): Buffer | undefined {
    const bytes = this.#arrived.get(keyOf(name));
    return bytes && hasSlots(claimedMask(bytes), name.mask ?? 0) ? bytes : undefined;
  }

  #noteRead(digest: string, counters?: Counters): void {
    counters?.add('usedPrefetchBytes', this.#unread.get(digest) ?? 0);
    this.#unread.delete(digest);
  }

  #find(name: ItemName, counters?: Counters): Buffer | undefined {
    const arrived = this.#arrival(name);
    const bytes = arrived ?? this.disk.get(name, this.access);
    if (bytes && !arrived) counters?.add('cacheBytes', bytes.length);
    return bytes;
  }

  #load<T>(name: ItemName, decode: (bytes: Buffer) => T, counters?: Counters): T | undefined {
    const bytes = this.#find(name, counters);
    return bytes && this.#verified(name, () => decode(bytes));
  }

  #verified<T>(name: ItemName, decode: () => T): T | undefined {
    const decoded = ifReadable(decode);
    if (decoded === undefined) this.drop(name);
    return decoded;
  }
}

function keyOf({ kind, digest }: ItemName): string {
  return kind === 'frame' ? digest : kind + digest;
}

function mergeFrames(first: Frame | undefined, second: Frame): Frame {
  if (!first || hasSlots(second.presentMask, first.presentMask)) return second;
  const presentMask = first.presentMask | second.presentMask;
  const pages = slotsOf(presentMask).map((slot) => framePages((first.presentMask >> slot) & 1 ? first : second, slot));
  return { presentMask, hashes: first.hashes, pages: Buffer.concat(pages) };
}
