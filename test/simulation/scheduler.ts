import { createHash } from 'node:crypto';
import type { SimulatedProcess } from './process.js';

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

/**
 * The process whose code is running. Each step wakes one process and then lets every promise settle, so the stand-ins
 * for time and files can tell from this who calls them.
 */
export const running: { process?: SimulatedProcess } = {};

export interface Timer {
  atMs: number;
  wake: () => void;
  /** It does not wake while this is frozen, nor ever once this has ended. */
  owner?: SimulatedProcess;
  isCancelled: boolean;
}

const MAX_STEPS = 30_000;

/** Simulated time. Whatever waits does so here, and wakes in an order that only the seed decides. */
export class Scheduler {
  nowMs = 1_700_000_000_000;
  /** Latest first. Equal times wake in the order in which they were added. */
  readonly #waiting: Timer[] = [];

  after(delayMs: number, wake: () => void, owner?: SimulatedProcess) {
    return this.#add({ atMs: this.nowMs + Math.ceil(delayMs), wake, owner, isCancelled: false });
  }

  sleep(delayMs: number, signal?: AbortSignal, owner?: SimulatedProcess) {
    return new Promise<void>((resolve, reject) => {
      signal?.throwIfAborted();
      const wake = () => {
        signal?.removeEventListener('abort', interrupt);
        resolve();
      };
      const timer = this.after(delayMs, wake, owner);
      const interrupt = () => {
        timer.isCancelled = true;
        reject(signal?.reason);
      };
      signal?.addEventListener('abort', interrupt);
    });
  }

  /** Runs until `work` has ended and no request is still in flight, or until `isOver`. */
  run(work: Promise<unknown>, isOver: () => boolean) {
    return new Promise((resolve, reject) => {
      let isSettled = false;
      work.then(() => {
        isSettled = true;
      }, reject);
      let steps = 0;
      // A tick that a promise has queued runs only once no other promise can go on.
      const queueStep = () => process.nextTick(step);
      const settled = Promise.resolve();
      const step = () => {
        running.process = undefined;
        if (isOver()) return resolve(undefined);
        const next = this.#takeNext();
        if (!next) return isSettled ? resolve(work) : reject(new Error('The simulation is deadlocked.'));
        if (++steps > MAX_STEPS) return reject(new Error('The simulation does not end.'));
        this.nowMs = next.atMs;
        running.process = next.owner;
        try {
          next.wake();
          settled.then(queueStep);
        } catch (error) {
          reject(error);
        }
      };
      settled.then(queueStep);
    });
  }

  #add(timer: Timer) {
    const waiting = this.#waiting;
    let at = waiting.length;
    for (; at > 0 && waiting[at - 1].atMs <= timer.atMs; at--) waiting[at] = waiting[at - 1];
    waiting[at] = timer;
    return timer;
  }

  #takeNext() {
    for (let next = this.#waiting.pop(); next; next = this.#waiting.pop()) {
      const { owner } = next;
      if (next.isCancelled || owner?.hasEnded) continue;
      if (!owner || owner.frozenUntilMs <= next.atMs) return next;
      next.atMs = owner.frozenUntilMs;
      this.#add(next);
    }
    return undefined;
  }
}
