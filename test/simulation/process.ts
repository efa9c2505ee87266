import { unavailable, type World } from '../../core/index.js';
import {
  type Backend,
  type LocalFiles,
  type ReadOptions,
  Repository,
  type StagedWrite,
  type Timing,
} from '../../repository/index.js';
import type { SimulatedNode } from './node/node.js';
import type { Omission } from './omissions.js';
import { type Dice, running, type Scheduler } from './scheduler.js';
import type { Store } from './store.js';

export const TIMING: Timing = {
  heartbeatMs: 2000,
  markerExpiryMs: 5000,
  leaseRenewalMs: 3500,
  leaseExpiryMs: 10_000,
  pollMs: 500,
};

const USUAL_LATENCY_MS = 40;

export const drawSkewMs = (dice: Dice) => (dice.below(3) - 1) * 86_400_000;

export interface Request {
  verb: string;
  key: string;
}

/** How a run misbehaves. Each seed draws its own, so that some runs are calm and some are wild. */
export interface Weather {
  stall: number;
  crash: number;
  lostReply: number;
  failure: number;
  /** Requests that stall far more often, since most races need one process held at one step. */
  heldSteps: RegExp;
  listPageSize: number;
}

export const CALM: Weather = { stall: 0, crash: 0, lostReply: 0, failure: 0, heldSteps: /^$/, listPageSize: 1000 };

export interface Environment {
  scheduler: Scheduler;
  store: Store;
  dice: Dice;
  /** Sees each request as it takes effect. */
  observe(process: SimulatedProcess, request: Request, result: unknown): void;
  /** Adds a line to the trace. */
  note(event: string): void;
  reach(event: string): void;
  fail(reason: string): void;
  omission?: Omission;
  startsAtFormat1: boolean;
  localFiles: LocalFiles;
}

/** One process's timers, and its view of the store over a network that delays, repeats and loses requests. */
export class SimulatedProcess implements Backend {
  readonly location = '/simulated';
  readonly repository: Repository;
  readonly world: World;
  readonly ended: Promise<undefined>;
  /** What this process has done so far, as `verb key`. */
  readonly history: string[] = [];
  /** When each of its leases landed. */
  readonly leaseTimesMs: number[] = [];
  /** By its own clock. */
  readonly startedMs: number;
  /** Each is for the next request that matches. It lands after `ms`, even one that its sender is told has failed. */
  readonly holds: Array<{ step: RegExp; ms: number; fails?: boolean }> = [];
  hasEnded = false;
  frozenUntilMs = 0;
  cutOffUntilMs = 0;
  #onEnded = () => {};

  constructor(
    readonly role: string,
    readonly environment: Environment,
    public weather: Weather,
    /** Only a daemon has one. */
    readonly node?: SimulatedNode,
  ) {
    const { scheduler, dice, omission } = environment;
    const skewMs = node?.skewMs ?? drawSkewMs(dice);
    this.world = {
      nowMs: () => scheduler.nowMs + skewMs,
      sleep: (ms, signal) => scheduler.sleep(ms, signal, this),
      randomBytes: (count) => (count > 1024 ? Buffer.alloc(count) : dice.bytes(count)),
    };
    this.startedMs = this.world.nowMs();
    this.ended = new Promise((resolve) => {
      this.#onEnded = () => resolve(undefined);
    });
    const changes = omission?.backend?.(this);
    const backend = new Proxy(this, { get: (self, name) => changes?.[name] ?? self[name]?.bind?.(self) ?? self[name] });
    this.repository = new Repository(changes ? backend : this, this.world, TIMING);
    omission?.repository?.(this);
  }

  after(delayMs: number, wake: () => void) {
    return this.environment.scheduler.after(delayMs, wake, this);
  }

  /** Runs `work` in this process. Gives undefined if the process ends first. */
  run<T>(work: () => T | Promise<T>) {
    return Promise.race([this.world.sleep(0).then(work), this.ended]);
  }

  /** Call it between steps. What the process has sent may still land. */
  end() {
    this.hasEnded = true;
    this.#onEnded();
  }

