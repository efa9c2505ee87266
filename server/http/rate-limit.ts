import { tooBusy } from './failures.js';

/** A token bucket for each key, which holds one second's worth. A rate of 0 is no limit. */
export class RateLimit {
  readonly #buckets = new Map<string, { tokens: number; atMs: number }>();

  constructor(private readonly perSecond: number) {}

  take(keyName: string, nowMs = performance.now()): void {
    const { perSecond } = this;
    if (perSecond === 0) return;
    const last = this.#buckets.get(keyName) ?? { tokens: perSecond, atMs: nowMs };
    const tokens = Math.min(perSecond, last.tokens + ((nowMs - last.atMs) / 1000) * perSecond);
    this.#buckets.set(keyName, { tokens: tokens < 1 ? tokens : tokens - 1, atMs: nowMs });
    if (tokens >= 1) return;
    throw tooBusy(
      'rate-limited',
      `This key is over ${perSecond} requests a second.`,
      'Wait, or raise --rate-limit.',
      1,
    );
  }
}
