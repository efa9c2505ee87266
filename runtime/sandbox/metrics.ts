import { setTimeout as delay } from 'node:timers/promises';
import { logFailure } from '../../core/index.js';
import type { Agent, GuestMetrics } from '../agent/index.js';
import type { MetricSample } from './types.js';

const INTERVAL_MS = 5000;
const MAX_SAMPLES = 720;
const FIRST_SPAN_MS = 100;
/** One guest that does not answer must not hold up a request for the metrics of many. */
const FIRST_SAMPLE_WAIT_MS = 10_000;

/** A sandbox's last hour. Sampling wakes the guest and dirties its memory, so it starts with the first request. */
export class MetricHistory {
  readonly samples: MetricSample[] = [];
  #watch: { stop: AbortController; firstSample: Promise<unknown> } | undefined;

  /** Resolves once there is a sample from this agent, or it has failed to give one. */
  async watch(agent: Agent): Promise<void> {
    if (!this.#watch) {
      const stop = new AbortController();
      const firstSample = new Promise<void>((resolve) => void this.#sample(agent, stop.signal, resolve));
      this.#watch = {
        stop,
        firstSample: Promise.race([firstSample, delay(FIRST_SAMPLE_WAIT_MS, undefined, { ref: false })]),
      };
    }
    await this.#watch.firstSample;
  }

  stop(): void {
    this.#watch?.stop.abort();
    this.#watch = undefined;
  }

  async #sample(agent: Agent, signal: AbortSignal, onTried: () => void): Promise<void> {
    const read = (): Promise<GuestMetrics | undefined> =>
      agent.metrics().catch(logFailure('A guest gave no metrics', 'debug'));
    let last = await read();
    for (let waitMs = FIRST_SPAN_MS; await delay(waitMs, true, { signal }).catch(() => false); waitMs = INTERVAL_MS) {
      const now = await read();
      if (last && now && this.samples.push(sampleBetween(last, now)) > MAX_SAMPLES) this.samples.shift();
      last = now ?? last;
      onTried();
    }
    onTried();
  }
}

function sampleBetween(last: GuestMetrics, now: GuestMetrics): MetricSample {
  const busyShare = (now.cpuBusyTicks - last.cpuBusyTicks) / Math.max(1, now.cpuTotalTicks - last.cpuTotalTicks);
  return {
    atMs: Date.now(),
    cpuCount: now.cpuCount,
    cpuUsedPercent: 100 * Math.min(1, Math.max(0, busyShare)),
    memoryUsed: now.memoryUsedBytes,
    memoryTotal: now.memoryTotalBytes,
    memoryCache: now.memoryCacheBytes,
    diskUsed: now.diskUsedBytes,
    diskTotal: now.diskTotalBytes,
  };
}
