import { LRUCache } from 'lru-cache';
import { abortable, errorCode, errorMessage, ignoreKinds, linkedAbort, log, PAGE_BYTES } from '../../core/index.js';
import {
  type HotSetHead,
  MAX_HOT_SET_PAGES,
  type RecordName,
  type SnapshotRecord,
  sharedLayersOf,
  type Touch,
  templateIdOf,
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

/** What one guest has read of a snapshot, in order. */
export interface Observation {
  record: SnapshotRecord;
  touches: Touch[];
  waitedMs: number;
  /** The guest had read more before, as a fork's parent has. So nothing is forgotten on its account. */
  isPartial?: boolean;
}

/** The pages that go into one set, and the snapshot whose map says what they hold. */
interface Lesson {
  name: RecordName;
  source: SnapshotRecord;
  read: PageKey[];
  /** How many pages of the disk the set could be drawn from. */
  diskPages: number;
}

/** Merges what guests have read into working sets. Only addresses come from a guest: the pages are a template's. */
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
      .then(() => abortable(this.#learn(observation, signal), signal))
      .catch((error: unknown) => {
        this.#isReadOnly ||= errorCode(error) === 'access-denied';
        log.debug('A working set was not learnt.', { id: observation.record.id, reason: errorMessage(error) });
      })
      .finally(() => this.#waiting--);
    return this.#queue;
  }

  async #learn(observation: Observation, signal: AbortSignal | undefined): Promise<void> {
    const { record, touches } = observation;
    if (this.#resting.has(record.id)) return;
    const { fetcher, counters } = await this.openCache();
    const { disk } = fetcher.local;
    using stop = linkedAbort(fetcher.signal, signal);
    const reading = { counters, signal: stop.signal };
    const hot = agesOf(keptHead(disk, record, 'pass'));
    const touched = [...agesOf({ touches }).keys()].filter((key) => !hot.has(key));
    const map = await PageMap.load((ref) => fetcher.segment(ref, reading), record, touched);
    const read = touched.filter((key) => map.addressOf(key) !== undefined);
    const { diskPages } = map;
    if (read.filter((key) => placeOf(key).part === 'disk').length > Math.max(SMALL_PAGES, diskPages * SCAN_SHARE))
      return;

    // Most sandboxes read what the sets hold already, and that is seen with no request.
    const heads = workingSetsOf(record).map((name) => keptHead(disk, name, 'pass'));
    const sets = heads.map((head) => agesOf(head));
    const isNew = hasNews(read, sets) && heads.some((head) => mayRewrite(head, 'news'));
    if (!isNew && !heads.some((head) => isOutdated(head, read, observation))) return;

    await checkWritable(fetcher.repository, stop.signal);
    let hasWritten = false;
    for (const lesson of await divide(fetcher, record, map, read, reading))
      hasWritten =
        (await teach(fetcher, lesson, observation, lesson.source === record ? read : [], reading)) || hasWritten;
    if (!hasWritten) this.#resting.set(record.id, true);
  }
}

function isOutdated(head: HotSetHead | undefined, read: readonly PageKey[], { isPartial }: Observation): boolean {
  return !isPartial && mayRewrite(head, 'staleness') && isStale(agesOf(head), read);
}

/**
 * Gives each page to the lowest of the shared prefixes that has the very same one, and then to the template.
 * What only a sandbox's snapshot has, a guest has written, and goes nowhere.
 */
async function divide(
  fetcher: Fetcher,
  record: SnapshotRecord,
  map: PageMap,
  read: PageKey[],
  reading: Reading,
): Promise<Lesson[]> {
  const templateId = templateIdOf(record);
  const tiers = [...sharedLayersOf(record), ...(templateId ? [{ id: templateId, dataBytes: Infinity }] : [])];
  const lessons: Lesson[] = [];
  let [rest, lowerPages] = [read, 0];
  for (const { id, dataBytes } of tiers) {
    const [name, endPage] = [workingSetName(id), Math.min(dataBytes / PAGE_BYTES, map.diskPages)];
    const source =
      id === record.id
        ? record
        : await findRecord(fetcher.repository, id, reading.signal).catch(ignoreKinds('damaged'));
    const tierMap =
      source === record ? map : source && (await PageMap.load((ref) => fetcher.segment(ref, reading), source, rest));
    // Prune may have taken the snapshot, and left its set as it is.
    const kept = source ? undefined : agesOf(keptHead(fetcher.local.disk, name, 'pass'));
    const isShared = (key: PageKey): boolean => kept?.has(key) ?? tierMap?.addressOf(key) === map.addressOf(key);
    if (source) {
      lessons.push({ name, source, read: rest.filter(isShared), diskPages: endPage - lowerPages });
      lowerPages = endPage;
    }
    rest = rest.filter((key) => !isShared(key));
  }
  return lessons;
}

/** Gives whether it wrote the set. That holds the segments under `all`, since each image has a map of its own. */
async function teach(
  fetcher: Fetcher,
  { name, source, read, diskPages }: Lesson,
  observation: Observation,
  all: PageKey[],
  reading: Reading,
): Promise<boolean> {
  const head = await fetchSoundHead(fetcher.repository, name, reading.signal);
  if (head) keepHead(fetcher.local.disk, name, head.bytes);
  const set = agesOf(head);
  if (!(hasNews(read, [set]) && mayRewrite(head, 'news')) && !isOutdated(head, read, observation)) return false;

  const maxPages = Math.min(MAX_HOT_SET_PAGES, Math.max(SMALL_PAGES, Math.floor(diskPages * MAX_SET_SHARE)));
  const { touches, ages } = touchesOf(merged(set, read, maxPages, observation.isPartial ? 0 : 1));
  const maps = fetcher.mapSource(reading);
  const needs = await findNeeds(maps, source, touches);
  const { segments } = await findNeeds(maps, source, touchesOf(all.map((key) => [key, 0])).touches);
  const writes = (head?.learnt?.writes ?? 0) + 1;
  const waitedMs = Math.round(observation.waitedMs);
  const learnt = { ages, writes, writtenMs: Date.now(), waitedMs, usedShare: usedShareOf(set, read) };
  const plan = { bases: [], packReads: [], addedTouchCount: 0, touches, learnt };
  await putHotSet(fetcher, name, plan, { ...needs, segments }, reading);
  return true;
}
