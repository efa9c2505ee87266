import { crc32 } from 'node:zlib';
import { errorCode, errorMessage, Gate, isKind, log, MiB, retry } from '../../core/index.js';
import {
  claimedMask,
  decodeFrame,
  decodeHotSetHead,
  HOT_SET_PREFIX_BYTES,
  type HotEntry,
  type HotSetHead,
  hotSetHeadBytes,
  isWorkingSet,
  malformed,
  type RecordName,
} from '../../formats/index.js';
import { hotSetKey } from '../../repository/index.js';
import type { Item, ItemName } from '../disk/items.js';
import { ByteQueue } from '../fetch/byte-queue.js';
import type { Counters } from '../fetch/counters.js';
import type { Fetcher } from '../fetch/fetcher.js';
import { keepHead, keptHead } from './heads.js';

const STORE_ATTEMPTS = 4;
/** A miss waits this long for an entry wherever in the stream it lies: about what a request of its own would take. */
const PATIENCE_MS = 100;
/** It waits on for an entry that is this close, for as long as the stream moves. */
const NEAR_BYTES = 2 * MiB;
const STALLED_MS = 1000;
const LEAST_PATIENCE_MS = 20;
/** Of the cache, since a start may use five. The rest of a working set that is larger is left in the store. */
const MAX_WORKING_SET_SHARE = 1 / 8;
const MAX_WORKING_SET_BYTES = 256 * MiB;

/** A start trusts the head that this node has kept, and a pull looks for a newer one. */
export type StreamPurpose = 'start' | 'pull';

interface Expected {
  entry: HotEntry;
  /** Where its bytes end, counted from the first entry. */
  end: number;
  arrival?: Gate;
}

/** Brings into the cache what it lacks of one hot set or working set. It makes no request when it lacks nothing. */
export class HotSetStream {
  /** Undefined when there is no hot set, or it cannot be read. */
  head: HotSetHead | undefined;
  /** Opens when `head` is known and `awaitEntry` can tell what is coming. */
  readonly opened = new Gate();
  /** Never rejects. */
  readonly done: Promise<void>;
  /** Why some of it is missing. */
  failure: unknown;
  readonly #startedMs = performance.now();
  #expected = new Map<string, Expected>();
  #position = 0;
  #movedAtMs = this.#startedMs;

  constructor(
    private readonly fetcher: Fetcher,
    private readonly name: RecordName,
    private readonly counters: Counters,
    purpose: StreamPurpose,
  ) {
    this.done = this.#run(purpose)
      .catch((error: unknown) => {
        this.failure = error;
        log.debug('A hot set could not be read.', { id: name.id, reason: errorMessage(error) });
      })
      .finally(() => {
        this.#expect(new Map());
        this.opened.open();
      });
  }

