import type { World } from '../../core/index.js';

/** So that a run whose listings alone outlast its time still gets further than the last one. */
const LEAST_REQUESTS = 10_000;

export interface BudgetOptions {
  /** After this long, a run starts nothing new. */
  maxDurationMs?: number;
  /** The most that it deletes and rewrites, by the size of those objects. */
  maxBytes?: number;
}

/** Ends a marking. What it has read is in the memo. */
export class BudgetSpent extends Error {}

/** The limits of one run. However small they are, a run makes some progress. */
export class Budget {
  /** Whether any work has been left for the next run. */
  hasStoppedWork = false;
  readonly #deadlineMs: number;
  readonly #maxBytes: number;
  /** Of the objects in the rounds that this run has opened. */
  spentBytes = 0;
  #requests = 0;
  #hasCompacted = false;

  constructor(
    private readonly world: World,
    { maxDurationMs = Number.POSITIVE_INFINITY, maxBytes = Number.POSITIVE_INFINITY }: BudgetOptions,
  ) {
    this.#deadlineMs = world.nowMs() + maxDurationMs;
    this.#maxBytes = maxBytes;
  }

  /** For requests that the next run need not repeat. It throws once the time is up. */
  countRequests(count: number): void {
    this.#requests += count;
    if (count > 0 && this.#requests >= LEAST_REQUESTS && !this.hasTime()) throw new BudgetSpent();
  }

  /** Whether an object of this size may follow those that a list has already. The first always may. */
  hasRoom(listedBytes: number, size: number): boolean {
    const takenBytes = this.spentBytes + listedBytes;
    return takenBytes === 0 || takenBytes + size <= this.#maxBytes || this.#refuse();
  }

  mayCompact(): boolean {
    if (this.#hasCompacted) return this.hasTime();
    this.#hasCompacted = true;
    return true;
  }

  hasTime(): boolean {
    return this.world.nowMs() < this.#deadlineMs || this.#refuse();
  }

  #refuse(): false {
    this.hasStoppedWork = true;
    return false;
  }
}
