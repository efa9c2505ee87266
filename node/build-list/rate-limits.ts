import { errorCode, errorMessage, log, type World } from '../../core/index.js';
import { TransientFailure } from '../../registry/index.js';

const LEAST_PAUSE_MS = 1000;
const FIRST_PAUSE_MS = 10_000;
const MAX_PAUSE_MS = 10 * 60_000;
/** Longer than any registry's window. One that refuses for so long will not stop. */
const MAX_REFUSAL_MS = 24 * 3_600_000;

/** Waits out rate limits that outlast one request's own retries. One pause holds for all images of a registry. */
export class RateLimits {
  readonly #pausedUntilMs = new Map<string, number>();
  /** Since when each registry has let no image through. */
  readonly #refusingSinceMs = new Map<string, number>();

  constructor(
    private readonly world: World,
    private readonly signal: AbortSignal,
  ) {}

  get isPaused(): boolean {
    return [...this.#pausedUntilMs.values()].some((untilMs) => untilMs > this.world.nowMs());
  }

  /** Repeats `attempt` for as long as the registry's rate limit is what fails it. */
  async outlast<T>(host: string, attempt: () => Promise<T>): Promise<T> {
    const { world } = this;
    for (const startedMs = world.nowMs(); ; ) {
      await this.untilOpen(host);
      try {
        const result = await attempt();
        this.#refusingSinceMs.delete(host);
        return result;
      } catch (error) {
        if (errorCode(error) !== 'registry-rate-limit') throw error;
        const sinceMs = this.#refusingSinceMs.get(host) ?? world.nowMs();
        this.#refusingSinceMs.set(host, sinceMs);
        const refusedMs = world.nowMs() - sinceMs;
        const pauseMs = askedPauseMs(error) ?? Math.min(Math.max(FIRST_PAUSE_MS, refusedMs), MAX_PAUSE_MS);
        if (world.nowMs() + pauseMs - Math.min(sinceMs, startedMs) > MAX_REFUSAL_MS) throw error;
        if (this.#leftMs(host) > 0) continue;
        this.#pausedUntilMs.set(host, world.nowMs() + pauseMs);
        log.warn(`${errorMessage(error)} Its images wait for ${Math.ceil(pauseMs / 1000)} s.`);
      }
    }
  }

  async untilOpen(host: string): Promise<void> {
    while (this.#leftMs(host) > 0) await this.world.sleep(this.#leftMs(host), this.signal);
    this.signal.throwIfAborted();
  }

  #leftMs(host: string): number {
    return (this.#pausedUntilMs.get(host) ?? 0) - this.world.nowMs();
  }
}

/** A step's failure has the registry's as its cause. */
function askedPauseMs(error: unknown): number | undefined {
  if (error instanceof TransientFailure)
    return error.waitMs === undefined ? undefined : Math.max(error.waitMs, LEAST_PAUSE_MS);
  return error instanceof Error ? askedPauseMs(error.cause) : undefined;
}
