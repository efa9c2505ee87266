import type { World } from '../../core/index.js';

const FIRST_PATIENCE_MS = 1000;
const LEAST_PATIENCE_MS = 150;
const PATIENCE_IN_LATENCIES = 4;
/** Each read earns this share of a second request, so a store that is slow for everyone gets little more load. */
const CREDIT_PER_READ = 0.05;
const MAX_CREDIT = 4;

/** One request. It calls `onProgress` whenever bytes arrive, and stops when `signal` aborts. */
export type Read<T> = (signal: AbortSignal, onProgress: () => void) => Promise<T>;

/** Sends a read again when it has been silent for much longer than usual, and takes the first answer. */
export class SecondRequests {
  #usualLatencyMs: number | undefined;
  #credit = MAX_CREDIT;

  constructor(private readonly world: World) {}

  /** The slower request is aborted. The faster one is left alone, since its body may still be streaming. */
  run<T>(read: Read<T>, signal?: AbortSignal): Promise<T> {
    signal?.throwIfAborted();
    this.#credit = Math.min(MAX_CREDIT, this.#credit + CREDIT_PER_READ);
    const running = new Set<AbortController>();
    const abortRunning = (): void => {
      for (const request of running) request.abort(signal?.reason);
    };
    signal?.addEventListener('abort', abortRunning);
    const finished = new AbortController();
    let lastProgressMs = this.world.nowMs();

    return new Promise<T>((resolve, reject) => {
      const start = (): void => {
        const request = new AbortController();
        running.add(request);
        let startedMs: number | undefined = this.world.nowMs();
        const onProgress = (): void => {
          lastProgressMs = this.world.nowMs();
          if (startedMs !== undefined) this.#noteLatency(lastProgressMs - startedMs);
          startedMs = undefined;
        };
        read(request.signal, onProgress).then(
          (result) => {
            if (finished.signal.aborted) return request.abort();
            running.delete(request);
            finished.abort(null);
            resolve(result);
          },
          (error: unknown) => {
            running.delete(request);
            if (running.size === 0) reject(error);
          },
        );
      };
      start();
      this.#silence(() => lastProgressMs, finished.signal).then(
        () => {
          if (this.#credit < 1 || finished.signal.aborted || signal?.aborted) return;
          this.#credit -= 1;
          start();
        },
        () => {},
      );
    }).finally(() => {
      finished.abort(null);
      signal?.removeEventListener('abort', abortRunning);
      abortRunning();
    });
  }

  async #silence(lastProgressMs: () => number, signal: AbortSignal): Promise<void> {
    const patienceMs =
      this.#usualLatencyMs === undefined
        ? FIRST_PATIENCE_MS
        : Math.max(LEAST_PATIENCE_MS, PATIENCE_IN_LATENCIES * this.#usualLatencyMs);
    for (let leftMs = patienceMs; leftMs > 0; leftMs = lastProgressMs() + patienceMs - this.world.nowMs()) {
      await this.world.sleep(leftMs, signal);
      // Timers run before I/O. If this process was busy, the answer may be waiting to be read.
      await this.world.sleep(1, signal);
    }
  }

  #noteLatency(latencyMs: number): void {
    this.#usualLatencyMs = 0.9 * (this.#usualLatencyMs ?? latencyMs) + 0.1 * latencyMs;
  }
}
