import { LRUCache } from 'lru-cache';

const UNUSED_MS = 60_000;
const SWEEP_MS = 5000;

/** Also forgets what has not been used for a minute, so that a process that runs for long holds what it uses, and not its bound. */
export class RecentCache<Value extends object | number> extends LRUCache<string, Value> {
  #sweptMs = 0;

  constructor(bound: { max: number } | { maxSize: number; sizeCalculation(value: Value): number }) {
    super({ ...bound, ttl: UNUSED_MS, ttlResolution: 0, updateAgeOnGet: true });
  }

  override set(key: string, value: Value): this {
    if (performance.now() - this.#sweptMs > SWEEP_MS) {
      this.#sweptMs = performance.now();
      this.purgeStale();
    }
    return super.set(key, value);
  }
}
