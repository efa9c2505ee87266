import { abortable, errorMessage } from '../../core/index.js';

/** A measurement rests this many times as long as it took, so an open page keeps it busy a twentieth of the time. */
const REST_FACTOR = 19;
const WAIT_MS = 1000;

/** A costly value. It is measured only when asked for, one at a time, and readers get the last one meanwhile. */
export class Measurement<T> {
  value: T | undefined;
  /** Why the last attempt failed. */
  problem: string | undefined;
  #running: Promise<void> | undefined;
  #dueMs = 0;

  constructor(
    private readonly measure: () => Promise<T>,
    private readonly leastRestMs: number,
  ) {}

  /** Begins a measurement if one is due, and gives it a moment to finish. */
  async refresh(): Promise<void> {
    if (this.#running === undefined && performance.now() >= this.#dueMs) this.#running = this.#run();
    else if (this.value !== undefined) return;
    if (this.#running) await abortable(this.#running, AbortSignal.timeout(WAIT_MS)).catch(() => {});
  }

  async #run(): Promise<void> {
    const startMs = performance.now();
    try {
      this.value = await this.measure();
      this.problem = undefined;
    } catch (error) {
      this.problem = errorMessage(error);
    }
    const endMs = performance.now();
    this.#dueMs = endMs + Math.max(this.leastRestMs, REST_FACTOR * (endMs - startMs));
    this.#running = undefined;
  }
}
