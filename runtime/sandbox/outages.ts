import { abortable, errorMessage, log, retry, toSnapyardError } from '../../core/index.js';

const PAUSES = { firstPauseMs: 250, maxPauseMs: 60_000 };
/** The store answers, and its answer stays the same until somebody acts. */
const REFUSALS = ['disk-full', 'access-denied', 'newer-format'];
/** A helper process that ends so often will go on doing so. */
const MAX_ENDED_WRITERS = 3;
const MAX_OUTAGE_PAUSE_MS = 2000;

/** Hears of each failure that is not an outage, and so is unlikely to pass by itself. It may throw, to give up. */
export type FaultListener = (error: unknown) => void;

/** Tries until it succeeds or `signal` aborts, because giving up would lose a sandbox. */
export function keepTrying<T>(
  what: string,
  signal: AbortSignal,
  attempt: () => Promise<T>,
  onFault: FaultListener,
): Promise<T> {
  let endedWriters = 0;
  const onFailure = (error: unknown, failures: number, pauseMs: number): number => {
    const known = toSnapyardError(error);
    const keepsEnding = known.code === 'writer-ended' && ++endedWriters >= MAX_ENDED_WRITERS;
    const isOutage = known.kind === 'unavailable' && !REFUSALS.includes(known.code) && !keepsEnding;
    if (!isOutage) onFault(known);
    if (failures === 1 || !isOutage) log.warn(`${what} is delayed: ${errorMessage(error)}`);
    return isOutage ? Math.min(pauseMs, MAX_OUTAGE_PAUSE_MS) : pauseMs;
  };
  return retry(() => abortable(attempt(), signal), { ...PAUSES, signal, onFailure });
}
