import type { World } from '../core/index.js';

/** A node that has been idle may send this much of its rate at once. */
const BURST_MS = 100;

/** Spaces out uploads so that all of them together keep to a rate. */
export class UploadLimit {
  #freeAtMs = Number.NEGATIVE_INFINITY;

  constructor(
    private readonly bytesPerSecond: number,
    private readonly clock: Pick<World, 'nowMs'>,
  ) {}

  /** How long what is already booked will take. */
  get backlogMs(): number {
    return Math.max(0, this.#freeAtMs - this.clock.nowMs());
  }

  /** Books the bytes, and gives the time to wait before they are sent. */
  book(bytes: number): number {
    const costMs = (1000 * bytes) / this.bytesPerSecond;
    this.#freeAtMs = Math.max(this.#freeAtMs, this.clock.nowMs() - BURST_MS) + costMs;
    return this.backlogMs;
  }
}
