import { FIRST_DATA_BLOCK } from './constants.js';
import type { BlockRun } from './tree.js';

/** A gap smaller than this is not offered again once a request has passed it over, which keeps searches short. */
const SMALL_GAP_BLOCKS = 64;

export function blocksIn(runs: readonly BlockRun[]): number {
  return runs.reduce((sum, run) => sum + run.count, 0);
}

export function mergeRuns(runs: readonly BlockRun[]): BlockRun[] {
  const merged: BlockRun[] = [];
  for (const { start, count } of runs.toSorted((a, b) => a.start - b.start)) {
    const last = merged.at(-1);
    if (last && last.start + last.count >= start) last.count = Math.max(last.count, start + count - last.start);
    else if (count > 0) merged.push({ start, count });
  }
  return merged;
}

/** What is left of `runs` outside `taken`. Both are merged and in order. */
export function subtractRuns(runs: readonly BlockRun[], taken: readonly BlockRun[]): BlockRun[] {
  const left: BlockRun[] = [];
  let index = 0;
  for (const run of runs) {
    const end = run.start + run.count;
    let { start } = run;
    for (let next = taken[index]; next && next.start < end; next = taken[++index]) {
      if (next.start > start) left.push({ start, count: next.start - start });
      start = Math.max(start, next.start + next.count);
      if (start > end) break;
    }
    if (start < end) left.push({ start, count: end - start });
  }
  return left;
}

/** Hands out contiguous blocks, lowest first, on a disk that has no end yet. */
export class BlockAllocator {
  /** No block from here on is in use. */
  end = FIRST_DATA_BLOCK;
  /** Highest first, so that the lowest is cheap to drop. */
  #gaps: BlockRun[] = [];
  #passedOver: BlockRun[] = [];

  /** `taken` is merged, in order, and lies past FIRST_DATA_BLOCK. */
  constructor(taken: readonly BlockRun[] = []) {
    const last = taken.at(-1);
    if (last) this.end = last.start + last.count;
    this.free(subtractRuns([{ start: FIRST_DATA_BLOCK, count: this.end - FIRST_DATA_BLOCK }], taken));
  }

  /** Where `allocate` would put `count` blocks. */
  placeFor(count: number): number {
    return this.#gaps.findLast((gap) => gap.count >= count)?.start ?? this.end;
  }

  allocate(count: number): number {
    for (let index = this.#gaps.length - 1, gap = this.#gaps[index]; gap; gap = this.#gaps[--index]) {
      if (gap.count >= count) {
        gap.start += count;
        gap.count -= count;
        return gap.start - count;
      }
      if (gap.count < SMALL_GAP_BLOCKS) this.#passedOver.push(...this.#gaps.splice(index, 1));
    }
    this.end += count;
    return this.end - count;
  }

  free(runs: readonly BlockRun[]): void {
    this.#gaps = mergeRuns([...this.gaps(), ...runs]).reverse();
    this.#passedOver = [];
    const [highest] = this.#gaps;
    if (highest && highest.start + highest.count === this.end) {
      this.end = highest.start;
      this.#gaps.shift();
    }
  }

  /** The free runs below `end`, in order. */
  gaps(): BlockRun[] {
    return mergeRuns([...this.#gaps, ...this.#passedOver]);
  }
}
