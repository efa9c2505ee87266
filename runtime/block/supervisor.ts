import { setTimeout as delay } from 'node:timers/promises';
import { errorMessage, log, type Settings, type SnapyardError, toSnapyardError } from '../../core/index.js';
import type { Layout } from './layout.js';
import type { BlockEvent, BlockOptions } from './service.js';
import { mountEnded, ServingProcess, type ServingProgram } from './serving-process.js';

/** A process that dies this young may be dying of what it was given, so each next one waits longer. */
const YOUNG_MS = 2000;
const [PAUSE_STEP_MS, MAX_PAUSE_MS] = [100, 2000];

/** How far a process has come. Each rejects only when no other process will follow. */
interface Stages {
  /** It has every file, and answers no request yet. */
  restored: Promise<ServingProcess>;
  serving: Promise<ServingProcess>;
}

/** Keeps one process serving a layout. When it dies, another takes over, and calls that it had not answered are made again. */
export class Supervisor {
  /** Resolves when the files are gone for any cause but `stop`: with an error, or undefined if they were detached. */
  readonly lost: Promise<SnapyardError | undefined>;
  takeovers = 0;
  hasEnded = false;
  #process: ServingProcess;
  #started: Promise<unknown>;
  #stages: Stages;
  #onLost: (failure: SnapyardError | undefined) => void = () => {};
  /** The last process that has answered requests. */
  #attached: ServingProcess | undefined;
  #youngDeaths = 0;
  readonly #earlyCalls = new Set<Promise<unknown>>();

  constructor(
    private readonly program: ServingProgram,
    private readonly start: [Settings, BlockOptions],
    private readonly layout: Layout,
    private readonly onEvent: (event: BlockEvent) => void,
  ) {
    this.lost = new Promise((resolve) => {
      this.#onLost = resolve;
    });
    const first = this.#spawn();
    this.#process = first;
    // It takes calls in order, so none need wait for this.
    this.#started = first.call('start', ...start).catch(() => {});
    this.#stages = { restored: Promise.resolve(first), serving: Promise.resolve(first) };
  }

  get pid(): number | undefined {
    return this.#process.pid;
  }

  async call<T>(call: (process: ServingProcess) => Promise<T>, stage: keyof Stages = 'serving'): Promise<T> {
    for (;;) {
      const process = await this.#stages[stage];
      try {
        return await call(process);
      } catch (error) {
        if (!process.hasExited || this.hasEnded) throw error;
      }
    }
  }

  /** For a call that a dead process may have made, and then answered requests on top of. The next makes it before it answers any. */
  callBeforeRequests(call: (process: ServingProcess) => Promise<void>): Promise<void> {
    const result = this.call(call, 'restored').finally(() => this.#earlyCalls.delete(result));
    this.#earlyCalls.add(result);
    return result;
  }

  /** If it fails, so does every later call. */
  async attach(): Promise<void> {
    try {
      await this.call((process) => this.#attach(process));
    } catch (error) {
      this.#end(toSnapyardError(error));
      throw error;
    }
  }

  /** Gives whether the last process took its files away itself. */
  async stop(): Promise<boolean> {
    this.hasEnded = true;
    // A process that is still loading would miss a disconnection.
    await this.#started;
    this.#process.stop();
    return (await this.#process.exited) === 0 && this.#attached === this.#process;
  }

  async #attach(process: ServingProcess): Promise<void> {
    await process.call('attach');
    this.#attached = process;
  }

  #spawn(): ServingProcess {
    const bornMs = performance.now();
    const process = new ServingProcess(this.program, (event) => {
      this.hasEnded ||= event === 'detached';
      if (event === 'detached') this.#onLost(undefined);
      else this.onEvent(event);
    });
    // Its calls hear of its death a few turns later, and must then find the next stages.
    process.onExit = (status) => this.#replace(status, performance.now() - bornMs);
    return process;
  }

  #replace(status: unknown, ageMs: number): void {
    if (this.hasEnded) return;
    // One that ends by itself before it has served will do so again.
    if (!this.#attached && typeof status !== 'string')
      return void this.#end(mountEnded(`The process that serves guests' pages could not start (${status}).`));
    log.warn(`The process that served guests' pages has ended (${status}). Another takes over.`);
    this.onEvent('unstalled');
    this.takeovers++;
    this.#youngDeaths = ageMs < YOUNG_MS ? this.#youngDeaths + 1 : 0;
    const restored = this.#restore(Math.min(MAX_PAUSE_MS, Math.max(0, this.#youngDeaths - 1) * PAUSE_STEP_MS));
    const serving = restored.then(async (process) => {
      await Promise.allSettled(this.#earlyCalls);
      if (this.#attached) await this.#step(process, () => this.#attach(process));
      return process;
    });
    serving.catch(() => {});
    this.#stages = { restored, serving };
  }

  async #restore(pauseMs: number): Promise<ServingProcess> {
    if (pauseMs > 0) await delay(pauseMs);
    if (this.hasEnded) throw mountEnded('Files are no longer served.');
    try {
      this.#process = this.#spawn();
    } catch (error) {
      log.warn(`No process could take over yet: ${errorMessage(error)}`);
      return this.#restore(MAX_PAUSE_MS);
    }
    const { layout } = this;
    const process = this.#process;
    this.#started = this.#step(process, () => process.call('start', ...this.start));
    await this.#step(process, () => process.call('takeOver', layout.entries, layout.ids));
    return process;
  }

  /** A process that cannot take a step makes way for another. */
  async #step(process: ServingProcess, step: () => Promise<void>): Promise<void> {
    await step().catch(async (error: unknown) => {
      if (!process.hasExited && !this.hasEnded) {
        log.warn(`A process could not take over: ${errorMessage(error)}`);
        process.kill();
        await process.exited;
      }
    });
  }

  #end(failure: SnapyardError): void {
    this.hasEnded = true;
    this.#process.end(failure);
    this.#onLost(failure);
  }
}
