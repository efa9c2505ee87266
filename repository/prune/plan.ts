import { DIGEST_BYTES, formatReference, ignoreKinds, KiB } from '../../core/index.js';
import { countBits, FRAME_PAGES, type PackRef } from '../../formats/index.js';
import type { ListedObject } from '../backends/backend.js';
import { PREFIXES } from '../keys.js';
import type { Scan } from '../spill/scan.js';
import type { SortedRows } from '../spill/sorted-rows.js';
import {
  type ClaimedObject,
  type ClaimedPack,
  packObjects,
  segmentObjects,
  snapshotObjects,
} from './claimed-objects.js';
import { CLAIMS, type Claim, graceClaim, hasAny, isKept, mergeClaims, NO_CLAIM } from './claims.js';
import type { TableFacts } from './facts.js';
import { markHotSetBases } from './hot-set-bases.js';
import { type LivePack, Marks } from './marks.js';
import { type DroppedRef, judgeRefs, type RetentionPolicy } from './retention.js';
import { flagsOfRef, markRoots, markStoredRecords, type NamedFacts } from './roots.js';

/** A pack is rewritten when that saves this share of it, which bounds the waste that prune leaves. */
const LEAST_COMPACTION_SHARE = 0.1;
const LEAST_COMPACTION_BYTES = 4 * KiB;
export const DEFAULT_GRACE_MS = 3_600_000;

export interface PlanOptions extends RetentionPolicy {
  /** The least age of what may be taken. Safety does not rest on it. */
  graceMs?: number;
}

/** An object to delete, or with `compaction` a pack to rewrite. */
export interface Garbage {
  key: string;
  size: number;
  /** `savedBytes` is exact for whole frames, and pro rata for the rest. */
  compaction?: { pack: PackRef; masks: number[]; savedBytes: number };
}

/** What only the grace period keeps. */
export interface Young {
  snapshots: number;
  bytes: number;
  /** When the last of it will be old enough, by the store's clock. */
  untilMs: number;
}

/** Its rows last as long as its scan. */
export interface PrunePlan {
  droppedRefs: SortedRows<DroppedRef>;
  /** In the order in which it may go: records, maps, packs, and last the compactions. */
  garbage: SortedRows<Garbage>;
  young: Young;
}

export function olderThan(graceMs: number, nowMs: number): (object: ListedObject) => boolean {
  return ({ modifiedMs }) => graceMs === 0 || modifiedMs <= nowMs - graceMs;
}

/** Works out what prune would do, and changes nothing. */
export async function planPrune(scan: Scan, options: PlanOptions): Promise<PrunePlan> {
  const marks = new Marks(scan);
  const { droppedRefs, claimByAge } = await markForPlan(marks, options);
  const { graceMs = DEFAULT_GRACE_MS } = options;
  const plan: PrunePlan = { droppedRefs, garbage: scan.rows(), young: { snapshots: 0, bytes: 0, untilMs: 0 } };
  const noteYoung = (bytes: number, { youngMs = 0 }: Claim): void => {
    plan.young.bytes += bytes;
    plan.young.untilMs = Math.max(plan.young.untilMs, youngMs + graceMs);
  };
  const judge = (object: ClaimedObject, order: number): void => {
    const { key, size } = object;
    const claim = mergeClaims(object.claim, claimByAge(object));
    if (!isKept(claim)) plan.garbage.add(`${order} ${key}`, { key, size });
    else if (!hasAny(claim, CLAIMS.root)) {
      noteYoung(size, claim);
      if (key.endsWith('.record')) plan.young.snapshots++;
    }
  };
  const judgePages = (pack: ClaimedPack, { ref, masks, rootMasks }: LivePack): void => {
    const { key, size, claim } = pack;
    const savedBytes = isKept(claimByAge(pack)) ? 0 : compactionBytes(pack, masks);
    if (savedBytes > 0)
      plan.garbage.add(`4 ${key}`, { key, size, compaction: { pack: ref, masks: [...masks], savedBytes } });
    // A pack with no root has been counted whole.
    const laterBytes = (hasAny(claim, CLAIMS.root) ? compactionBytes(pack, rootMasks) : 0) - savedBytes;
    if (laterBytes !== 0) noteYoung(laterBytes, mergeClaims(claim, claimByAge(pack)));
  };

  for await (const object of snapshotObjects(marks, 'Finding dead snapshots')) judge(object, 1);
  for await (const object of segmentObjects(marks, 'Finding dead maps')) judge(object, 2);
  // A damaged pack is left as it is, for check to report.
  const readIfSparse = async ({ ref, rootMasks }: LivePack, size: number): Promise<TableFacts | undefined> =>
    maySave(size, rootMasks) ? marks.readTable(ref).catch(ignoreKinds('damaged')) : undefined;
  for await (const pack of packObjects(marks, 'Finding dead pages', readIfSparse)) {
    judge(pack, 3);
    if (pack.live && isKept(pack.claim)) judgePages(pack, pack.live);
  }
  return plan;
}

