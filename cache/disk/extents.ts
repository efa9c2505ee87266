import {
  closeSync,
  constants,
  openSync,
  readdirSync,
  readSync,
  rmSync,
  statSync,
  truncateSync,
  writeFileSync,
  writevSync,
} from 'node:fs';
import { join } from 'node:path';
import { LRUCache } from 'lru-cache';
import { errorCode, makeFolderSync, PAGE_BYTES } from '../../core/index.js';
import { type ExtentFacts, evictionOrder } from './eviction.js';
import { LANE_COUNT, LANES, Lane, type LaneName, type Place } from './lane.js';

const OPEN_FILES = 64;
const LISTING_LIFE_MS = 1000;
const REUSE_MARK_INTERVAL_MS = 2000;
const REUSE_SUFFIX = '.reused';

/** The files that hold the cache's data. Room for a whole extent is made before its first byte is written. */
export class Extents {
  readonly #folder: string;
  readonly #lanes: Record<LaneName, Lane>;
  readonly #files = new LRUCache<number, number>({ max: OPEN_FILES, dispose: (fd) => closeSync(fd) });
  readonly #markedAtMs = new LRUCache<number, number>({ max: 4096 });
  readonly #writing: Partial<Record<LaneName, number>> = {};
  #listing = { extents: new Set<number>(), newest: [-1, -1], atMs: Number.NEGATIVE_INFINITY };

  constructor(
    root: string,
    private readonly extentBytes: number,
    private readonly budgetBytes: number,
  ) {
    this.#folder = join(root, 'extents');
    makeFolderSync(this.#folder, 0o700);
    const lane = (name: LaneName): Lane =>
      new Lane(join(root, `${name}-end`), extentBytes, () => {
        this.#list();
        const newest = this.#listing.newest[LANES[name]] ?? -1;
        return newest < 0 ? LANES[name] : newest + LANE_COUNT;
      });
    this.#lanes = { plain: lane('plain'), hot: lane('hot') };
  }

  append(lane: LaneName, buffers: readonly Buffer[], length: number): Place {
    const place = this.#lanes[lane].claim(length);
    const isNewHere = this.#writing[lane] !== place.extent;
    const fd = this.#open(place.extent, constants.O_CREAT);
    if (isNewHere) this.makeRoom();
    this.#writing[lane] = place.extent;
    if (writevSync(fd, buffers, place.offset) < length) {
      throw Object.assign(new Error('ENOSPC: a write was cut short'), { code: 'ENOSPC' });
    }
    return place;
  }

  /** Undefined when the extent has been evicted. */
  read({ extent, offset }: Place, length: number): Buffer | undefined {
    try {
      const bytes = Buffer.allocUnsafe(length);
      if (readSync(this.#open(extent, 0), bytes, 0, length, offset) === length) return bytes;
      this.#files.delete(extent);
    } catch (error) {
      if (errorCode(error) !== 'ENOENT') throw error;
    }
    return undefined;
  }

  /** As of at most a second ago. */
  exists(extent: number): boolean {
    if (performance.now() - this.#listing.atMs > LISTING_LIFE_MS || this.#isNewerThanListing(extent)) this.#list();
    return this.#listing.extents.has(extent);
  }

  /** Costs no system call, and never says so of an extent that exists. */
  isKnownToBeEvicted(extent: number): boolean {
    return !this.#listing.extents.has(extent) && !this.#isNewerThanListing(extent);
  }

  markReused(extent: number): void {
    const nowMs = performance.now();
    if (nowMs - (this.#markedAtMs.get(extent) ?? Number.NEGATIVE_INFINITY) < REUSE_MARK_INTERVAL_MS) return;
    this.#markedAtMs.set(extent, nowMs);
    writeFileSync(this.#path(extent) + REUSE_SUFFIX, '');
  }

  makeRoom(): void {
    const order = this.#survey();
    let bytes = order.reduce((sum, facts) => sum + facts.bytes, 0);
    for (const facts of order) {
      if (bytes <= this.budgetBytes) return;
      this.#evict(facts.extent);
      bytes -= facts.bytes;
    }
  }

  /** Evicts about this much, whatever the budget. False when there was nothing to give up. */
  giveUp(wantedBytes: number): boolean {
    let freedBytes = 0;
    for (const { extent, bytes } of this.#survey()) {
      if (freedBytes >= wantedBytes) break;
      this.#evict(extent);
      freedBytes += bytes;
    }
    return freedBytes > 0;
  }

  close(): void {
    this.#files.clear();
  }

  #survey(): ExtentFacts[] {
    const names = this.#list();
    const facts = [...this.#listing.extents].flatMap((extent): ExtentFacts[] => {
      const file = statSync(this.#path(extent), { throwIfNoEntry: false });
      if (!file) return [];
      const wasReused = names.delete(extent + REUSE_SUFFIX);
      const mark = wasReused ? statSync(this.#path(extent) + REUSE_SUFFIX, { throwIfNoEntry: false }) : undefined;
      const bytes = Math.max(this.extentBytes, Math.ceil(file.size / PAGE_BYTES) * PAGE_BYTES);
      return [{ extent, bytes, wasReused, lastUsedMs: Math.max(file.mtimeMs, mark?.mtimeMs ?? 0) }];
    });
    for (const name of names) if (name.endsWith(REUSE_SUFFIX)) rmSync(join(this.#folder, name), { force: true });
    return evictionOrder(facts, this.budgetBytes, Date.now());
  }

  #list(): Set<string> {
    const names = readdirSync(this.#folder);
    const extents = new Set(names.filter((name) => /^\d+$/.test(name)).map(Number));
    const newest = [-1, -1];
    for (const extent of extents) newest[extent % LANE_COUNT] = Math.max(extent, newest[extent % LANE_COUNT] ?? -1);
    this.#listing = { extents, newest, atMs: performance.now() };
    return new Set(names);
  }

  #isNewerThanListing(extent: number): boolean {
    return extent > (this.#listing.newest[extent % LANE_COUNT] ?? -1);
  }

  /** Truncating frees the blocks even while other processes have the file open. */
  #evict(extent: number): void {
    try {
      truncateSync(this.#path(extent));
    } catch (error) {
      if (errorCode(error) !== 'ENOENT') throw error;
    }
    for (const suffix of ['', REUSE_SUFFIX]) rmSync(this.#path(extent) + suffix, { force: true });
    this.#listing.extents.delete(extent);
    // Otherwise processes that have it open would go on appending to a file that has no name.
    const lane = extent % LANE_COUNT === LANES.hot ? 'hot' : 'plain';
    if (extent === this.#listing.newest[LANES[lane]]) this.#lanes[lane].startNewExtent();
  }

  #open(extent: number, flags: number): number {
    let fd = this.#files.get(extent);
    if (fd === undefined) {
      fd = openSync(this.#path(extent), constants.O_RDWR | flags, 0o600);
      this.#files.set(extent, fd);
    }
    return fd;
  }

  #path(extent: number): string {
    return join(this.#folder, String(extent));
  }
}