  /** Resolves once the entry that holds any of `name` has arrived, or when a request would be quicker. */
  async awaitEntry({ kind, digest, mask = 0 }: ItemName): Promise<void> {
    // A working set is only a guess, so its time is counted in what a request is known to take.
    const latencyMs = isWorkingSet(this.name) ? this.fetcher.requests.link.latencyMs : undefined;
    const patienceMs = Math.max(LEAST_PATIENCE_MS, latencyMs ?? PATIENCE_MS);
    const stalledMs = isWorkingSet(this.name) ? 3 * patienceMs : STALLED_MS;
    await this.opened.wait(this.#startedMs + stalledMs - performance.now());
    const expected = this.#expected.get(kind + digest);
    if (!expected || (kind === 'frame' && (expected.entry.mask & mask) === 0)) return;
    expected.arrival ??= new Gate();
    const isMoving = (): boolean => performance.now() - this.#movedAtMs < stalledMs;
    while (isMoving() && !(await expected.arrival.wait(patienceMs))) {
      if (expected.end - this.#position > NEAR_BYTES) return;
    }
  }

  async #run(purpose: StreamPurpose): Promise<void> {
    const { local, peers, repository, requests, signal } = this.fetcher;
    this.head = purpose === 'start' ? keptHead(local.disk, this.name) : undefined;
    if (this.head && this.#wanted(this.head).every((entry) => local.disk.has(entry, 'reuse'))) return;

    // A peer may hold an older working set.
    const asked = purpose === 'pull' && isWorkingSet(this.name) ? undefined : peers;
    const fromPeer = await asked?.hotSet(this.name, { isUrgent: purpose === 'start', signal });
    try {
      if (fromPeer) return await this.#read(fromPeer.chunks, 'peerBytes');
    } catch (error) {
      if (isKind(error, 'damaged')) fromPeer?.blame();
      log.debug("A peer's hot set could not be read.", { reason: errorMessage(error) });
    }
    const fromStore = async (): Promise<void> => {
      this.counters.add('requests');
      const chunks = await requests.link.timeRequest(() => repository.backend.stream(hotSetKey(this.name), { signal }));
      if (chunks) await this.#read(chunks, 'storeBytes');
    };
    const onFailure = (error: unknown, failures: number): undefined => {
      const mayPass = isKind(error, 'damaged') || errorCode(error) === 'object-changed';
      if (!mayPass || failures === STORE_ATTEMPTS) throw error;
    };
    await retry(fromStore, { firstPauseMs: 0, onFailure });
  }

  async #read(chunks: AsyncIterable<Buffer>, source: 'storeBytes' | 'peerBytes'): Promise<void> {
    const { local } = this.fetcher;
    await using queue = new ByteQueue(chunks, (count) => {
      this.counters.add(source, count);
      if (isWorkingSet(this.name)) this.counters.add('workingSetBytes', count);
      this.#movedAtMs = performance.now();
    });
    const { entries } = await this.#readHead(queue);
    const endOfLast = [...this.#expected.values()].at(-1)?.end ?? 0;
    let batch: Item[] = [];
    const flush = (): void => {
      local.add(batch, isWorkingSet(this.name) ? 'plain' : 'hot', true);
      for (const { kind, digest, bytes } of batch) {
        if (kind === 'frame') local.notePrefetched(digest, bytes.length, this.counters);
        this.#expected.get(kind + digest)?.arrival?.open();
        this.#expected.delete(kind + digest);
      }
      batch = [];
    };
    for (const entry of entries) {
      if (this.#position >= endOfLast) break;
      if (queue.length < entry.length) {
        flush();
        await queue.fill(entry.length);
      }
      const bytes = queue.take(entry.length);
      this.#position += entry.length;
      if (!this.#expected.has(entry.kind + entry.digest) || crc32(bytes) !== entry.checksum) continue;
      if (entry.kind === 'frame' && claimedMask(bytes) !== entry.mask) continue;
      // What a peer made up would be found when it is read, but must not be passed on to other peers before that.
      if (source === 'peerBytes' && entry.kind === 'frame') decodeFrame(bytes, entry.digest);
      batch.push({ kind: entry.kind, digest: entry.digest, mask: entry.mask, checksum: entry.checksum, bytes });
    }
    flush();
    if (this.#expected.size > 0) throw malformed('hot set', 'has an entry that fails its checksum');
  }

  async #readHead(queue: ByteQueue): Promise<HotSetHead> {
    const { disk } = this.fetcher.local;
    await queue.fill(HOT_SET_PREFIX_BYTES);
    const headBytes = hotSetHeadBytes(queue.peek(HOT_SET_PREFIX_BYTES));
    await queue.fill(headBytes);
    const bytes = queue.take(headBytes);
    const head = decodeHotSetHead(bytes);
    keepHead(disk, this.name, bytes);

    const expected = new Map<string, Expected>();
    let end = 0;
    for (const entry of this.#wanted(head)) {
      end += entry.length;
      if (!disk.has(entry, 'reuse')) expected.set(entry.kind + entry.digest, { entry, end });
    }
    this.head = head;
    this.#expect(expected);
    this.opened.open();
    return head;
  }

  #wanted({ entries }: HotSetHead): HotEntry[] {
    if (!isWorkingSet(this.name)) return entries;
    let roomBytes = Math.min(MAX_WORKING_SET_BYTES, this.fetcher.local.disk.boundBytes * MAX_WORKING_SET_SHARE);
    return entries.filter(({ length }) => {
      roomBytes -= length;
      return roomBytes >= 0;
    });
  }

  #expect(expected: Map<string, Expected>): void {
    for (const { arrival } of this.#expected.values()) arrival?.open();
    this.#expected = expected;
    this.#position = 0;
  }
}
