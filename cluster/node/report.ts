import { errorMessage, log, logFailure, MiB, type Settings } from '../../core/index.js';
import { listCachedSnapshots } from '../../node/index.js';
import type { Orchestrator } from '../../runtime/index.js';
import type { RecentStarts } from '../../server/index.js';
import type { Holdings, NodeFacts } from '../protocol.js';

/** Surveying the cache walks its index. */
const SURVEY_INTERVAL_MS = 60_000;
const MAX_CACHED = 512;
/** Less is what a look at a snapshot leaves, and no start. */
const LEAST_STARTED_BYTES = MiB;

/** What a node says of itself. Slow facts are gathered aside and told one heartbeat late, so that none holds it up. */
export class NodeReport {
  #counters: NodeFacts['cache'] = {};
  #isCounting = false;
  #cached: string[] = [];
  #nextSurveyMs = 0;

  constructor(
    private readonly settings: Settings,
    private readonly node: Orchestrator,
    private readonly url: string,
    private readonly starts: RecentStarts,
  ) {}

  facts(): NodeFacts {
    void this.#count();
    const { node, url } = this;
    const { id, identity } = node;
    return { id, url, identity, usage: node.usage(), cache: this.#counters, starts: this.starts.summary() };
  }

  holdings(): Holdings {
    void this.#survey();
    const sandboxes = this.node.list();
    const inUse = sandboxes.filter(({ state }) => state === 'running').map(({ templateId }) => templateId);
    const cached = [...new Set([...inUse, ...this.#cached])].slice(0, MAX_CACHED);
    return { sandboxes: sandboxes.map(({ id }) => id), cached };
  }

  async #count(): Promise<void> {
    if (this.#isCounting) return;
    this.#isCounting = true;
    const stats = await this.node.readStats().catch(logFailure("The cache's counters were not read", 'debug'));
    if (stats) this.#counters = { ...stats.cache };
    this.#isCounting = false;
  }

  async #survey(): Promise<void> {
    if (performance.now() < this.#nextSurveyMs) return;
    this.#nextSurveyMs = Infinity;
    try {
      const snapshots = await listCachedSnapshots(this.settings);
      this.#cached = snapshots.flatMap(({ id, hot, complete, layers, cachedBytes }) => [
        ...(hot || complete ? [id] : []),
        ...(cachedBytes >= LEAST_STARTED_BYTES ? layers : []),
      ]);
    } catch (error) {
      log.warn(`The cache could not be surveyed: ${errorMessage(error)}`);
    }
    this.#nextSurveyMs = performance.now() + SURVEY_INTERVAL_MS;
  }
}
