import { errorMessage, log, systemCall } from '../../core/index.js';

const INTERVAL_MS = 10_000;

const trimHeap = systemCall<[keptBytes: number]>('int malloc_trim(size_t)');

/** glibc keeps what a burst of work has freed, so a process would stay as large as its busiest moment. Gives the stop. */
export function keepReturningFreedMemory(): () => void {
  const timer = setInterval(() => {
    try {
      trimHeap(0);
    } catch (error) {
      log.debug(`This C library does not return freed memory on request: ${errorMessage(error)}`);
      clearInterval(timer);
    }
  }, INTERVAL_MS).unref();
  return () => clearInterval(timer);
}
