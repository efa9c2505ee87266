import { ignoreKinds, present, sharedWork, Turns } from '../../core/index.js';
import {
  claimedMask,
  decodeWithBases,
  type Frame,
  hasSlots,
  malformed,
  type PackRef,
  type PackTable,
  type Segment,
  type SegmentRef,
} from '../../formats/index.js';
import { type FetchedFrame, fetchSegment, type Repository } from '../../repository/index.js';
import type { ItemName } from '../disk/items.js';
import type { Counters } from './counters.js';
import { FrameRequests, type Requester, type Wanted } from './frame-requests.js';
import type { LocalData } from './local-data.js';
import type { MapSource } from './needs.js';
import type { FrameWant, PeerSource } from './peer-source.js';

const MAX_FETCHES_ALONE = 64;

export interface Reading extends Requester {
  /** Resolves when a hot set that is about to bring the item has done so, or is no longer worth waiting for. */
  awaitHotSet?(name: ItemName): Promise<void> | undefined;
}

/** What a NodeCache offers to work that is no reader's. */
export interface CountedFetcher {
  fetcher: Fetcher;
  counters: Counters;
}

/** Gives verified segments, tables and frames: from this node if it has them, and otherwise fetched and kept. */
export class Fetcher {
  readonly requests: FrameRequests;
  readonly #segments = new Map<string, Promise<Segment>>();
  readonly #tables = new Map<string, Promise<PackTable>>();
  readonly #alone = new Turns(MAX_FETCHES_ALONE);

  constructor(
    readonly repository: Repository,
    readonly local: LocalData,
    readonly peers: PeerSource | undefined,
    /** Aborts when the cache is closed. Requests are shared, so no one reader may stop them. */
    readonly signal: AbortSignal,
  ) {
    this.requests = new FrameRequests(repository, local, peers, signal, (pack, requester) =>
      this.table(pack, requester),
    );
  }

  segment(ref: SegmentRef, reading: Reading): Promise<Segment> {
    const { digest } = ref;
    const find = (): Segment | undefined => this.local.segment(digest, reading.counters);
    return this.#findOrFetch({ kind: 'segment', digest }, reading, find, () =>
      sharedWork(this.#segments, digest, async () => {
        const { bytes, ...segment } = await this.requests.link.timeRequest(() =>
          fetchSegment(this.repository, ref, this.signal),
        );
        countRequest(reading, bytes);
        this.local.addSegment(digest, segment, bytes);
        return segment;
      }),
    );
  }

  table(pack: PackRef, reading: Reading): Promise<PackTable> {
    const find = (): PackTable | undefined => this.local.table(pack, reading.counters);
    return this.#findOrFetch({ kind: 'table', digest: pack.digest }, reading, find, () =>
      sharedWork(this.#tables, pack.digest, async () => {
        const table = await this.requests.link.timeRequest(() => this.repository.packs.freshTable(pack, this.signal));
        countRequest(reading, table.bytes);
        this.local.addTable(pack, table);
        return table;
      }),
    );
  }

  frame(pack: PackRef, want: Wanted, reading: Reading, onFetch?: () => void): Promise<Frame> {
    const { digest, mask } = want;
    const find = (): Frame | undefined => this.local.frame(digest, mask, reading.counters);
    return this.#findOrFetch({ kind: 'frame', digest, mask }, reading, find, async () => {
      if (!this.requests.isPending(digest)) onFetch?.();
      // The request may have been for another pack with an equal frame, or have failed on a neighbour.
      const stored = await this.requests.request(pack, want, 'miss', reading).catch(ignoreKinds('damaged'));
      return (stored && find()) ?? (await this.fetchAlone(pack, want, reading)).frame;
    });
  }

  mapSource(reading: Reading): MapSource {
    return { segment: (ref) => this.segment(ref, reading), table: (pack) => this.table(pack, reading) };
  }

  /** The slow and certain way: from the store, verified before it is kept, and repeated while it is damaged. */
  async fetchAlone(pack: PackRef, want: FrameWant, reading: Reading): Promise<{ frame: Frame; stored: Buffer }> {
    const use = ([fetched]: FetchedFrame[]): { frame: Frame; stored: Buffer } => {
      const { digest, stored, storedBases } = present(fetched);
      countRequest(reading, stored);
      for (const base of storedBases ?? []) reading.counters.add('storeBytes', base.stored.length);
      const frame = decodeWithBases({ digest, stored, storedBases });
      if (!hasSlots(frame.presentMask, want.mask)) throw malformed('frame', 'lacks a page that is in use');
      if (storedBases) return { frame, stored: this.requests.deltas.keepAlone(digest, frame, 'miss') };
      this.local.addFrame(digest, frame);
      this.local.add([{ kind: 'frame', digest, mask: claimedMask(stored), bytes: stored }], 'plain', false);
      return { frame, stored };
    };
    const { packs } = this.repository;
    const fetched = await this.#alone.take(() => packs.readFrames(pack, [want.index], use, this.signal));
    // The table that this node had may have been the cause.
    this.local.addTable(pack, await packs.table(pack));
    return fetched;
  }

  async #findOrFetch<T>(
    name: ItemName,
    reading: Reading,
    find: () => T | undefined,
    fetch: () => Promise<T>,
  ): Promise<T> {
    const found = find();
    if (found) return found;
    const wait = reading.awaitHotSet?.(name);
    if (!wait) return fetch();
    await wait;
    return find() ?? fetch();
  }
}

function countRequest({ counters }: Reading, reply: Buffer): void {
  counters.add('requests');
  counters.add('storeBytes', reply.length);
}
