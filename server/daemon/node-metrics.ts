import { Counter, Gauge, Histogram, type Registry } from 'prom-client';
import type { CounterValues, NodeCache } from '../../cache/index.js';
import { abortable, logFailure } from '../../core/index.js';
import type { PeerService } from '../../p2p/index.js';
import type { TimingEvent } from '../../runtime/index.js';
import { SECONDS_BUCKETS } from '../http/http-metrics.js';
import type { Job } from '../jobs/jobs.js';
import type { Daemon } from './daemon.js';

const READING_TIMEOUT_MS = 3000;

type Reading = Record<string, number> | number;

/** The node's figures for Prometheus. */
export class NodeMetrics {
  readonly #operations: Histogram;
  readonly #phases: Histogram;
  readonly #jobs: Histogram;
  readonly #prunedBytes: Counter;
  readonly #prunedAt: Gauge;

  constructor(private readonly registry: Registry) {
    const registers = [registry];
    this.#operations = new Histogram({
      name: 'snapyard_operation_duration_seconds',
      help: 'Time of creates, resumes, captures and commits.',
      labelNames: ['operation'],
      buckets: SECONDS_BUCKETS,
      registers,
    });
    this.#phases = new Histogram({
      name: 'snapyard_operation_phase_duration_seconds',
      help: 'Time of the phases of those operations.',
      labelNames: ['operation', 'phase'],
      buckets: SECONDS_BUCKETS,
      registers,
    });
    this.#jobs = new Histogram({
      name: 'snapyard_job_duration_seconds',
      help: 'Time of jobs, their wait included, by how they ended.',
      labelNames: ['kind', 'state'],
      buckets: [1, 5, 15, 60, 300, 900, 3600],
      registers,
    });
    this.#prunedBytes = new Counter({
      name: 'snapyard_prune_reclaimed_bytes_total',
      help: 'Bytes that prunes on this node have reclaimed.',
      registers,
    });
    this.#prunedAt = new Gauge({
      name: 'snapyard_prune_last_success_timestamp_seconds',
      help: 'When a prune last finished on this node.',
      registers,
    });
  }

  observeTiming({ operation, totalMs, phaseMs }: TimingEvent): void {
    this.#operations.observe({ operation }, totalMs / 1000);
    for (const [phase, ms] of Object.entries(phaseMs)) this.#phases.observe({ operation, phase }, ms / 1000);
  }

  observeJob({ kind, state, createdMs, result }: Job): void {
    this.#jobs.observe({ kind, state }, (Date.now() - createdMs) / 1000);
    if (!result || !('reclaimedBytes' in result) || result.dryRun) return;
    this.#prunedBytes.inc(result.reclaimedBytes);
    this.#prunedAt.setToCurrentTime();
  }

  /** Adds the figures that are read when they are asked for. */
  watch({ sandboxes, jobs }: Daemon, cache: NodeCache): void {
    const counted = async (counter: keyof CounterValues): Promise<number> =>
      ((await sandboxes.readStats()).cache?.[counter] ?? 0) + cache.counters.values[counter];

    this.#sampled(Gauge, 'sandboxes', 'Sandboxes on this node.', 'state', () => {
      const { running, paused, lost } = sandboxes.usage();
      return { running, paused, lost };
    });
    for (const [name, help, field] of [
      ['guest_memory_bytes', 'Guest memory that is promised.', 'memoryBytes'],
      ['guest_memory_limit_bytes', 'The most guest memory that may be promised.', 'maxMemoryBytes'],
      ['guest_memory_used_bytes', 'Host memory that the VMMs of sandboxes have of their own.', 'usedMemoryBytes'],
      ['host_memory_available_bytes', 'Host memory that is free, or cache.', 'availableMemoryBytes'],
      ['memory_short', 'Is 1 while the node is short of memory.', 'isShortOfMemory'],
      ['pending_commits', 'Captures not yet in the repository.', 'pendingCommits'],
      ['state_full', 'Is 1 while the state directory is full.', 'isDiskFull'],
      ['state_spare_bytes', 'How much more of the state directory guests may fill.', 'spareBytes'],
    ] as const) {
      this.#sampled(Gauge, name, help, '', () => Number(sandboxes.usage()[field]));
    }
    for (const [name, help, field] of [
      ['memory_reclaimed_bytes_total', 'Memory that guests gave back when they were asked.', 'reclaimedBytes'],
      ['memory_pauses_total', 'Sandboxes that were paused to free memory.', 'memoryPauses'],
    ] as const) {
      this.#sampled(Counter, name, help, '', () => sandboxes.usage()[field]);
    }
    for (const [Metric, name, help, field] of [
      [Gauge, 'stalled_writes', "Guests' writes that wait for space.", 'stalledWrites'],
      [Gauge, 'full_uppers', "Sandboxes whose writes wait at their upper's limit.", 'fullUppers'],
      [Counter, 'takeovers_total', "Times that a new process took over serving guests' pages.", 'takeovers'],
    ] as const) {
      this.#sampled(Metric, name, help, '', async () => (await sandboxes.readStats())[field]);
    }
    this.#sampled(Gauge, 'jobs', 'Jobs that have not ended.', 'state', () => {
      const count = (wanted: string): number => jobs.list().filter(({ state }) => state === wanted).length;
      return { waiting: count('waiting'), running: count('running') };
    });
    this.#sampled(Counter, 'cache_reads_total', 'Reads, by whether this node had it all.', 'result', async () => ({
      hit: await counted('hits'),
      miss: await counted('misses'),
    }));
    this.#sampled(Counter, 'read_bytes_total', 'Stored bytes that were read, by source.', 'source', async () => ({
      cache: await counted('cacheBytes'),
      store: await counted('storeBytes'),
      peer: await counted('peerBytes'),
    }));
    this.#sampled(Counter, 'store_read_requests_total', 'Requests that reads sent to the store.', '', () =>
      counted('requests'),
    );
    for (const [name, help, counter] of [
      ['prefetched_bytes_total', 'Stored bytes that were fetched before a read asked for them.', 'prefetchedBytes'],
      ['prefetch_used_bytes_total', 'The part of those that was then read.', 'usedPrefetchBytes'],
      ['working_set_bytes_total', 'The part of those that came as working sets.', 'workingSetBytes'],
    ] as const) {
      this.#sampled(Counter, name, help, '', () => counted(counter));
    }
    const waitedSeconds = async (): Promise<number> => (await sandboxes.readStats()).waitedMs / 1000;
    this.#sampled(Counter, 'guest_wait_seconds_total', "Time for which guests' reads have waited.", '', waitedSeconds);
  }

  watchPeers(peers: PeerService): void {
    this.#sampled(Gauge, 'peers', 'Other nodes that serve peers.', '', () => peers.counters().peers);
    this.#sampled(Counter, 'peer_sent_bytes_total', 'Bytes sent to peers.', '', () => peers.counters().uploadedBytes);
    this.#sampled(Counter, 'peer_fetched_bytes_total', 'Bytes fetched for peers, by source.', 'source', () => {
      const { storeBytes, peerBytes } = peers.counters();
      return { store: storeBytes, peer: peerBytes };
    });
  }

  #sampled(
    Metric: typeof Gauge | typeof Counter,
    name: string,
    help: string,
    label: string,
    read: () => Reading | Promise<Reading>,
  ): void {
    const metric: Counter | Gauge = new Metric({
      name: `snapyard_${name}`,
      help,
      labelNames: label ? [label] : [],
      registers: [this.registry],
      async collect() {
        // The mount may be stuck, and is gone at the very end of a stop. The last figures then stand.
        const reading = await abortable(Promise.resolve(read()), AbortSignal.timeout(READING_TIMEOUT_MS)).catch(
          logFailure(`The metric ${name} cannot be read`, 'debug'),
        );
        if (reading === undefined) return;
        metric.reset();
        if (typeof reading === 'number') metric.inc(reading);
        else for (const [value, amount] of Object.entries(reading)) metric.inc({ [label]: value }, amount);
      },
    });
  }
}