/**
 * The first marking. `onRef` takes the place of marking a ref's record, and gets its claim even if the policy drops it.
 * `claimByAge` gives the claim that an object has for being young.
 */
export async function markForPlan(
  marks: Marks,
  options: PlanOptions,
  onRef = (ref: NamedFacts, claim: Claim): void => (isKept(claim) ? marks.addRecord(ref, claim, ref) : undefined),
): Promise<{ droppedRefs: SortedRows<DroppedRef>; claimByAge(object: ListedObject): Claim }> {
  const { scan } = marks;
  const { graceMs = DEFAULT_GRACE_MS } = options;
  const nowMs = await scan.repository.backend.nowMs({ signal: scan.signal });
  const isOld = olderThan(graceMs, nowMs);
  const claimIfYoung = (object: ListedObject): Claim | undefined =>
    isOld(object) ? undefined : graceClaim(object.modifiedMs);
  const claimByAge = (object: ListedObject): Claim => claimIfYoung(object) ?? NO_CLAIM;
  // Before the roots, so that what is committed meanwhile is not condemned.
  for (const prefix of [PREFIXES.packs, PREFIXES.maps, PREFIXES.snapshots]) await scan.list(prefix);

  const droppedRefs = scan.rows<DroppedRef>();
  await markRoots(marks, {
    claimOfPermit: claimIfYoung,
    markRefs: (refs) =>
      judgeRefs(scan, refs, { ...options, nowMs, graceMs }, (ref, fate) => {
        const { name, tag, id, nonce, taggedMs } = ref;
        if (fate === 'dropped') droppedRefs.add(formatReference(ref), { name, tag, id, nonce, taggedMs });
        const claims = { kept: { flags: CLAIMS.root }, young: graceClaim(taggedMs), dropped: NO_CLAIM };
        onRef(ref, mergeClaims(claims[fate], { flags: flagsOfRef(ref) }));
      }),
  });
  if (graceMs > 0) await markStoredRecords(marks, claimIfYoung);
  await marks.followRecords();
  await marks.followSegments();
  await markHotSetBases(marks, claimByAge);
  return { droppedRefs, claimByAge };
}

function maySave(size: number, masks: Uint16Array): boolean {
  const pages = masks.reduce((sum, mask) => sum + countBits(mask), 0);
  return size > LEAST_COMPACTION_BYTES && pages <= (1 - LEAST_COMPACTION_SHARE / 2) * masks.length * FRAME_PAGES;
}

/** What it saves to keep only the pages in `masks`, or 0 if that is not worth a rewrite. */
export function compactionBytes({ size, table }: ClaimedPack, masks: Uint16Array): number {
  const savedBytes = table && maySave(size, masks) ? deadBytes(table, masks) : 0;
  return savedBytes < Math.max(LEAST_COMPACTION_BYTES, size * LEAST_COMPACTION_SHARE) ? 0 : savedBytes;
}

/** The stored bytes of the pages that are present and not in `masks`. */
function deadBytes({ lengths, presentMasks }: TableFacts, masks: Uint16Array): number {
  let bytes = 0;
  for (const [index, length] of lengths.entries()) {
    const presentMask = presentMasks[index] ?? 0;
    const [held, dead] = [countBits(presentMask), countBits(presentMask & ~(masks[index] ?? 0))];
    if (dead === 0) continue;
    // A dead page's hash moves from the list into its frame, unless the whole frame goes.
    const payloadBytes = length - Math.min(length, (FRAME_PAGES - held) * DIGEST_BYTES);
    bytes += dead === held ? length + held * DIGEST_BYTES : (payloadBytes * dead) / held;
  }
  return Math.round(bytes);
}
