// Node's own modules and globals, as the product sees them here. They act on the process that is running.
import { setMaxListeners } from 'node:events';
import { createRequire } from 'node:module';
import { running, type Timer } from '../scheduler.js';

type AnyFunction = (...args: unknown[]) => unknown;

function current() {
  if (!running.process) throw new Error('The product is running outside any simulated process.');
  return running.process;
}

export function setTimeout(wake: AnyFunction, delayMs = 0, ...args: unknown[]) {
  const timeout = { timer: current().after(delayMs, () => wake(...args)), unref: () => timeout };
  return timeout;
}

export function setInterval(wake: AnyFunction, delayMs: number) {
  const again = () => {
    interval.timer = current().after(delayMs, again);
    wake();
  };
  const interval = setTimeout(again, delayMs);
  return interval;
}

export { clearTimeout as clearInterval };

export function clearTimeout(timeout?: { timer: Timer }) {
  if (timeout) timeout.timer.isCancelled = true;
}

// biome-ignore lint/suspicious/noShadowRestrictedNames: it takes the global's place
export class Date extends globalThis.Date {
  static override now() {
    return current().world.nowMs();
  }
}

export const performance = { now: () => current().environment.scheduler.nowMs };

/** One error serves them all, since it is slow to make. */
const TIMED_OUT = new DOMException('The operation timed out.', 'TimeoutError');

export const AbortSignal = {
  /** Node's own keeps a signal that has a listener for ever, and with it the whole run. */
  any(signals: globalThis.AbortSignal[]) {
    const controller = new AbortController();
    for (const signal of signals) {
      if (signal.aborted) controller.abort(signal.reason);
      setMaxListeners(0, signal);
      signal.addEventListener('abort', () => controller.abort(signal.reason));
    }
    return controller.signal;
  },
  timeout(delayMs: number) {
    const controller = new AbortController();
    current().after(delayMs, () => controller.abort(TIMED_OUT));
    return controller.signal;
  },
};

const MODULES = {
  'node:timers/promises': {
    async setTimeout(delayMs, value, options) {
      await current().world.sleep(delayMs, options?.signal);
      return value;
    },
    setImmediate: () => current().world.sleep(0),
  },
  'node:crypto': {
    randomBytes: (count) => current().world.randomBytes(count),
    randomInt: (least, limit) => least + current().environment.dice.below(limit - least),
  },
  'node:child_process': { fork: () => current().node!.forkMount() },
};

export const world = {
  nowMs: Date.now,
  sleep: (delayMs: number, signal?: globalThis.AbortSignal) => current().world.sleep(delayMs, signal),
  randomBytes: MODULES['node:crypto'].randomBytes,
};

/** A call that has no stand-in fails the run, even where the product would catch the error. */
export function builtIn(module: string, name: string) {
  const real = createRequire(import.meta.url)(module)[name];
  if (typeof real !== 'function') return real;
  return (...args: unknown[]) => {
    const { node, environment } = current();
    const files = module === 'node:fs' ? node?.disk : module === 'node:fs/promises' ? node?.disk.promises : undefined;
    const standIns = files ?? MODULES[module];
    if (standIns?.[name]) return standIns[name](...args);
    environment.fail(`The simulation has no stand-in for ${name} of ${module}.`);
  };
}
