// A working set's pages as one map, and the rules by which a sandbox's reads change it.
import type { HotSetHead, Touch } from '../../formats/index.js';

const PARTS = ['disk', 'memory'];
/** A page is forgotten when so many writes in a row came from sandboxes that had not read it. */
const MAX_AGE = 3;
const LEAST_NEW_PAGES = 32;
const LEAST_NEW_SHARE = 0.05;
const MAX_UNREAD_SHARE = 1 / 3;
/** The first rollouts of an image teach the most. After those, a set is written only so often, by the whole cluster. */
const FIRST_WRITES = 6;
export const WRITE_INTERVAL_MS = 600_000;

/** A page of the disk or of memory, as one number. */
export type PageKey = number;
/** In the order in which the pages are fetched. */
export type PageAges = Map<PageKey, number>;

export function placeOf(key: PageKey): { part: string; page: number } {
  return { part: key % 2 ? 'memory' : 'disk', page: Math.floor(key / 2) };
}

export function agesOf({ touches = [], learnt }: Partial<Pick<HotSetHead, 'touches' | 'learnt'>> = {}): PageAges {
  const ages: PageAges = new Map();
  for (const [at, { part, page, count }] of touches.entries()) {
    const kind = PARTS.indexOf(part);
    for (let next = page; kind >= 0 && next < page + count; next++) ages.set(2 * next + kind, learnt?.ages[at] ?? 0);
  }
  return ages;
}

export function touchesOf(pages: Iterable<[PageKey, age: number]>): { touches: Touch[]; ages: Buffer } {
  const [touches, ages]: [Touch[], number[]] = [[], []];
  for (const [key, age] of pages) {
    const [{ part, page }, last] = [placeOf(key), touches.at(-1)];
    if (last?.part === part && last.page + last.count === page && ages.at(-1) === age) last.count++;
    else {
      touches.push({ part, page, count: 1 });
      ages.push(age);
    }
  }
  return { touches, ages: Buffer.from(ages) };
}

/** Only news may use up the first writes. Otherwise a few idle sandboxes would erase what a real one has taught. */
export function mayRewrite(head: HotSetHead | undefined, reason: 'news' | 'staleness'): boolean {
  const { writes = 0, writtenMs = 0 } = head?.learnt ?? {};
  return (reason === 'news' && writes < FIRST_WRITES) || Math.abs(Date.now() - writtenMs) > WRITE_INTERVAL_MS;
}

/** A page that the next write would forget counts as new. */
export function hasNews(read: readonly PageKey[], sets: readonly PageAges[]): boolean {
  const news = read.filter((key) => sets.every((set) => (set.get(key) ?? MAX_AGE) >= MAX_AGE - 1));
  return news.length >= Math.max(LEAST_NEW_PAGES, read.length * LEAST_NEW_SHARE);
}

/** Undefined for a set that is empty. */
export function usedShareOf(set: PageAges, read: readonly PageKey[]): number | undefined {
  return set.size > 0 ? read.filter((key) => set.has(key)).length / set.size : undefined;
}

export function isStale(set: PageAges, read: readonly PageKey[]): boolean {
  return Math.min(set.size, read.length) >= LEAST_NEW_PAGES && (usedShareOf(set, read) ?? 1) < 1 - MAX_UNREAD_SHARE;
}

/** What was just read comes first, and the oldest are the first to be left out. */
export function merged(set: PageAges, read: readonly PageKey[], maxPages: number, ageing = 1): PageAges {
  const fresh: PageAges = new Map(read.map((key) => [key, 0]));
  const older = [...set]
    .filter(([key, age]) => !fresh.has(key) && age + ageing < MAX_AGE)
    .sort(([, a], [, b]) => a - b);
  return new Map([...fresh, ...older.map(([key, age]): [PageKey, number] => [key, age + ageing])].slice(0, maxPages));
}
