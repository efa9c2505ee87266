import { crc32 } from 'node:zlib';
import { errorCode, isKind, present, sideBySide } from '../../core/index.js';
import { claimedMask, type FrameEntry, hasSlots, malformed, type PackRef } from '../../formats/index.js';
import { type FetchedFrame, groupIntoRequests, type Repository } from '../../repository/index.js';
import type { Counters } from './counters.js';
import { Deltas, type FindTable } from './deltas.js';
import { streamFrames } from './frame-stream.js';
import { LinkCost } from './link-cost.js';
import type { LocalData } from './local-data.js';
import { neighboursOf } from './neighbours.js';
import type { FrameWant, PeerSource } from './peer-source.js';
import { storedItem, storedName } from './stored-items.js';

/** `miss`: a reader waits. `ahead`: one soon will. `fill`: it is only for the disk. */
export type Urgency = 'miss' | 'ahead' | 'fill';

const MAX_REQUESTS = 64;
/** So that a reader's first miss is sent at once, however many another has. */
const MAX_REQUESTS_OF_ONE = 48;
const MAX_PREFETCHES = 8;
/** While a miss is under way, the link is left to it. */
const MAX_PREFETCHES_BESIDE_MISS = 2;
const SPAN_FRAMES: Record<Urgency, number> = { miss: 32, ahead: 64, fill: 128 };
const GAP_FRAMES = 4;

export interface Requester {
  counters: Counters;
  /** Aborts when nothing more should be fetched ahead for it. */
  signal: AbortSignal;
  /** The most that is fetched along with one of its misses, whatever the link could carry. */
  maxWindowBytes?: number | undefined;
}

export interface Wanted extends FrameWant {
  /** The pages that its reader maps of each frame of the pack. With it, a miss brings its neighbours along. */
  inUse?(): Uint16Array | undefined;
}

type Lane = 'misses' | 'prefetches';

interface Pending extends Wanted {
  pack: PackRef;
  urgency: Urgency;
  /** The first is charged for it. */
  requesters: Set<Requester>;
  isSent: boolean;
  arrival: Promise<FetchedFrame | undefined>;
  resolve(frame: FetchedFrame | undefined): void;
  reject(error: unknown): void;
}

/** Fetches frames into the cache: each once however many want it, neighbours together, misses first, and readers in turn. */
export class FrameRequests {
  readonly link = new LinkCost();
  readonly deltas: Deltas;
  readonly #pending = new Map<string, Pending>();
  readonly #queued: Record<Urgency, Set<Pending>> = { miss: new Set(), ahead: new Set(), fill: new Set() };
  readonly #running = { misses: 0, prefetches: 0 };
  readonly #runningFor = new WeakMap<Requester, Record<Lane, number>>();
  #isDispatchDue = false;

  constructor(
    private readonly repository: Repository,
    private readonly local: LocalData,
    private readonly peers: PeerSource | undefined,
    private readonly signal: AbortSignal,
    findTable: FindTable,
  ) {
    this.deltas = new Deltas(local, this, findTable);
  }

  /** A stored frame that is no delta, and may not be verified yet. Undefined when a prefetch was given up. */
  async request(pack: PackRef, want: Wanted, urgency: Urgency, requester: Requester): Promise<Buffer | undefined> {
    const frame =
      this.deltas.held(pack, want.index, want.mask) ?? (await this.requestStored(pack, want, urgency, requester));
    return frame?.bases ? this.deltas.expand(frame, urgency, requester) : frame?.stored;
  }

