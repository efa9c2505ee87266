import { badInput, formatReference, type RefName } from '../../core/index.js';
import { BLANKS, BUILD_CACHE_PREFIX, parseRefPattern } from '../names/pattern.js';
import { listRefs, type Ref } from '../names/refs.js';
import type { Repository } from '../repository.js';

const DEFAULT_BUILD_CACHE_MS = 7 * 24 * 3_600_000;
/** Disks that sandboxes start from. They have no other name, so each counts as a template until it ages out. */
const START_DISKS = `${BUILD_CACHE_PREFIX}start`;

/** With both `keepLast` and `olderThanMs`, a tag is dropped only when both would drop it. */
export interface RetentionPolicy {
  keepLast?: number;
  olderThanMs?: number;
  /** A glob for `name` or `name:tag`. `*` stands for any text and `?` for one character. */
  match?: string;
  /** How long a build step stays cached after its last use. By default, 7 days while a named template was made from it. */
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

type Candidate = DroppedRef & { createdMs: number; pinned: boolean; steps: readonly string[] };

export async function chooseDroppedRefs(
  repository: Repository,
  policy: RetentionPolicy,
  { nowMs, graceMs }: { nowMs: number; graceMs: number },
  signal?: AbortSignal,
): Promise<DroppedRef[]> {
  const { keepLast, olderThanMs, match, buildCacheMs } = policy;
  const hasPolicy = keepLast !== undefined || olderThanMs !== undefined;
  if (match !== undefined && !hasPolicy) {
    throw badInput(
      'bad-usage',
      'A match selects names for a policy, and none was given.',
      'Add --keep-last or --older-than.',
    );
  }
  const pattern = parseRefPattern(match ?? '*');
  // S3's clock may lag what it stamped a moment ago, so an age of zero means any age.
  const isOlder = ({ taggedMs, pinned }: Candidate, ageMs = 0): boolean =>
    !pinned && (ageMs === 0 || taggedMs <= nowMs - ageMs);

  const cached = await listCandidates(repository, true, signal);
  const named = hasPolicy || cached.length > 0 ? await listCandidates(repository, false, signal) : [];
  const governed = named.filter((ref) => hasPolicy && pattern.matches(ref));
  const dropped = new Set(beyondNewest(governed, keepLast ?? 0).filter((ref) => isOlder(ref, olderThanMs)));

  const startDisks = cached.filter((step) => step.name === START_DISKS && !isOlder(step, DEFAULT_BUILD_CACHE_MS));
  const inUse = new Set([...named, ...startDisks].flatMap((ref) => (dropped.has(ref) ? [] : [ref.id, ...ref.steps])));
  for (const step of cached) {
    // A blank serves any disk, for as long as there is one.
    const isWanted = step.name === BLANKS ? inUse.size > 0 : inUse.has(step.id);
    const keptMs = buildCacheMs ?? (isWanted ? DEFAULT_BUILD_CACHE_MS : graceMs);
    if (isOlder(step, keptMs)) dropped.add(step);
  }
  return [...dropped].sort((a, b) => (formatReference(a) < formatReference(b) ? -1 : 1));
}

export function isCachedStep({ name }: RefName): boolean {
  return name.startsWith(BUILD_CACHE_PREFIX);
}

async function listCandidates(repository: Repository, areSteps: boolean, signal?: AbortSignal): Promise<Candidate[]> {
  const candidates: Candidate[] = [];
  for await (const ref of listRefs(repository, areSteps ? { namePrefix: BUILD_CACHE_PREFIX } : {}, signal)) {
    const { name, tag, taggedMs, pinned, record } = ref;
    const { id, nonce, createdMs, steps = [] } = record;
    if (isCachedStep(ref) === areSteps) candidates.push({ name, tag, taggedMs, pinned, id, nonce, createdMs, steps });
  }
  return candidates;
}

/** All but each name's newest `count` tags. */
function beyondNewest(refs: readonly Candidate[], count: number): Candidate[] {
  const seen = new Map<string, number>();
  return refs
    .toSorted((a, b) => b.taggedMs - a.taggedMs || b.createdMs - a.createdMs || (a.tag < b.tag ? 1 : -1))
    .filter(({ name }) => {
      const newer = seen.get(name) ?? 0;
      seen.set(name, newer + 1);
      return newer >= count;
    });
}
