import type { World } from './world.js';

/** After a rest, this much of the rate may be used at once. */
const BURST_MS = 100;

/** Spaces out work so that all of it together keeps to a rate. */
export class Pace {
  #freeAtMs = Number.NEGATIVE_INFINITY;

  constructor(
    private readonly perSecond: number,
    private readonly clock: Pick<World, 'nowMs'> = { nowMs: () => performance.now() },
  ) {}

  /** How long what is already booked will take. */
  get backlogMs(): number {
    return Math.max(0, this.#freeAtMs - this.clock.nowMs());
  }

  /** Books the amount, and gives the time to wait before it is used. */
  book(amount: number): number {
    const costMs = (1000 * amount) / this.perSecond;
    this.#freeAtMs = Math.max(this.#freeAtMs, this.clock.nowMs() - BURST_MS) + costMs;
    return this.backlogMs;
  }
}
