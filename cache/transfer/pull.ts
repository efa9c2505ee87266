import {
  abortable,
  errorMessage,
  isKind,
  linkedAbort,
  toSnapyardError,
  unavailable,
  type WorkOptions,
} from '../../core/index.js';
import { type SnapshotRecord, type Touch, workingSetsOf } from '../../formats/index.js';
import { coverageOf, findNeeds, wholeSnapshot } from '../fetch/needs.js';
import { fetchSoundHead, keepHead } from '../hot-set/heads.js';
import { HotSetPrefetch } from '../hot-set/prefetch.js';
import type { NodeCache } from '../reading/node-cache.js';

/** The index and the open extents take the rest. To fetch more would only evict what came first. */
export const USABLE_SHARE = 0.85;

export interface PullOptions extends WorkOptions {
  /** Only the hot set and the working sets. */
  isHotOnly?: boolean;
  name?: string;
}

export interface Pulled {
  fetchedBytes: number;
  /** The part of that which came from peers. */
  peerBytes: number;
  cachedBytes: number;
  /** False when it does not all fit. */
  complete: boolean;
  hasHotSet: boolean;
  hasWorkingSet?: boolean;
}

/** Fills the cache with a snapshot, fetching only what it lacks. */
export async function pullSnapshot(
  cache: NodeCache,
  record: SnapshotRecord,
  { isHotOnly = false, name, signal, onProgress }: PullOptions = {},
): Promise<Pulled> {
  const { fetcher } = cache;
  const { disk } = fetcher.local;
  // A hot set comes in less time than a lease takes to count.
  await using reader = cache.openSnapshot(record, { name, lease: isHotOnly ? undefined : 'pull' });
  using stop = linkedAbort(fetcher.signal, signal);
  const { counters } = reader;
  const reading = { counters, signal: stop.signal };
  /** The pages that are needed of each frame. */
  const masks = new Map<string, number>();
  let roomBytes = disk.boundBytes * USABLE_SHARE;

  async function fill(batches: readonly Touch[][]): Promise<void> {
    const progress = { phase: 'Pulling', done: 0, total: 0 };
    for (const [at, touches] of batches.entries()) {
      const { frames } = await findNeeds(fetcher.mapSource(reading), record, touches);
      const missing = frames.filter(({ digest, mask, length }) => {
        if (!masks.has(digest)) roomBytes -= length;
        masks.set(digest, mask | (masks.get(digest) ?? 0));
        const item = { kind: 'frame', digest, mask } as const;
        // Reading a copy removes it if it is damaged. Several partial copies may also do.
        return roomBytes >= 0 && !(disk.has(item) && (disk.get(item) ?? disk.has(item)));
      });
      const batchEnd = missing.reduce((sum, { length }) => sum + length, progress.done);
      progress.total = Math.round((batchEnd * batches.length) / (at + 1));
      const arrivals = missing.map(async (frame) => {
        await fetcher.requests.request(frame.pack, frame, 'fill', reading).catch((error: unknown) => {
          if (!isKind(error, 'damaged') || stop.signal.aborted) throw error;
          return fetcher.fetchAlone(frame.pack, frame, reading);
        });
        progress.done += frame.length;
        onProgress?.(progress);
      });
      await Promise.all(arrivals);
      if (roomBytes < 0) return;
    }
  }

  async function pullHotSet(): Promise<boolean> {
    const hotSet = new HotSetPrefetch(fetcher, record, reading, (each) => cache.streamHotSet(each, counters, 'pull'));
    await hotSet.done;
    const { head, failure } = hotSet.own;
    if (failure && !head) throw toSnapyardError(failure);
    await fill([await hotSet.touches()]);
    return head !== undefined;
  }

  async function pullWorkingSets(): Promise<boolean> {
    const streams = workingSetsOf(record).map((name) => cache.streamHotSet(name, counters, 'pull'));
    await Promise.all(streams.map(({ done }) => done));
    for (const { kind, digest, mask } of streams.flatMap(({ head }) => head?.entries ?? []))
      if (kind === 'frame' && disk.has({ kind, digest, mask })) masks.set(digest, mask | (masks.get(digest) ?? 0));
    return streams.some(({ head }) => head);
  }

  /** The packs bring all that a hot set holds, so its head is enough to make the next start a warm one. */
  async function pullAll(): Promise<boolean> {
    const [head] = await Promise.all([
      fetchSoundHead(fetcher.repository, record, stop.signal),
      fill(wholeSnapshot(record)),
    ]);
    if (!head) return false;
    keepHead(disk, record, head.bytes);
    if (head.bases.length > 0 || roomBytes < 0) await reader.prefetchHotSet();
    return true;
  }

  const pulling = Promise.all([isHotOnly ? pullHotSet() : pullAll(), isHotOnly && pullWorkingSets()]);
  const [hasHotSet, hasWorkingSet] = await abortable(pulling, signal);
  const { cachedBytes, complete } = coverageOf(disk, masks);
  if (!complete && disk.failure) {
    const message = `The cache ${disk.folder} cannot be written: ${errorMessage(disk.failure)}.`;
    throw unavailable('cache-unwritable', message, 'Free some space there, or choose another --cache-dir.');
  }
  const { storeBytes, peerBytes } = counters.values;
  return {
    fetchedBytes: storeBytes + peerBytes,
    peerBytes,
    cachedBytes,
    complete: complete && roomBytes >= 0,
    hasHotSet,
    ...(isHotOnly && { hasWorkingSet }),
  };
}
