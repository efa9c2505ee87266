import { isKind, isoTime, mapConcurrent, type RefName, type SnapyardError } from '../../core/index.js';
import { BUILD_CACHE_PREFIX, hasLabels, type LabelQuery, parseRefPattern } from '../names/pattern.js';
import { listRefNames, type Ref, readRef } from '../names/refs.js';
import { logicalBytesOf } from '../records.js';
import type { Repository } from '../repository.js';

/** Backends list in no set order. Sorting holds twice this many names, and lists again for each such share. */
const NAMES_PER_PASS = 500_000;
const READ_BATCH = 256;
const CONCURRENT_READS = 32;

export interface RefQuery {
  /** As `parseRefPattern` reads it. */
  pattern?: string;
  /** All must be there. */
  labels?: LabelQuery;
  /** By when the name last moved, and by the store's clock, as in retention policies. */
  olderThanMs?: number;
  newerThanMs?: number;
  /** Also true for a pattern that starts with its prefix. */
  hasBuildCache?: boolean;
  /** The last ref of the page before. */
  after?: RefName;
  limit?: number;
}

export interface FindOptions {
  signal?: AbortSignal;
  /** Lets the listing go on past a ref that cannot be read. */
  onDamage?(error: SnapyardError): void;
  namesPerPass?: number;
}

export interface RefSummary extends RefName {
  id: string;
  parent: string | null;
  createdAt: string;
  taggedAt: string;
  pinned: boolean;
  /** The sum of the parts' sizes. */
  size: number;
  labels: Record<string, string>;
}

/** The refs that match, sorted by name and then tag, in bounded memory. */
export async function* findRefs(
  repository: Repository,
  query: RefQuery = {},
  options: FindOptions = {},
): AsyncGenerator<RefSummary> {
  const { signal, onDamage } = options;
  const { labels = [], olderThanMs, newerThanMs } = query;
  const isTimed = olderThanMs !== undefined || newerThanMs !== undefined;
  const nowMs = isTimed && (await repository.exists(signal)) ? await repository.backend.nowMs({ signal }) : 0;
  const isWanted = ({ record, taggedMs }: Ref): boolean => {
    const ageMs = Math.max(0, nowMs - taggedMs);
    return (
      hasLabels(record.labels, labels) &&
      ageMs >= (olderThanMs ?? 0) &&
      ageMs < (newerThanMs ?? Number.POSITIVE_INFINITY)
    );
  };
  const read = (sortKey: string): Promise<Ref | undefined> =>
    readRef(repository, nameOf(sortKey), signal).catch((error: unknown) => {
      if (!onDamage || !isKind(error, 'damaged')) throw error;
      return void onDamage(error);
    });

  let left = query.limit ?? Number.POSITIVE_INFINITY;
  if (left === 0) return;
  const batchSize = isTimed || labels.length > 0 ? READ_BATCH : Math.min(READ_BATCH, left);
  for await (const sortKeys of sortedPasses(repository, query, options)) {
    for (let at = 0; at < sortKeys.length; at += batchSize) {
      for (const ref of await mapConcurrent(sortKeys.slice(at, at + batchSize), CONCURRENT_READS, read)) {
        if (!ref || !isWanted(ref)) continue;
        yield summarize(ref);
        if (--left === 0) return;
      }
    }
  }
}

/** A space sorts before every character of a name. */
function sortKeyOf({ name, tag }: RefName): string {
  return [name, tag].join(' ');
}

function nameOf(sortKey: string): RefName {
  const [name = '', tag = ''] = sortKey.split(' ');
  return { name, tag };
}

async function* sortedPasses(
  repository: Repository,
  query: RefQuery,
  { signal, namesPerPass = NAMES_PER_PASS }: FindOptions,
): AsyncGenerator<string[]> {
  const pattern = parseRefPattern(query.pattern ?? '*');
  const hasBuildCache = query.hasBuildCache || query.pattern?.startsWith(BUILD_CACHE_PREFIX);
  for (let after: string | undefined = query.after ? sortKeyOf(query.after) : ''; after !== undefined; ) {
    const lowest: string[] = [];
    let ceiling: string | undefined;
    for await (const name of listRefNames(repository, pattern.filter, signal)) {
      if (!pattern.matches(name) || (!hasBuildCache && name.name.startsWith(BUILD_CACHE_PREFIX))) continue;
      const sortKey = sortKeyOf(name);
      if (sortKey <= after || (ceiling !== undefined && sortKey > ceiling)) continue;
      if (lowest.push(sortKey) < 2 * namesPerPass) continue;
      lowest.sort().length = namesPerPass;
      ceiling = lowest.at(-1);
    }
    yield lowest.sort();
    after = ceiling;
  }
}

function summarize({ name, tag, record, taggedMs, pinned }: Ref): RefSummary {
  return {
    id: record.id,
    name,
    tag,
    createdAt: isoTime(record.createdMs),
    taggedAt: isoTime(taggedMs),
    parent: record.parent,
    pinned,
    size: logicalBytesOf(record),
    labels: record.labels ?? {},
  };
}
