import { LRUCache } from 'lru-cache';
import { conflict } from '../../core/index.js';
import { type Candidate, place } from '../placement.js';
import type { Holdings, Needs, NodeFacts, NodeStatus } from '../protocol.js';

/** By then the node has surveyed its cache. */
const SENT_LAYERS = { max: 32, ttl: 120_000 };

const FORGET_AFTER_MS = 3_600_000;

interface Entry extends Candidate {
  facts: NodeFacts;
  heardMs: number;
  cached: Set<string>;
  sentLayers: LRUCache<string, true>;
  sandboxes: string[] | undefined;
}

/** All that a scheduler knows. Every part of it comes again with the next heartbeats. */
export class Roster {
  readonly #entries = new Map<string, Entry>();
  readonly #startedMs: number;

  constructor(
    readonly timeoutMs: number,
    private readonly nowMs: () => number = () => performance.now(),
    private readonly random: () => number = Math.random,
  ) {
    this.#startedMs = nowMs();
  }

  /** Until then, a node that it has not heard of may well be alive. */
  get isComplete(): boolean {
    return this.nowMs() - this.#startedMs > this.timeoutMs;
  }

  /** Gives whether it now knows what the node holds. */
  hear(facts: NodeFacts, holdings: Holdings | undefined): boolean {
    const { id, url, identity, usage } = facts;
    const earlier = this.#entries.get(id);
    if (earlier && earlier.facts.url !== url && this.#stateOf(earlier) === 'ready') {
      const message = `The node id ${id} is in use at ${earlier.facts.url}.`;
      throw conflict('node-id-taken', message, 'Give each node its own home and --node-id.');
    }
    const cached = holdings ? new Set(holdings.cached) : (earlier?.cached ?? new Set<string>());
    const sandboxes = holdings?.sandboxes ?? earlier?.sandboxes;
    const sentLayers = earlier?.sentLayers ?? new LRUCache<string, true>(SENT_LAYERS);
    this.#entries.set(id, {
      id,
      identity,
      usage: { ...usage },
      facts,
      heardMs: this.nowMs(),
      cached,
      sentLayers,
      sandboxes,
    });
    return sandboxes !== undefined;
  }

  statusOf(id: string): NodeStatus | undefined {
    const entry = this.#entries.get(id);
    return entry && { ...entry.facts, state: this.#stateOf(entry), silentMs: Math.round(this.nowMs() - entry.heardMs) };
  }

  statuses(): NodeStatus[] {
    const oldestMs = this.nowMs() - this.timeoutMs - FORGET_AFTER_MS;
    for (const { id, heardMs } of this.#entries.values()) if (heardMs < oldestMs) this.#entries.delete(id);
    return [...this.#entries.keys()].flatMap((id) => this.statusOf(id) ?? []);
  }

  /** The sandboxes of the nodes that are not dead. */
  heldSandboxes(): string[] {
    return [...this.#entries.values()].flatMap((entry) => (this.#stateOf(entry) !== 'dead' && entry.sandboxes) || []);
  }

  /** The first choice is counted against its node until that node's next heartbeat, so that a burst spreads. */
  place(needs: Needs, except: readonly string[] = []): string[] {
    const nowMs = this.nowMs();
    const isOpen = (entry: Entry): boolean => this.#stateOf(entry, nowMs) === 'ready' && !except.includes(entry.id);
    const ids = place([...this.#entries.values()].filter(isOpen), needs, this.random);
    const chosen = this.#entries.get(ids[0] ?? '');
    if (chosen) {
      chosen.usage.running++;
      chosen.usage.memoryBytes += needs.memoryBytes;
      if (chosen.usage.countedMemoryBytes !== undefined) chosen.usage.countedMemoryBytes += needs.memoryBytes;
      chosen.cached.add(needs.snapshotId);
      for (const layer of needs.layers ?? []) chosen.sentLayers.set(layer, true);
    }
    return ids;
  }

  #stateOf({ heardMs, facts }: Entry, nowMs = this.nowMs()): NodeStatus['state'] {
    if (nowMs - heardMs > this.timeoutMs) return 'dead';
    if (nowMs - heardMs > this.timeoutMs / 2) return 'silent';
    return facts.usage.isDraining ? 'draining' : 'ready';
  }
}
