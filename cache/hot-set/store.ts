import {
  abortable,
  asBuffer,
  blake3Hex,
  eitherSignal,
  errorMessage,
  inGroupsOf,
  isKind,
  linkedAbort,
  log,
  mapConcurrent,
  present,
  type WorkOptions,
} from '../../core/index.js';
import {
  encodeHotSet,
  FRAME_PAGES,
  type HotItem,
  type HotSetHead,
  type HotSetPlan,
  hotSetHeadBytes,
  MAX_HOT_SET_PAGES,
  type RecordName,
  recordName,
  type SegmentRef,
  type SnapshotRecord,
  type Touch,
} from '../../formats/index.js';
import { fetchSegment, hotSetKey, runPageJob } from '../../repository/index.js';
import type { CountedFetcher, Fetcher, Reading } from '../fetch/fetcher.js';
import { findNeeds, type NeededFrame, type Needs, touchesWithin } from '../fetch/needs.js';
import { fetchHead, fetchSoundHead, keepHead } from './heads.js';
import { type BaseCandidate, planSharing } from './plan.js';
import { TouchList } from './touch-list.js';

/** 8 MiB. A page that was written is only likely to be read again, so a child adds few of them. */
const MAX_ADDED_PAGES = 2048;
const BATCH_FRAMES = 128;
const CONCURRENT_BATCHES = 4;

type HotBytes = HotItem & { bytes: Buffer };

/** Makes the touches the snapshot's hot set, in place of any that it had. It has no base. */
export async function storeHotSet(
  { fetcher, counters }: CountedFetcher,
  record: SnapshotRecord,
  touched: readonly Touch[],
  { signal }: WorkOptions = {},
): Promise<void> {
  using stop = linkedAbort(fetcher.signal, signal);
  const reading = { counters, signal: stop.signal };
  const list = new TouchList();
  for (const touch of touchesWithin(record, touched)) list.add(touch);
  const touches = list.take();
  const needs = await abortable(findNeeds(fetcher.mapSource(reading), record, touches), signal);
  await putHotSet(fetcher, record, { bases: [], touches, addedTouchCount: 0, packReads: [] }, needs, reading);
}

export interface InheritOptions extends WorkOptions {
  /** More pages that the child will need at its start. They replace those that were added for the parent. */
  touches?: readonly Touch[];
}

/** Gives a child its parent's hot set, storing only what changed. A failure is logged: it costs only time. */
export function inheritHotSet(
  cache: CountedFetcher,
  parent: RecordName,
  child: SnapshotRecord,
  options?: InheritOptions,
): Promise<void> {
  return prepareHotSet(cache, parent, options)(child);
}

/** As `inheritHotSet`, for a child that is still being committed. The ancestors' hot sets are read meanwhile. */
export function prepareHotSet(
  cache: CountedFetcher,
  parent: RecordName,
  options: InheritOptions = {},
): (child: SnapshotRecord) => Promise<void> {
  const lineage = readLineage(cache.fetcher, parent, eitherSignal(cache.fetcher.signal, options.signal));
  lineage.catch(() => {});
  return (child) => storeInherited(cache, lineage, child, options);
}

interface Lineage {
  head: HotSetHead | undefined;
  candidates: BaseCandidate[];
}

async function readLineage(fetcher: Fetcher, parent: RecordName, signal: AbortSignal): Promise<Lineage> {
  const head = await fetchHead(fetcher.repository, parent, signal);
  const ancestors = await Promise.all((head?.bases ?? []).map((name) => candidateOf(fetcher, name, signal)));
  return { head, candidates: [...ancestors, { name: recordName(parent), entries: head?.entries ?? [] }] };
}

