import type { Cleanup } from '../../core/index.js';

/** Stops waiting when the signal aborts. The work itself goes on. */
export function untilAborted<T>(work: Promise<T>, signal: AbortSignal | undefined): Promise<T> {
  if (!signal) return work;
  return new Promise((resolve, reject) => {
    const onAbort = (): void => reject(signal.reason);
    if (signal.aborted) onAbort();
    signal.addEventListener('abort', onAbort);
    work.then(resolve, reject).finally(() => signal.removeEventListener('abort', onAbort));
  });
}

/** Like `Cleanup.use`, for a resource that is still opening while other steps go on. */
export function useWhenOpen<T extends AsyncDisposable>(cleanup: Cleanup, opening: Promise<T>): Promise<T> {
  const opened = opening.catch(() => undefined);
  cleanup.defer(async () => (await opened)?.[Symbol.asyncDispose]());
  return opening;
}
