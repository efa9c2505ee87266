import { createHash } from 'node:crypto';
import { setImmediate as yieldToPromises } from 'node:timers/promises';

/** A small seeded generator (sfc32). */
export class Dice {
  #state: Uint32Array;

  constructor(seed: string | number) {
    this.#state = new Uint32Array(new Uint8Array(createHash('md5').update(String(seed)).digest()).buffer);
  }

  #next() {
    const state = this.#state;
    const result = (state[0] + state[1] + state[3]++) >>> 0;
    state[0] = state[1] ^ (state[1] >>> 9);
    state[1] = state[2] + (state[2] << 3);
    state[2] = ((state[2] << 21) | (state[2] >>> 11)) + result;
    return result;
  }

  below(limit: number) {
    return Math.floor((this.#next() / 2 ** 32) * limit);
  }

  chance(share: number) {
    return this.#next() / 2 ** 32 < share;
  }

  pick<T>(items: readonly T[]) {
    return items[this.below(items.length)];
  }

  bytes(count: number) {
    const bytes = Buffer.allocUnsafe(count);
    for (let at = 0; at < count; at++) bytes[at] = this.#next();
    return bytes;
  }
}

/** Simulated time. Whatever waits does so here, and wakes in an order that only the seed decides. */
export class Scheduler {
  nowMs = 1_700_000_000_000;
  #waiting: Array<{ atMs: number; wake: () => void }> = [];

  after(delayMs: number, wake: () => void) {
    const entry = { atMs: this.nowMs + delayMs, wake };
    // The list is latest first, and equal times wake in the order in which they were added.
    this.#waiting.splice(this.#waiting.findLastIndex(({ atMs }) => atMs > entry.atMs) + 1, 0, entry);
    return () => {
      this.#waiting = this.#waiting.filter((other) => other !== entry);
    };
  }

  sleep(delayMs: number, signal?: AbortSignal) {
    return new Promise<void>((resolve, reject) => {
      signal?.throwIfAborted();
      const cancel = this.after(delayMs, () => {
        signal?.removeEventListener('abort', interrupt);
        resolve();
      });
      const interrupt = () => {
        cancel();
        reject(signal?.reason);
      };
      signal?.addEventListener('abort', interrupt, { once: true });
    });
  }

  /** Runs until `work` has ended and no request is still in flight. */
  async run(work: Promise<unknown>, maxSteps = 200_000) {
    let isSettled = false;
    const settle = () => {
      isSettled = true;
    };
    work.then(settle, settle);
    for (let step = 0; step < maxSteps; step++) {
      await yieldToPromises();
      const next = this.#waiting.pop();
      if (!next && isSettled) return work;
      if (!next) throw new Error('The simulation is deadlocked.');
      this.nowMs = next.atMs;
      next.wake();
    }
    throw new Error('The simulation does not end.');
  }
}