  /** It never waits for another frame, so that no two requests can wait for each other. */
  requestStored(
    pack: PackRef,
    want: Wanted,
    urgency: Urgency,
    requester: Requester,
  ): Promise<FetchedFrame | undefined> {
    let pending = this.#pending.get(want.digest);
    if (!pending) {
      pending = this.#addPending(pack, want, urgency);
      this.#queued[urgency].add(pending);
    } else if (pending.urgency !== 'miss' && urgency !== 'fill') {
      if (this.#queued[pending.urgency].delete(pending)) this.#queued[urgency].add(pending);
      pending.urgency = urgency;
    }
    pending.requesters.add(requester);
    if (!pending.isSent) pending.mask |= want.mask;
    // Reads that come in one turn of the loop are looked at together.
    if (!pending.isSent && !this.#isDispatchDue) {
      this.#isDispatchDue = true;
      setImmediate(() => this.#dispatch());
    }
    return pending.arrival;
  }

  isPending(digest: string): boolean {
    return this.#pending.has(digest);
  }

  #addPending(pack: PackRef, { index, digest, mask, inUse }: Wanted, urgency: Urgency): Pending {
    let settlers: Pick<Pending, 'resolve' | 'reject'> | undefined;
    const arrival = new Promise<FetchedFrame | undefined>((resolve, reject) => {
      settlers = { resolve, reject };
    });
    // Nobody waits for a frame that is only read ahead. Its reader will ask again, and meet the error.
    arrival.catch(() => {});
    const requesters = new Set<Requester>();
    const pending = {
      index,
      digest,
      mask,
      inUse,
      ...present(settlers),
      pack,
      urgency,
      requesters,
      arrival,
      isSent: false,
    };
    this.#pending.set(digest, pending);
    return pending;
  }

  /** What is worth fetching in the same request as these misses. */
  #neighboursOf(misses: readonly Pending[]): Pending[] {
    const { pack, index: last, inUse, requesters } = present(misses.at(-1));
    const { maxWindowBytes = Infinity } = present(requesters.values().next().value);
    const windowBytes = Math.min(this.link.windowBytes, maxWindowBytes);
    const [masks, table] = windowBytes > 0 ? [inUse?.(), this.local.table(pack)] : [];
    if (!masks || !table) return [];
    const isAtHand = (entry: FrameEntry, mask: number): boolean =>
      this.#pending.has(entry.digest) ||
      this.local.has({ kind: 'frame', digest: entry.digest, mask }) ||
      (entry.bases !== undefined && this.local.has(storedName(entry, mask)));
    const counted = new Set<string>();
    const bytesOfBases = ({ bases }: FrameEntry): number => (bases ? this.deltas.missingBytes(bases, counted) : 0);
    const window = { first: present(misses[0]).index, last, windowBytes };
    return neighboursOf(table, masks, window, { isAtHand, bytesOfBases }).map((want) =>
      Object.assign(this.#addPending(pack, want, 'ahead'), { requesters, isSent: true }),
    );
  }

  #dispatch(): void {
    this.#isDispatchDue = false;
    for (const urgency of ['miss', 'ahead', 'fill'] as const) {
      const lane = urgency === 'miss' ? 'misses' : 'prefetches';
      const mostPrefetches = this.#running.misses > 0 ? MAX_PREFETCHES_BESIDE_MISS : MAX_PREFETCHES;
      while (this.#running[lane] < (lane === 'misses' ? MAX_REQUESTS : mostPrefetches)) {
        const next = this.#next(urgency, lane);
        if (!next) break;
        void this.#send(next, lane);
      }
    }
  }

