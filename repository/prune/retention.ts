import { badInput, formatReference, type RefName } from '../../core/index.js';
import { BUILD_CACHE_PREFIX, matchesRef } from '../names/pattern.js';
import { listRefs, type Ref } from '../names/refs.js';
import type { Repository } from '../repository.js';

const DEFAULT_BUILD_CACHE_MS = 7 * 24 * 3_600_000;

/** With both `keepLast` and `olderThanMs`, a tag is dropped only when both would drop it. */
export interface RetentionPolicy {
  keepLast?: number;
  olderThanMs?: number;
  /** A glob for `name` or `name:tag`. `*` stands for any text and `?` for one character. */
  match?: string;
  /** How long a build step stays cached after its last use. */
  buildCacheMs?: number;
}

/** A ref as it was when the policy chose it. If it has changed since, it stays. */
export interface DroppedRef extends RefName {
  id: string;
  nonce: string;
  taggedMs: number;
}

export function isSameRef(dropped: DroppedRef | undefined, { record, taggedMs, pinned }: Ref): boolean {
  return !pinned && dropped?.nonce === record.nonce && dropped.taggedMs === taggedMs;
}

export async function chooseDroppedRefs(
  repository: Repository,
  { keepLast, olderThanMs, match, buildCacheMs = DEFAULT_BUILD_CACHE_MS }: RetentionPolicy,
  nowMs: number,
  signal?: AbortSignal,
): Promise<DroppedRef[]> {
  const hasPolicy = keepLast !== undefined || olderThanMs !== undefined;
  if (match !== undefined && !hasPolicy) {
    throw badInput(
      'bad-usage',
      'A match selects names for a policy, and none was given.',
      'Add --keep-last or --older-than.',
    );
  }
  if (match !== undefined && !/^[\w./:*?-]+$/.test(match)) {
    throw badInput(
      'bad-glob',
      `${JSON.stringify(match)} can match no name.`,
      'Use the characters of names, with * and ?.',
    );
  }
  // S3's clock may lag what it stamped a moment ago, so an age of zero means any age.
  const isOlder = (taggedMs: number, ageMs = 0): boolean => ageMs === 0 || taggedMs <= nowMs - ageMs;
  const dropped: DroppedRef[] = [];
  const tagsByName = new Map<string, Array<DroppedRef & { createdMs: number; pinned: boolean }>>();
  for await (const ref of listRefs(repository, hasPolicy ? {} : { namePrefix: BUILD_CACHE_PREFIX }, signal)) {
    const { name, tag, taggedMs, pinned, record } = ref;
    const entry = { name, tag, taggedMs, id: record.id, nonce: record.nonce, createdMs: record.createdMs, pinned };
    if (name.startsWith(BUILD_CACHE_PREFIX) && !pinned && isOlder(taggedMs, buildCacheMs)) {
      dropped.push(entry);
    } else if (hasPolicy && (match === undefined || matchesRef(match, ref))) {
      if (!tagsByName.has(name)) tagsByName.set(name, []);
      tagsByName.get(name)?.push(entry);
    }
  }
  for (const tags of tagsByName.values()) {
    tags.sort((a, b) => b.taggedMs - a.taggedMs || b.createdMs - a.createdMs || (a.tag < b.tag ? 1 : -1));
    for (const entry of tags.slice(keepLast ?? 0))
      if (!entry.pinned && isOlder(entry.taggedMs, olderThanMs)) dropped.push(entry);
  }
  return dropped.sort((a, b) => (formatReference(a) < formatReference(b) ? -1 : 1));
}
