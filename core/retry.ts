import { randomFraction, realWorld, type World } from './world.js';

export interface RetryPolicy {
  /** Pauses double from this, and each is cut by up to half at random. With 0 there are none. */
  firstPauseMs: number;
  maxPauseMs?: number;
  /** Hears of each failure, counted from 1. It throws to give up, and may give another pause than `pauseMs`. */
  onFailure(error: unknown, failures: number, pauseMs: number): number | undefined;
  signal?: AbortSignal;
  world?: World;
}

/** Repeats `attempt` until it succeeds, the policy gives up, or the signal aborts. */
export async function retry<T>(attempt: (failures: number) => Promise<T>, policy: RetryPolicy): Promise<T> {
  const { firstPauseMs, maxPauseMs = Number.POSITIVE_INFINITY, signal, world = realWorld } = policy;
  for (let failures = 0, fullMs = firstPauseMs; ; fullMs = Math.min(2 * fullMs, maxPauseMs)) {
    signal?.throwIfAborted();
    try {
      return await attempt(failures);
    } catch (error) {
      signal?.throwIfAborted();
      const usualMs = fullMs && (fullMs * (1 + randomFraction(world))) / 2;
      const pauseMs = policy.onFailure(error, ++failures, usualMs) ?? usualMs;
      if (pauseMs > 0) await world.sleep(pauseMs, signal);
    }
  }
}