async function storeInherited(
  { fetcher, counters }: CountedFetcher,
  lineage: Promise<Lineage>,
  child: SnapshotRecord,
  { touches: added, signal }: InheritOptions,
): Promise<void> {
  using stop = linkedAbort(fetcher.signal, signal);
  const reading = { counters, signal: stop.signal };
  try {
    const { head, candidates } = await lineage;
    const inherited = head?.touches ?? [];
    const recordedCount = inherited.length - (head?.addedTouchCount ?? 0);
    const list = new TouchList();
    for (const touch of touchesWithin(child, inherited.slice(0, recordedCount))) list.add(touch);
    const recorded = list.take();
    const maxPages = Math.min(MAX_HOT_SET_PAGES, list.pageCount + MAX_ADDED_PAGES);
    for (const touch of touchesWithin(child, added ?? inherited.slice(recordedCount))) list.add(touch, maxPages);
    const touches = [...recorded, ...list.take()];
    if (touches.length === 0) return;

    const needs = await abortable(findNeeds(fetcher.mapSource(reading), child, touches), signal);
    const { own, ...shared } = planSharing(needs, candidates);
    const addedTouchCount = touches.length - recorded.length;
    await putHotSet(fetcher, child, { ...shared, touches, addedTouchCount }, own, reading);
  } catch (error) {
    signal?.throwIfAborted();
    log.warn(`Snapshot ${child.id} has no hot set, so its first start is slower: ${errorMessage(error)}`);
  }
}

async function candidateOf({ repository }: Fetcher, name: RecordName, signal: AbortSignal): Promise<BaseCandidate> {
  return { name, entries: (await fetchSoundHead(repository, name, signal))?.entries ?? [] };
}

export async function putHotSet(
  fetcher: Fetcher,
  name: RecordName,
  plan: HotSetPlan,
  own: Needs,
  reading: Reading,
): Promise<void> {
  const { signal } = reading;
  const segments = await mapConcurrent(own.segments, 8, (ref) => segmentItem(fetcher, ref, signal));
  const tables = own.tables.map(
    ({ pack, table }): HotBytes => ({ kind: 'table', digest: pack.digest, mask: 0, bytes: table.bytes }),
  );
  const frames = await mapConcurrent(inGroupsOf(BATCH_FRAMES, own.frames), CONCURRENT_BATCHES, (batch) =>
    abortable(frameItems(fetcher, batch, reading), signal),
  );
  const bytes = encodeHotSet(plan, [...segments, ...tables, ...frames.flat()]);
  await fetcher.repository.backend.put(hotSetKey(name), bytes, { signal });
  keepHead(fetcher.local.disk, name, bytes.subarray(0, hotSetHeadBytes(bytes)));
}

async function segmentItem({ local, repository }: Fetcher, ref: SegmentRef, signal: AbortSignal): Promise<HotBytes> {
  const name = { kind: 'segment', digest: ref.digest, mask: 0 } as const;
  const kept = local.stored(name);
  if (kept && blake3Hex(kept) === ref.digest) return { ...name, bytes: kept };
  return { ...name, bytes: (await fetchSegment(repository, ref, signal)).bytes };
}

/** Each frame with only its hot pages. */
async function frameItems(fetcher: Fetcher, frames: readonly NeededFrame[], reading: Reading): Promise<HotBytes[]> {
  const thin = async (copies: Buffer[]): Promise<HotBytes[]> => {
    const input = frames.map(({ digest, mask }, at) => ({ digest, mask, stored: present(copies[at]) }));
    const output = await runPageJob('thin', { frames: input }, frames.length * FRAME_PAGES);
    return frames.map(({ digest, mask }, at) => {
      return { kind: 'frame', digest, mask, bytes: asBuffer(present(output.frames[at]).stored) };
    });
  };
  const fetchAlone = async (frame: NeededFrame): Promise<Buffer> =>
    (await fetcher.fetchAlone(frame.pack, frame, reading)).stored;
  const find = async (frame: NeededFrame): Promise<Buffer> =>
    fetcher.local.stored({ kind: 'frame', digest: frame.digest, mask: frame.mask }) ??
    (await fetcher.requests.request(frame.pack, frame, 'fill', reading)) ??
    fetchAlone(frame);
  try {
    return await thin(await Promise.all(frames.map(find)));
  } catch (error) {
    if (!isKind(error, 'damaged')) throw error;
    return thin(await mapConcurrent(frames, 8, fetchAlone));
  }
}
