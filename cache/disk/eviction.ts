import { LANE_COUNT, LANES } from './lane.js';

/** Proven data may hold this much of the cache against newer data. */
const PROTECTED_SHARE = 0.5;
const PROTECTION_MS = 7 * 24 * 3_600_000;

export interface ExtentFacts {
  extent: number;
  /** What it takes up, or may still grow to. */
  bytes: number;
  lastUsedMs: number;
  /** Something in it was read after the reading that fetched it. */
  wasReused: boolean;
}

/**
 * The extents in the order in which they should go. Those that were written and never read again go before
 * hot sets and reused data, which is why a scan evicts little but itself. Those still being written go last.
 */
export function evictionOrder(extents: readonly ExtentFacts[], budgetBytes: number, nowMs: number): ExtentFacts[] {
  const newestOfLane: number[] = [];
  for (const { extent } of extents) {
    newestOfLane[extent % LANE_COUNT] = Math.max(extent, newestOfLane[extent % LANE_COUNT] ?? 0);
  }
  const open: ExtentFacts[] = [];
  const kept: ExtentFacts[] = [];
  const others: ExtentFacts[] = [];
  let keptBytes = 0;
  for (const facts of extents.toSorted((a, b) => b.lastUsedMs - a.lastUsedMs || b.extent - a.extent)) {
    const isProven = facts.wasReused || facts.extent % LANE_COUNT === LANES.hot;
    const hasRoom = keptBytes + facts.bytes <= budgetBytes * PROTECTED_SHARE;
    if (newestOfLane.includes(facts.extent)) {
      open.push(facts);
    } else if (isProven && hasRoom && nowMs - facts.lastUsedMs < PROTECTION_MS) {
      kept.push(facts);
      keptBytes += facts.bytes;
    } else {
      others.push(facts);
    }
  }
  return [...open, ...kept, ...others].reverse();
}
