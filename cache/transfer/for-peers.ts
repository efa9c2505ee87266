// What a node can give to its peers: frames and hot sets, and never foreign data.
import { asBuffer, logFailure, present } from '../../core/index.js';
import {
  claimedMask,
  encodeHotSet,
  FRAME_PAGES,
  type HotSetHead,
  type PackRef,
  type RecordName,
} from '../../formats/index.js';
import { runPageJob } from '../../repository/index.js';
import type { LocalData } from '../fetch/local-data.js';
import type { FrameWant } from '../fetch/peer-source.js';
import { keptHead } from '../hot-set/heads.js';
import type { NodeCache } from '../reading/node-cache.js';

export interface PeerTerms {
  /** Whether to fetch what this node lacks. */
  mayFetch: boolean;
  isUrgent: boolean;
}

/** One for each want, undefined where it could not be had. The receiver verifies them. */
export async function framesForPeer(
  { fetcher, counters }: NodeCache,
  pack: PackRef,
  wants: readonly FrameWant[],
  { mayFetch, isUrgent }: PeerTerms,
): Promise<Array<Buffer | undefined>> {
  const reading = { counters, signal: fetcher.signal };
  const find = ({ digest, mask }: FrameWant): Buffer | undefined =>
    fetcher.local.stored({ kind: 'frame', digest, mask });
  const held = wants.map(find);
  if (!mayFetch || !held.includes(undefined)) return held;
  // The peer then asks the store itself, and meets the error there.
  const onFailure = logFailure('A frame was not fetched for a peer', 'debug');
  const table = await fetcher.table(pack, reading).catch(onFailure);
  const frames = wants.map(async (want, at) => {
    const stored = held[at] ?? find(want);
    if (stored || table?.frames[want.index]?.digest !== want.digest) return stored;
    return fetcher.requests.request(pack, want, isUrgent ? 'miss' : 'fill', reading).catch(onFailure);
  });
  return Promise.all(frames);
}

/** The hot set's object, put together again from the cache. */
export async function hotSetForPeer(cache: NodeCache, name: RecordName, terms: PeerTerms): Promise<Buffer | undefined> {
  const { local } = cache.fetcher;
  const held = await assemble(local, keptHead(local.disk, name));
  if (held || !terms.mayFetch) return held;
  const stream = cache.streamHotSet(name, cache.counters, terms.isUrgent ? 'start' : 'pull');
  await stream.done;
  return assemble(local, stream.head);
}

async function assemble(local: LocalData, head: HotSetHead | undefined): Promise<Buffer | undefined> {
  if (!head) return undefined;
  const items = [];
  for (const entry of head.entries) {
    const bytes = local.stored(entry);
    if (!bytes) return undefined;
    items.push({ ...entry, bytes });
  }
  // A node that built or pulled the snapshot has whole frames.
  const thick = items.filter(({ kind, bytes, mask }) => kind === 'frame' && claimedMask(bytes) !== mask);
  const frames = thick.map(({ digest, mask, bytes }) => ({ digest, mask, stored: bytes }));
  const thinned = await runPageJob('thin', { frames }, frames.length * FRAME_PAGES);
  for (const [at, item] of thick.entries()) item.bytes = asBuffer(present(thinned.frames[at]).stored);
  return encodeHotSet(head, items);
}
