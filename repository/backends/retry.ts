import { setMaxListeners } from 'node:events';
import { log, retry, type SnapyardError, type World } from '../../core/index.js';

/** A store that has never answered is more likely misnamed than busy, so the user hears of it sooner. */
const FIRST_CONTACT_DEADLINE_MS = 8000;
const DEADLINE_MS = 20_000;
/** For this long after one call gave up, others try only twice, so that cleaning up does not wait all over again. */
const KNOWN_DOWN_MS = 5000;

/** A failed attempt that is worth repeating. `failure` is what the caller sees if no attempt succeeds. */
export class TransientError extends Error {
  constructor(
    readonly failure: SnapyardError,
    readonly maxAttempts = Number.POSITIVE_INFINITY,
  ) {
    super(failure.message);
  }
}

/** Repeats one store's failed requests, with growing random pauses, until a deadline. */
export class Retrier {
  #hasSucceeded = false;
  #gaveUpAtMs = Number.NEGATIVE_INFINITY;

  constructor(private readonly world: World) {}

  /** The deadline runs from the first failure, so a long transfer that breaks late is still repeated. */
  async run<T>(attempt: (earlierAttempts: number) => Promise<T>, signal?: AbortSignal): Promise<T> {
    // Any number of requests may listen to one signal.
    if (signal) setMaxListeners(0, signal);
    let firstFailureMs: number | undefined;
    const failuresByCode = new Map<string, number>();
    const onFailure = (error: unknown, attempts: number): undefined => {
      if (!(error instanceof TransientError)) throw error;
      const { failure, maxAttempts } = error;
      const failures = (failuresByCode.get(failure.code) ?? 0) + 1;
      failuresByCode.set(failure.code, failures);
      firstFailureMs ??= this.world.nowMs();
      if (failures >= maxAttempts || (attempts > 1 && this.#shouldGiveUp(firstFailureMs))) throw failure;
      log.debug('Repeating a request.', { reason: failure.message, attempts });
    };
    const result = await retry(attempt, { firstPauseMs: 20, maxPauseMs: 2000, onFailure, signal, world: this.world });
    this.#hasSucceeded = true;
    this.#gaveUpAtMs = Number.NEGATIVE_INFINITY;
    return result;
  }

  #shouldGiveUp(firstFailureMs: number): boolean {
    const nowMs = this.world.nowMs();
    if (nowMs - this.#gaveUpAtMs < KNOWN_DOWN_MS) return true;
    if (nowMs - firstFailureMs < (this.#hasSucceeded ? DEADLINE_MS : FIRST_CONTACT_DEADLINE_MS)) return false;
    this.#gaveUpAtMs = nowMs;
    return true;
  }
}