  /** The oldest frame of the reader that has the fewest requests under way. */
  #next(urgency: Urgency, lane: Lane): Pending | undefined {
    let [next, fewest]: [Pending | undefined, number] = [undefined, MAX_REQUESTS_OF_ONE];
    for (const pending of this.#queued[urgency]) {
      const count = this.#runningOf(pending)[lane];
      if (count < fewest) [next, fewest] = [pending, count];
      if (fewest === 0) break;
    }
    return next;
  }

  #runningOf({ requesters }: Pending): Record<Lane, number> {
    const charged = present(requesters.values().next().value);
    const running = this.#runningFor.get(charged) ?? { misses: 0, prefetches: 0 };
    this.#runningFor.set(charged, running);
    return running;
  }

  /** A frame in its queue, and those near it. */
  #take(first: Pending): Pending[] {
    const { urgency } = first;
    const queue = this.#queued[urgency];
    const near = new Map<number, Pending>();
    for (const pending of queue) {
      const isInReach = Math.abs(pending.index - first.index) < SPAN_FRAMES[urgency];
      if (isInReach && pending.pack.id === first.pack.id) near.set(pending.index, pending);
    }
    const indexes = [...near.keys()].sort((a, b) => a - b);
    const groups = groupIntoRequests(indexes, SPAN_FRAMES[urgency], GAP_FRAMES);
    const taken = present(groups.find((group) => group.includes(first.index))).map((index) => present(near.get(index)));
    for (const pending of taken) {
      queue.delete(pending);
      pending.isSent = true;
    }
    return taken;
  }

  async #send(first: Pending, lane: Lane): Promise<void> {
    const { urgency } = first;
    const taken = this.#take(first);
    const neighbours = urgency === 'miss' ? this.#neighboursOf(taken) : [];
    const open = new Map(
      [...taken, ...neighbours].sort((a, b) => a.index - b.index).map((pending) => [pending.index, pending]),
    );
    const counts = [this.#running, this.#runningOf(first)];
    for (const running of counts) running[lane]++;
    try {
      const isWanted = ({ requesters }: Pending): boolean => [...requesters].some(({ signal }) => !signal.aborted);
      if (urgency === 'miss' || taken.some(isWanted)) await this.#fetch(open, urgency, neighbours.length > 0);
      for (const pending of open.values()) pending.resolve(undefined);
    } catch (error) {
      for (const pending of open.values()) pending.reject(error);
    } finally {
      for (const { digest } of open.values()) this.#pending.delete(digest);
      for (const running of counts) running[lane]--;
      setImmediate(() => this.#dispatch());
    }
  }

  /** Removes from `open` each frame that arrives, so that one damaged frame does not fail its neighbours. */
  async #fetch(open: Map<number, Pending>, urgency: Urgency, hasNeighbours: boolean): Promise<void> {
    const { peers, local, link, signal } = this;
    const { packs, backend } = this.repository;
    const { pack, requesters } = present(open.values().next().value);
    const requester = present(requesters.values().next().value);
    const { counters } = requester;
    if (peers) {
      const ask = async (wanted: Pending[]): Promise<void> => {
        const askedMs = performance.now();
        const frames =
          wanted.length > 0 ? await peers.frames(pack, wanted, { isUrgent: urgency !== 'fill', signal }) : [];
        if (frames.length > 0) link.noteLatency(performance.now() - askedMs);
        counters.add('peerBytes', totalBytes(frames));
        this.#deliver(open, frames, counters);
      };
      // A peer answers a request as a whole, and a miss must not wait for its neighbours.
      const all = [...open.values()];
      const isAlong = (pending: Pending): boolean => hasNeighbours && pending.urgency !== 'miss';
      await sideBySide(ask(all.filter((pending) => !isAlong(pending))), ask(all.filter(isAlong)));
      if (open.size === 0) return;
    }
    const isSound = ({ index, stored, checksum }: FetchedFrame): boolean =>
      open.has(index) && crc32(stored) === checksum && hasSlots(claimedMask(stored), open.get(index)?.mask ?? 0);
    const table = local.table(pack);
    for (const { index, urgency: own } of open.values())
      this.deltas.fetchBases(table?.frames[index]?.bases ?? [], own, requester);
    if (table && hasNeighbours) {
      counters.add('requests');
      const onBytes = (count: number): void => counters.add('storeBytes', count);
      try {
        for await (const frames of streamFrames({ backend, link, signal }, { pack, table }, [...open.keys()], onBytes))
          this.#deliver(open, frames.filter(isSound), counters);
      } catch (error) {
        // The pack may have been compacted, which the request below finds out.
        if (!isKind(error, 'damaged') && errorCode(error) !== 'object-changed') throw error;
      }
      if (![...open.values()].some((pending) => pending.urgency === 'miss')) return;
    }
    if (table) packs.remember(pack, table);
    counters.add('requests');
    const use = (frames: FetchedFrame[]): void => {
      counters.add('storeBytes', totalBytes(frames));
      this.#deliver(open, frames.filter(isSound), counters);
      if (open.size > 0) throw malformed('frame', 'fails its checksum');
    };
    await link.timeRequest(() => packs.readStored(pack, [...open.keys()], use, signal));
    // After a compaction, the table has just been fetched again.
    local.addTable(pack, await packs.table(pack));
  }

  #deliver(open: Map<number, Pending>, frames: readonly FetchedFrame[], counters: Counters): void {
    const isExpected = frames.some(({ index }) => open.get(index)?.urgency !== 'fill');
    this.local.add(frames.map(storedItem), 'plain', isExpected);
    for (const frame of frames) {
      const { index, digest, stored } = frame;
      if (open.get(index)?.urgency === 'ahead') this.local.notePrefetched(digest, stored.length, counters);
      open.get(index)?.resolve(frame);
      open.delete(index);
      this.#pending.delete(digest);
    }
  }
}

function totalBytes(frames: readonly FetchedFrame[]): number {
  return frames.reduce((sum, { stored }) => sum + stored.length, 0);
}
