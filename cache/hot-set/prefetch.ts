import { logFailure } from '../../core/index.js';
import type { PackRead, RecordName, SnapshotRecord, Touch } from '../../formats/index.js';
import type { ItemName } from '../disk/items.js';
import type { Fetcher, Reading } from '../fetch/fetcher.js';
import type { Requester } from '../fetch/frame-requests.js';
import { findNeeds, touchesWithin } from '../fetch/needs.js';
import type { HotSetStream } from './stream.js';

/** A read of what is missing then meets the error itself. */
const onFailure = logFailure('Prefetching failed', 'debug');

/** Loads all that one snapshot's start needs: its hot set, and then its bases and pack reads side by side. */
export class HotSetPrefetch {
  readonly own: HotSetStream;
  /** Never rejects. */
  readonly done: Promise<void>;
  readonly #reading: Reading;
  #bases: HotSetStream[] | undefined;
  #packReadsQueued: Promise<unknown> | undefined;
  readonly #arrivals: Array<Promise<unknown>> = [];
  #isDone = false;

  constructor(
    private readonly fetcher: Fetcher,
    private readonly record: SnapshotRecord,
    requester: Requester,
    private readonly openStream: (name: RecordName) => HotSetStream,
  ) {
    this.#reading = { ...requester, awaitHotSet: (name) => this.awaitItem(name) };
    this.own = openStream(record);
    this.done = this.#run()
      .catch(onFailure)
      .finally(() => {
        this.#isDone = true;
      });
  }

  /** Empty without a hot set. */
  async touches(): Promise<Touch[]> {
    await this.own.opened.wait();
    return touchesWithin(this.record, this.own.head?.touches ?? []);
  }

  awaitItem(name: ItemName): Promise<void> | undefined {
    return this.#isDone ? undefined : this.#awaitItem(name);
  }

  async #awaitItem(name: ItemName): Promise<void> {
    const { local, requests } = this.fetcher;
    await this.own.awaitEntry(name);
    if (name.kind === 'frame') await this.#queuePackReads();
    for (const base of this.#openBases()) {
      if (local.has(name) || requests.isPending(name.digest)) return;
      await base.awaitEntry(name);
    }
  }

  #openBases(): HotSetStream[] {
    this.#bases ??= this.own.head?.bases.map(this.openStream);
    return this.#bases ?? [];
  }

  async #run(): Promise<void> {
    await this.own.opened.wait();
    const streams = [this.own, ...this.#openBases()];
    await this.#queuePackReads();
    await Promise.all([...this.#arrivals.splice(0), ...streams.map(({ done }) => done)]);
    if (!this.own.head || streams.every(({ head, failure }) => head && !failure)) return;
    // The touches are known, so what a lost or damaged object held can come from the packs.
    const { frames } = await findNeeds(this.fetcher.mapSource(this.#reading), this.record, await this.touches());
    const missing = frames.filter(({ digest, mask }) => !this.fetcher.local.has({ kind: 'frame', digest, mask }));
    await Promise.all(missing.map((frame) => this.fetcher.requests.request(frame.pack, frame, 'ahead', this.#reading)));
  }

  /** Resolves when the requests are queued, so that a miss can join them. */
  #queuePackReads(): Promise<unknown> | undefined {
    const { head } = this.own;
    this.#packReadsQueued ??=
      head && Promise.all(head.packReads.map((read) => this.#queuePackRead(read).catch(onFailure)));
    return this.#packReadsQueued;
  }

  async #queuePackRead({ pack, frames }: PackRead): Promise<void> {
    const table = await this.fetcher.table(pack, this.#reading);
    for (const { index, mask } of frames) {
      const digest = table.frames[index]?.digest;
      if (digest === undefined || this.fetcher.local.disk.has({ kind: 'frame', digest, mask }, 'reuse')) continue;
      this.#arrivals.push(
        this.fetcher.requests.request(pack, { index, digest, mask }, 'ahead', this.#reading).catch(onFailure),
      );
    }
  }
}
