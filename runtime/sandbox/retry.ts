import { setTimeout as delay } from 'node:timers/promises';
import { errorMessage, log, toSnapyardError } from '../../core/index.js';

const FIRST_DELAY_MS = 250;
const OUTAGE_DELAY_MS = 2000;
const FAULT_DELAY_MS = 60_000;

export type FaultListener = (error: unknown) => void;

/**
 * Tries until it succeeds or `signal` aborts, because giving up would lose a sandbox. `onFault` hears of
 * each failure that is not an outage, and so is unlikely to pass by itself. It may throw, to give up.
 */
export async function keepTrying<T>(
  what: string,
  signal: AbortSignal,
  attempt: () => Promise<T>,
  onFault: FaultListener = () => {},
): Promise<T> {
  for (let failures = 0; ; failures++) {
    signal.throwIfAborted();
    try {
      return await attempt();
    } catch (error) {
      signal.throwIfAborted();
      const isOutage = toSnapyardError(error).kind === 'unavailable';
      if (!isOutage) onFault(error);
      if (failures === 0 || !isOutage) log.warn(`${what} is delayed: ${errorMessage(error)}`);
      const delayMs = Math.min(FIRST_DELAY_MS * 2 ** failures, isOutage ? OUTAGE_DELAY_MS : FAULT_DELAY_MS);
      await delay(delayMs, undefined, { signal });
    }
  }
}
