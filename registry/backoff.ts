import { log, randomFraction, type World } from '../core/index.js';
import { TransientFailure } from './failures.js';

const FIRST_WAIT_MS = 250;
const MAX_TOTAL_WAIT_MS = 90_000;

/** Paces the tries of one piece of work. */
export class Backoff {
  #failures = 0;
  #waitedMs = 0;

  constructor(
    private readonly maxTries: number,
    private readonly world: World,
    private readonly signal: AbortSignal,
  ) {}

  /** Waits before the next try, or throws `failure` when there is to be none. */
  async after(failure: unknown): Promise<void> {
    this.signal.throwIfAborted();
    if (!(failure instanceof TransientFailure) || ++this.#failures >= this.maxTries) throw failure;
    const ownWaitMs = FIRST_WAIT_MS * 2 ** (this.#failures - 1) * (0.5 + randomFraction(this.world));
    const waitMs = Math.max(ownWaitMs, failure.waitMs ?? 0);
    this.#waitedMs += waitMs;
    if (this.#waitedMs > MAX_TOTAL_WAIT_MS) throw failure;
    (waitMs < 5000 ? log.info : log.warn)(`${failure.message} Trying again in ${(waitMs / 1000).toFixed(1)} s.`);
    await this.world.sleep(waitMs, this.signal);
  }

  /** For work that has moved forward since it last failed. */
  reset(): void {
    this.#failures = 0;
    this.#waitedMs = 0;
  }
}