  /** `effect` is one atomic step of the store. */
  request<T>(verb: string, key: string, effect: () => T, signal?: AbortSignal) {
    const { dice, scheduler, store } = this.environment;
    const { weather } = this;
    const step = `${verb} ${key}`;
    const apply = () => {
      const result = effect();
      this.history.push(step);
      if (verb === 'put' && key.startsWith('leases/')) this.leaseTimesMs.push(scheduler.nowMs);
      this.environment.observe(this, { verb, key }, result);
      return result;
    };
    const inFlight = (delayMs: number, land: () => void) => {
      const { atMs } = scheduler.after(delayMs, land);
      if (verb === 'replaceCell' && key.startsWith('sandboxes/')) store.quietAtMs = Math.max(store.quietAtMs, atMs);
    };

    return new Promise<T>((resolve, reject) => {
      signal?.throwIfAborted();
      if (dice.chance(weather.crash)) scheduler.after(0, () => this.end());
      const isCutOff = scheduler.nowMs < this.cutOffUntilMs;
      const heldAt = this.holds.findIndex((hold) => hold.step.test(step));
      const hold = heldAt < 0 ? undefined : this.holds.splice(heldAt, 1)[0];
      if (isCutOff || hold?.fails || dice.chance(weather.failure)) {
        // The client gives up. A conditional write may still land, much later.
        if (verb === 'replaceCell' && !isCutOff) inFlight(hold?.ms ?? dice.below(dice.pick([500, 30_000])), apply);
        const error = unavailable('store-unavailable', 'The store did not answer.', 'Try again.');
        return this.after(isCutOff ? 1000 : 0, () => reject(error));
      }
      const send = (mayRepeat: boolean) => {
        const pauseMs = hold?.ms ?? this.#pauseMs(step);
        // Listening is costly, and a request that is quick may as well be answered.
        const heeded = pauseMs >= USUAL_LATENCY_MS ? signal : undefined;
        const abandon = () => reject(heeded?.reason);
        heeded?.addEventListener('abort', abandon);
        inFlight(pauseMs, () => {
          heeded?.removeEventListener('abort', abandon);
          try {
            const result = apply();
            if (mayRepeat && dice.chance(weather.lostReply))
              this.#reply(() => (signal?.aborted ? reject(signal.reason) : send(false)));
            else this.#reply(() => resolve(result));
          } catch (error) {
            this.#reply(() => reject(error));
          }
        });
      };
      send(true);
    });
  }

  #reply(wake: () => void) {
    if (this.hasEnded || this.environment.scheduler.nowMs < this.frozenUntilMs) return void this.after(0, wake);
    running.process = this;
    wake();
  }

  #pauseMs(step: string) {
    const { dice, scheduler } = this.environment;
    const isHeld = this.weather.heldSteps.test(`${this.role} ${step}`);
    if (!dice.chance(isHeld ? 0.5 : this.weather.stall)) return dice.below(USUAL_LATENCY_MS);
    const stallMs = dice.below(dice.pick([2000, 15_000, 40_000]));
    // Sometimes only the request is slow, and sometimes the whole process stops, heartbeats and all.
    if (dice.chance(0.7)) this.frozenUntilMs = Math.max(this.frozenUntilMs, scheduler.nowMs + stallMs);
    return stallMs;
  }

  get #store() {
    return this.environment.store;
  }

  get(key: string, { range, signal }: ReadOptions = {}) {
    const read = () => {
      const bytes = this.#store.objects.get(key)?.bytes;
      return range ? bytes?.subarray(range.offset, range.offset + range.length) : bytes;
    };
    return this.request('get', key, read, signal);
  }

  async stream(): Promise<never> {
    throw new Error('Nothing in the simulation streams.');
  }

  put(key: string, bytes: Buffer) {
    return this.request('put', key, () => void this.#store.put(key, bytes));
  }

  create(key: string, bytes: Buffer) {
    return this.request('create', key, () => this.#store.replace(key, bytes, undefined) !== undefined);
  }

  getCell(key: string, { signal }: ReadOptions = {}) {
    return this.request('getCell', key, () => this.#store.objects.get(key), signal);
  }

  replaceCell(key: string, bytes: Buffer, version: string | undefined, { signal }: ReadOptions = {}) {
    const replace = () => {
      const current = this.#store.objects.get(key);
      return current?.bytes.equals(bytes) ? current.version : this.#store.replace(key, bytes, version);
    };
    return this.request('replaceCell', key, replace, signal);
  }

  stage(key: string, bytes: Buffer) {
    return this.request('stage', key, () => this.#store.stage(key, bytes));
  }

  completeStaged({ key, token }: StagedWrite) {
    return this.request('completeStaged', key, () => this.#store.complete(token));
  }

  abortStaged({ key, token }: StagedWrite) {
    return this.request('abortStaged', key, () => void this.#store.staged.delete(token));
  }

  async *listStaged() {
    yield* await this.request('listStaged', '', () => [...this.#store.staged.values()]);
  }

  async *list(prefix: string) {
    const { listPageSize } = this.weather;
    for (let after = ''; ; ) {
      const page = await this.request('list', prefix, () => this.#store.page(prefix, after, listPageSize));
      yield* page;
      if (page.length < listPageSize) return;
      after = page.at(-1)!.key;
    }
  }

  async delete(keys: readonly string[]) {
    await Promise.all(keys.map((key) => this.request('delete', key, () => this.#store.objects.delete(key))));
  }

  nowMs() {
    return this.request('nowMs', '', () => this.environment.scheduler.nowMs);
  }

  async [Symbol.asyncDispose]() {}
}
