import { LRUCache } from 'lru-cache';
import { errorCode, errorMessage, ignoreKinds, linkedAbort, log, PAGE_BYTES } from '../../core/index.js';
import {
  MAX_HOT_SET_PAGES,
  type RecordName,
  type SnapshotRecord,
  sharedLayersOf,
  type Touch,
  workingSetName,
  workingSetsOf,
} from '../../formats/index.js';
import { checkWritable, findRecord } from '../../repository/index.js';
import type { CountedFetcher, Fetcher, Reading } from '../fetch/fetcher.js';
import { findNeeds } from '../fetch/needs.js';
import { fetchSoundHead, keepHead, keptHead } from '../hot-set/heads.js';
import { putHotSet } from '../hot-set/store.js';
import {
  agesOf,
  hasNews,
  isStale,
  mayRewrite,
  merged,
  type PageKey,
  placeOf,
  touchesOf,
  usedShareOf,
  WRITE_INTERVAL_MS,
} from './page-ages.js';
import { PageMap } from './page-map.js';

/** 16 MiB. A small image may be read whole. Of a larger one a set holds a part, and a guest that read most of it scanned it. */
const SMALL_PAGES = 4096;
const MAX_SET_SHARE = 1 / 3;
const SCAN_SHARE = 1 / 2;
const MAX_WAITING = 16;

/** What one guest has read of a template or a blank, in order. */
export interface Observation {
  record: SnapshotRecord;
  touches: Touch[];
  waitedMs: number;
}

/** The pages that go into one set, and the snapshot whose map says what they hold. */
interface Lesson {
  name: RecordName;
  source: SnapshotRecord;
  read: PageKey[];
}

/** Merges what guests have read into working sets. Only addresses come from a guest: the pages are the snapshot's. */
export class Learner {
  /** The snapshots that have just had nothing to teach, or whose sets may not be written yet. */
  readonly #resting = new LRUCache<string, true>({ max: 4096, ttl: WRITE_INTERVAL_MS });
  #queue: Promise<void> = Promise.resolve();
  #waiting = 0;
  #isReadOnly = false;

  constructor(private readonly openCache: () => Promise<CountedFetcher>) {}

  /** It never fails, and drops what it cannot keep up with. */
  learn(observation: Observation, signal?: AbortSignal): Promise<void> {
    if (this.#isReadOnly || this.#waiting === MAX_WAITING) return Promise.resolve();
    this.#waiting++;
    this.#queue = this.#queue
      .then(() => this.#learn(observation, signal))
      .catch((error: unknown) => {
        this.#isReadOnly ||= errorCode(error) === 'access-denied';
        log.debug('A working set was not learnt.', { id: observation.record.id, reason: errorMessage(error) });
      })
      .finally(() => this.#waiting--);
    return this.#queue;
  }

  async #learn({ record, touches, waitedMs }: Observation, signal: AbortSignal | undefined): Promise<void> {
    if (this.#resting.has(record.id)) return;
    const { fetcher, counters } = await this.openCache();
    const { disk } = fetcher.local;
    using stop = linkedAbort(fetcher.signal, signal);
    const reading = { counters, signal: stop.signal };
    const hot = agesOf(keptHead(disk, record, 'pass'));
    const touched = [...agesOf({ touches }).keys()].filter((key) => !hot.has(key));
    const map = await PageMap.load(fetcher, record, touched, reading);
    const read = touched.filter((key) => map.addressOf(key) !== undefined);
    const { diskPages } = map;
    if (read.filter((key) => placeOf(key).part === 'disk').length > Math.max(SMALL_PAGES, diskPages * SCAN_SHARE))
      return;

    // Most sandboxes read what the sets hold already, and that is seen with no request.
    const heads = workingSetsOf(record).map((name) => keptHead(disk, name, 'pass'));
    const sets = heads.map((head) => agesOf(head));
    const hasStale = sets.some((set, at) => mayRewrite(heads[at], Date.now()) && isStale(set, read));
    if (!hasStale && !hasNews(read, (key) => sets.some((set) => set.has(key)))) return;

    await checkWritable(fetcher.repository, stop.signal);
    const maxPages = Math.min(MAX_HOT_SET_PAGES, Math.max(SMALL_PAGES, Math.floor(diskPages * MAX_SET_SHARE)));
    let hasWritten = false;
    for (const lesson of await divide(fetcher, record, map, read, reading)) {
      const isOwn = lesson.source === record;
      hasWritten =
        (await teach(fetcher, lesson, { maxPages, waitedMs, all: isOwn ? read : [] }, reading)) || hasWritten;
    }
    if (!hasWritten) this.#resting.set(record.id, true);
  }
}

/** Gives each page to the lowest of the shared prefixes that has the very same one, and the rest to the template. */
async function divide(
  fetcher: Fetcher,
  record: SnapshotRecord,
  map: PageMap,
  read: PageKey[],
  reading: Reading,
): Promise<Lesson[]> {
  const layers = await Promise.all(
    sharedLayersOf(record).map(async ({ id, dataBytes }) => {
      // Prune may have taken it from the step cache.
      const source = await findRecord(fetcher.repository, id, reading.signal).catch(ignoreKinds('damaged'));
      const within = read.filter((key) => placeOf(key).part === 'disk' && placeOf(key).page * PAGE_BYTES < dataBytes);
      return source ? [{ source, layerMap: await PageMap.load(fetcher, source, within, reading) }] : [];
    }),
  );
  let rest = read;
  const lessons = layers.flat().map(({ source, layerMap }) => {
    const isShared = (key: PageKey): boolean => layerMap.addressOf(key) === map.addressOf(key);
    const shared = rest.filter(isShared);
    rest = rest.filter((key) => !isShared(key));
    return { name: workingSetName(source.id), source, read: shared };
  });
  return [...lessons, { name: workingSetName(record.templateId ?? record.id), source: record, read: rest }];
}

/** Gives whether it wrote the set. That holds the segments under `all`, since each image has a map of its own. */
async function teach(
  fetcher: Fetcher,
  { name, source, read }: Lesson,
  { maxPages, waitedMs, all }: { maxPages: number; waitedMs: number; all: PageKey[] },
  reading: Reading,
): Promise<boolean> {
  const head = await fetchSoundHead(fetcher.repository, name, reading.signal);
  if (head) keepHead(fetcher.local.disk, name, head.bytes);
  const set = agesOf(head);
  const isChanged = hasNews(read, (key) => set.has(key)) || isStale(set, read);
  if (!isChanged || !mayRewrite(head, Date.now())) return false;

  const { touches, ages } = touchesOf(merged(set, read, maxPages));
  const maps = fetcher.mapSource(reading);
  const needs = await findNeeds(maps, source, touches);
  const { segments } = await findNeeds(maps, source, touchesOf(all.map((key) => [key, 0])).touches);
  const writes = (head?.learnt?.writes ?? 0) + 1;
  const learnt = {
    ages,
    writes,
    writtenMs: Date.now(),
    waitedMs: Math.round(waitedMs),
    usedShare: usedShareOf(set, read),
  };
  const plan = { bases: [], packReads: [], addedTouchCount: 0, touches, learnt };
  await putHotSet(fetcher, name, plan, { ...needs, segments }, reading);
  return true;
}
