import { unavailable, type World } from '../../../core/index.js';
import {
  type Backend,
  type ReadOptions,
  Repository,
  type StagedWrite,
  type Timing,
} from '../../../repository/index.js';
import type { Dice, Scheduler } from './scheduler.js';
import type { Store } from './store.js';

export const TIMING: Timing = {
  heartbeatMs: 400,
  markerExpiryMs: 1000,
  leaseRenewalMs: 700,
  leaseExpiryMs: 2000,
  pollMs: 100,
};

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
  /** Changes a process's backend, to take a step out of the handshake. */
  tamper?(process: SimulatedProcess): Partial<Backend>;
}

/** One process's view of the store, over a network that delays, repeats and loses requests. */
export class SimulatedProcess implements Backend {
  readonly location = '/simulated';
  readonly repository: Repository;
  readonly crashed: Promise<'crashed'>;
  /** What this process has done so far, as `verb key`. */
  readonly history: string[] = [];
  /** When each of its leases landed. */
  readonly leaseTimesMs: number[] = [];
  #crash: () => void = () => {};
  #isDead = false;
  #frozenUntilMs = 0;

  constructor(
    readonly role: string,
    readonly environment: Environment,
    private readonly weather: Weather,
  ) {
    const { scheduler, dice } = environment;
    const skewMs = (dice.below(3) - 1) * 86_400_000;
    const world: World = {
      nowMs: () => scheduler.nowMs + skewMs,
      sleep: (ms, signal) => scheduler.sleep(ms, signal).then(() => this.#thaw()),
      randomBytes: (count) => (count > 1024 ? Buffer.alloc(count) : dice.bytes(count)),
    };
    this.crashed = new Promise((resolve) => {
      this.#crash = () => resolve('crashed');
    });
    const changes = environment.tamper?.(this);
    const backend = new Proxy(this, { get: (self, name) => changes?.[name] ?? self[name]?.bind?.(self) ?? self[name] });
    this.repository = new Repository(changes ? backend : this, world, TIMING);
  }

  async #thaw() {
    const { scheduler } = this.environment;
    while (scheduler.nowMs < this.#frozenUntilMs) await scheduler.sleep(this.#frozenUntilMs - scheduler.nowMs);
    if (this.#isDead) await new Promise(() => {});
  }

  #pauseMs({ verb, key }: Request) {
    const { dice, scheduler } = this.environment;
    const isHeld = this.weather.heldSteps.test(`${this.role} ${verb} ${key}`);
    if (!dice.chance(isHeld ? 0.5 : this.weather.stall)) return dice.below(8);
    const stallMs = dice.below(dice.pick([400, 3000, 8000]));
    // Sometimes only the request is slow, and sometimes the whole process stops, heartbeats and all.
    if (dice.chance(0.7)) this.#frozenUntilMs = Math.max(this.#frozenUntilMs, scheduler.nowMs + stallMs);
    return stallMs;
  }

  async #call<T>(verb: string, key: string, effect: () => T, { mayRepeat = true } = {}): Promise<T> {
    const { dice, scheduler } = this.environment;
    const request = { verb, key };
    const apply = () => {
      const result = effect();
      this.history.push(`${verb} ${key}`);
      if (verb === 'put' && key.startsWith('leases/')) this.leaseTimesMs.push(scheduler.nowMs);
      this.environment.observe(this, request, result);
      return result;
    };
    await this.#thaw();
    if (dice.chance(this.weather.crash)) {
      this.#isDead = true;
      this.#crash();
    }
    if (dice.chance(this.weather.failure)) {
      // The client gives up. A conditional write may still land, much later.
      if (verb === 'replaceCell')
        scheduler
          .sleep(dice.below(6000))
          .then(apply)
          .catch(() => {});
      throw unavailable('store-unavailable', 'The store did not answer.', 'Try again.');
    }
    await scheduler.sleep(this.#pauseMs(request));
    let result = apply();
    if (mayRepeat && dice.chance(this.weather.lostReply)) {
      await scheduler.sleep(this.#pauseMs(request));
      await this.#thaw();
      result = apply();
    }
    await this.#thaw();
    return result;
  }

  get #store() {
    return this.environment.store;
  }

  get(key: string, { range }: ReadOptions = {}) {
    const read = () =>
      this.#store.objects.get(key)?.bytes.subarray(range?.offset, range && range.offset + range.length);
    return this.#call('get', key, read);
  }

  async stream(): Promise<never> {
    throw new Error('Nothing in the simulation streams.');
  }

  put(key: string, bytes: Buffer) {
    return this.#call('put', key, () => void this.#store.put(key, bytes));
  }

  create(key: string, bytes: Buffer) {
    return this.#call('create', key, () => this.#store.replace(key, bytes, undefined) !== undefined);
  }

  getCell(key: string) {
    return this.#call('getCell', key, () => this.#store.objects.get(key));
  }

  replaceCell(key: string, bytes: Buffer, version: string | undefined) {
    return this.#call('replaceCell', key, () => {
      const current = this.#store.objects.get(key);
      return current?.bytes.equals(bytes) ? current.version : this.#store.replace(key, bytes, version);
    });
  }

  stage(key: string, bytes: Buffer) {
    return this.#call('stage', key, () => this.#store.stage(key, bytes));
  }

  completeStaged({ key, token }: StagedWrite) {
    return this.#call('completeStaged', key, () => this.#store.complete(token));
  }

  abortStaged({ key, token }: StagedWrite) {
    return this.#call('abortStaged', key, () => void this.#store.staged.delete(token));
  }

  async *listStaged() {
    yield* await this.#call('listStaged', '', () => [...this.#store.staged.values()]);
  }

  async *list(prefix: string) {
    const { listPageSize } = this.weather;
    for (let after = ''; ; ) {
      const page = await this.#call('list', prefix, () => this.#store.page(prefix, after, listPageSize));
      yield* page;
      if (page.length < listPageSize) return;
      after = page.at(-1)!.key;
    }
  }

  async delete(keys: readonly string[]) {
    await Promise.all(keys.map((key) => this.#call('delete', key, () => this.#store.objects.delete(key))));
  }

  nowMs() {
    return this.#call('nowMs', '', () => this.environment.scheduler.nowMs);
  }

  async [Symbol.asyncDispose]() {}
}
