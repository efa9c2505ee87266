import { badInput, type RefName } from '../../core/index.js';
import { BLANKS, BUILD_CACHE_PREFIX, hasLabels, isCachedStep, parseLabels, parseRefPattern } from '../names/pattern.js';
import type { Ref } from '../names/refs.js';
import { Cursor } from '../spill/cursor.js';
import type { Scan } from '../spill/scan.js';
import { sortableNumber } from '../spill/sorted-rows.js';
import type { NamedFacts } from './roots.js';

const DEFAULT_BUILD_CACHE_MS = 7 * 24 * 3_600_000;
/** Disks that sandboxes start from. They have no other name, so each counts as a template until it ages out. */
const START_DISKS = `${BUILD_CACHE_PREFIX}start`;

/** With both `keepLast` and `olderThanMs`, a tag is dropped only when both would drop it. */
export interface RetentionPolicy {
  keepLast?: number;
  olderThanMs?: number;
  /** A glob for `name` or `name:tag`. `*` stands for any text and `?` for one character. */
  match?: string;
  /** Each is KEY or KEY=VALUE. The policy sees only the tags whose snapshots have all of them. */
  labels?: readonly string[];
  /** How long a build step stays cached after its last use. By default, 7 days while a named template was made from it. */
  buildCacheMs?: number;
}

/** A ref as it was when the policy chose it. If it has changed since, it stays. */
export interface DroppedRef extends RefName {
  id: string;
  nonce: string;
  taggedMs: number;
}

/** `young` is a cached step that only the grace period keeps. */
export type Fate = 'kept' | 'young' | 'dropped';

export function isSameRef(dropped: DroppedRef, { record, taggedMs, pinned }: Ref): boolean {
  return !pinned && dropped.nonce === record.nonce && dropped.taggedMs === taggedMs;
}

/** Tells the tags that a policy governs. It throws for one that makes no sense. */
export function parseScope({
  keepLast,
  olderThanMs,
  match,
  labels = [],
}: RetentionPolicy): (ref: NamedFacts) => boolean {
  const hasPolicy = keepLast !== undefined || olderThanMs !== undefined;
  if ((match !== undefined || labels.length > 0) && !hasPolicy) {
    throw badInput(
      'bad-usage',
      `A ${match === undefined ? 'label' : 'match'} selects names for a policy, and none was given.`,
      'Add --keep-last or --older-than.',
    );
  }
  const [pattern, wanted] = [parseRefPattern(match ?? '*'), parseLabels(labels)];
  return (ref) => hasPolicy && pattern.matches(ref) && hasLabels(ref.labels, wanted);
}

/** Gives each ref its fate, once: first the names, and then the cached steps, which depend on those. */
export async function judgeRefs(
  scan: Scan,
  refs: AsyncIterable<NamedFacts>,
  policy: RetentionPolicy & { nowMs: number; graceMs: number },
  onFate: (ref: NamedFacts, fate: Fate) => void,
): Promise<void> {
  const { keepLast = 0, olderThanMs, buildCacheMs, nowMs, graceMs } = policy;
  const isGoverned = parseScope(policy);
  // S3's clock may lag what it stamped a moment ago, so an age of zero means any age.
  const isOlder = ({ taggedMs, pinned }: NamedFacts, ageMs = 0): boolean =>
    !pinned && (ageMs === 0 || taggedMs <= nowMs - ageMs);

  using governed = scan.rows<NamedFacts>();
  using stepsById = scan.rows<NamedFacts>();
  using idsInUse = scan.rows<true>();
  const noteUse = ({ id, steps = [] }: NamedFacts): void => {
    for (const used of [id, ...steps]) idsInUse.add(used, true);
  };
  const settleName = (ref: NamedFacts, isDropped: boolean): void => {
    if (!isDropped) noteUse(ref);
    onFate(ref, isDropped ? 'dropped' : 'kept');
  };
  for await (const ref of refs) {
    const { name, tag, taggedMs, createdMs } = ref;
    if (name === START_DISKS && !isOlder(ref, DEFAULT_BUILD_CACHE_MS)) noteUse(ref);
    if (isCachedStep(ref)) stepsById.add(ref.id, ref);
    else if (isGoverned(ref))
      governed.add([name, sortableNumber(taggedMs), sortableNumber(createdMs), tag].join(' '), ref);
    else settleName(ref, false);
  }

  // Each name's tags come oldest first, so one is beyond the newest once `keepLast` more have followed it.
  const newest: NamedFacts[] = [];
  for await (const [, ref] of scan.inPhase('Applying the policy', governed, governed.count)) {
    if (newest[0]?.name !== ref.name) for (const kept of newest.splice(0)) settleName(kept, false);
    const beyond = newest.push(ref) > keepLast ? newest.shift() : undefined;
    if (beyond) settleName(beyond, isOlder(beyond, olderThanMs));
  }
  for (const kept of newest) settleName(kept, false);

  const inUse = new Cursor(idsInUse);
  for await (const [id, step] of scan.inPhase('Ageing the build cache', stepsById, stepsById.count)) {
    // A blank serves any disk, for as long as there is one.
    const isWanted = step.name === BLANKS ? idsInUse.count > 0 : inUse.find(id);
    const keptMs = buildCacheMs ?? (isWanted ? DEFAULT_BUILD_CACHE_MS : undefined);
    onFate(
      step,
      isOlder(step, keptMs ?? graceMs) ? 'dropped' : keptMs === undefined && !step.pinned ? 'young' : 'kept',
    );
  }
}
