import { setMaxListeners } from 'node:events';

/** Stops waiting when `signal` aborts. The work goes on, since others may share it. */
export function abortable<T>(work: Promise<T>, signal: AbortSignal | undefined): Promise<T> {
  if (!signal) return work;
  setMaxListeners(0, signal);
  return new Promise((resolve, reject) => {
    const abort = (): void => reject(signal.reason);
    if (signal.aborted) abort();
    signal.addEventListener('abort', abort);
    work.then(resolve, reject).finally(() => signal.removeEventListener('abort', abort));
  });
}

/** A controller that also aborts with `parents`. Dispose it to abort it and to let go of them. */
export function linkedAbort(...parents: Array<AbortSignal | undefined>): Disposable & { signal: AbortSignal } {
  const controller = new AbortController();
  setMaxListeners(0, controller.signal);
  const abort = (): void => {
    controller.abort(parents.find((parent) => parent?.aborted)?.reason);
    for (const parent of parents) parent?.removeEventListener('abort', abort);
  };
  for (const parent of parents) parent?.addEventListener('abort', abort);
  if (parents.some((parent) => parent?.aborted)) abort();
  return { signal: controller.signal, [Symbol.dispose]: abort };
}

/** Something that happens once, and that can be waited for with a limit. */
export class Gate {
  #waiters: Array<() => void> | undefined = [];

  open(): void {
    for (const wake of this.#waiters ?? []) wake();
    this.#waiters = undefined;
  }

  /** False when the time ran out first. */
  wait(limitMs = Number.POSITIVE_INFINITY): Promise<boolean> {
    return new Promise((resolve) => {
      if (!this.#waiters || limitMs <= 0) return resolve(!this.#waiters);
      const timer = Number.isFinite(limitMs) ? setTimeout(resolve, limitMs, false) : undefined;
      this.#waiters.push(() => {
        clearTimeout(timer);
        resolve(true);
      });
    });
  }
}
