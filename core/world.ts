import { setTimeout as delay } from 'node:timers/promises';

/** Time and randomness. They are passed in so that one seed replays a simulated run. */
export interface World {
  nowMs(): number;
  /** Rejects with an AbortError when `signal` aborts. */
  sleep(ms: number, signal?: AbortSignal): Promise<void>;
  randomBytes(count: number): Buffer;
}

export const realWorld: World = {
  nowMs: () => Date.now(),
  sleep: (ms, signal) => delay(ms, undefined, { signal }),
  // Loaded late, since a command that only reads would spend a tenth of its time on it.
  randomBytes: (count) => process.getBuiltinModule('node:crypto').randomBytes(count),
};

/** A number in [0, 1). */
export function randomFraction(world: World): number {
  return world.randomBytes(4).readUInt32LE() / 2 ** 32;
}
