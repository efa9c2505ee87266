import { errorFromData, formatReference, type Settings } from '../../core/index.js';
import type { Usage } from '../../repository/index.js';
import type { Orchestrator, SandboxInfo } from '../../runtime/index.js';
import { runJobProcess } from '../jobs/job-process.js';
import { Measurement } from './measurement.js';
import type { RecentStarts } from './recent-starts.js';
import {
  listedSandboxes,
  type NodeFigures,
  type ReportScope,
  type RepositoryStatus,
  type StatusReport,
} from './report.js';
import { readTemplateTree } from './template-tree.js';

const LISTING_REST_MS = 4000;
const USAGE_REST_MS = 60_000;
const NO_READS = { hits: 0, misses: 0, cacheBytes: 0, peerBytes: 0, storeBytes: 0 };

type MeasuredUsage = Usage & { measuredMs: number };

/** It reads every map and pack table, so it has a process of its own, at a low priority. */
function measureInJobProcess(settings: Settings, signal: AbortSignal): Promise<MeasuredUsage> {
  const measuredMs = Date.now();
  return new Promise((resolve, reject) => {
    void runJobProcess({ settings, work: { kind: 'usage', pattern: undefined, isByName: false } }, signal, (report) => {
      if ('failure' in report) reject(errorFromData(report.failure));
      else if ('result' in report && 'sharedBytes' in report.result) resolve({ ...report.result, measuredMs });
    });
  });
}

/** Tells of one node and its repository. Disposing of it ends what it is measuring. */
export class StatusReporter implements AsyncDisposable {
  readonly #stopping = new AbortController();
  readonly #tree: Measurement<RepositoryStatus['tree']>;
  readonly #usage: Measurement<MeasuredUsage>;
  readonly #released: Measurement<SandboxInfo[]>;

  constructor(
    settings: Settings,
    private readonly node: Orchestrator,
    private readonly recent: RecentStarts,
  ) {
    const { signal } = this.#stopping;
    this.#tree = new Measurement(() => readTemplateTree(node.repository, signal), LISTING_REST_MS);
    this.#usage = new Measurement(() => measureInJobProcess(settings, signal), USAGE_REST_MS);
    this.#released = new Measurement(() => node.listReleased(signal), LISTING_REST_MS);
  }

  async report({ hasRepository }: ReportScope): Promise<StatusReport> {
    const measurements = hasRepository ? [this.#tree, this.#usage, this.#released] : [];
    const [node] = await Promise.all([this.#nodeFigures(), ...measurements.map((each) => each.refresh())]);
    const problems = new Set(measurements.flatMap(({ problem }) => problem ?? []));
    return {
      repository: hasRepository ? this.#repositoryStatus() : null,
      nodes: [node],
      sandboxes: listedSandboxes([...this.node.list(), ...((hasRepository && this.#released.value) || [])]),
      problems: [...problems].map((problem) => `The repository's figures may be old: ${problem}`),
    };
  }

  async [Symbol.asyncDispose](): Promise<void> {
    this.#stopping.abort();
  }

  async #nodeFigures(): Promise<NodeFigures> {
    const { id, identity } = this.node;
    const { cache = NO_READS } = await this.node.readStats();
    const vmm = `${identity.vmm} ${identity.version}, ${identity.accelerator}`;
    return { id, vmm, ...this.node.usage(), cache, starts: this.recent.latest };
  }

  #repositoryStatus(): RepositoryStatus {
    const tree = this.#tree.value ?? null;
    const released = this.#released.value?.length ?? 0;
    if (this.#usage.value === undefined) return { tree, released, usage: null };
    const { names, ...totals } = this.#usage.value;
    const shown = new Set(tree?.rows.flatMap((row) => row.names));
    const freed = names
      .map(({ name, tag, freedBytes }) => [formatReference({ name, tag: tag ?? '' }), freedBytes] as const)
      .filter(([name]) => shown.has(name));
    return { tree, released, usage: { ...totals, freedBytes: Object.fromEntries(freed) } };
  }
}
