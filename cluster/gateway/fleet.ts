import { createHash } from 'node:crypto';
import { setTimeout as delay } from 'node:timers/promises';
import { errorMessage, isKind, log, type SnapyardError, unavailable } from '../../core/index.js';
import { type Link, type Member, orNothing, orSilence } from '../link.js';
import { canRestore, place } from '../placement.js';
import { type Call, type Needs, type NodeStatus, SCHEDULER_CALLS } from '../protocol.js';

const POLL_INTERVAL_MS = 1000;
const NODES_TO_ASK = 3;
/** For one start. */
export const MAX_NODES_TRIED = 12;

interface View {
  nodes: NodeStatus[];
  isComplete: boolean;
  isSettled?: boolean | undefined;
  /** False once its scheduler has stopped answering. */
  isCurrent: boolean;
}

export function noNode(): SnapyardError {
  return unavailable('no-node', 'No node of the cluster can take this.', 'See snapyard nodes.');
}

/** The nodes, as the schedulers tell of them. Without a scheduler it goes on with what it heard last. */
export class Fleet {
  readonly #views = new Map<Member, View>();
  #nodes = new Map<string, NodeStatus>();

  constructor(
    readonly link: Link,
    private readonly schedulers: readonly Member[],
  ) {}

  /** Resolves when the first scheduler has answered, or failed to. */
  async start(signal: AbortSignal): Promise<void> {
    const first = this.schedulers.map((scheduler) => this.#poll(scheduler));
    for (const [index, scheduler] of this.schedulers.entries()) {
      void first[index]?.then(async () => {
        while (await delay(POLL_INTERVAL_MS, true, { signal }).catch(() => false)) await this.#poll(scheduler);
      });
    }
    await Promise.race(first);
  }

  async refresh(): Promise<void> {
    await Promise.all(this.#current().map((scheduler) => this.#poll(scheduler)));
  }

  get all(): NodeStatus[] {
    return [...this.#nodes.values()];
  }

  get living(): NodeStatus[] {
    return this.all.filter(({ state }) => state !== 'dead');
  }

  /** Whether each of the cluster's sandboxes is known to be with a living node. */
  get isSettled(): boolean {
    const views = [...this.#views.values()].filter(({ isCurrent }) => isCurrent);
    return views.length > 0 && views.every(({ isSettled }) => isSettled);
  }

  get(id: string | null | undefined): NodeStatus | undefined {
    return this.#nodes.get(id ?? '');
  }

  /** Living nodes, the ready ones first. With a key, every gateway gives the same order; without, it is random. */
  ordered(key?: string): NodeStatus[] {
    const drawOf = (id: string): number =>
      key === undefined
        ? Math.random()
        : createHash('sha256').update(`${id}\0${key}`).digest().readUInt32BE() / 2 ** 32;
    const rankOf = ({ id, state }: NodeStatus): number => ['ready', 'draining', 'silent'].indexOf(state) + drawOf(id);
    const ranked = this.living.map((node) => ({ node, rank: rankOf(node) }));
    return ranked.sort((a, b) => a.rank - b.rank).map(({ node }) => node);
  }

  /** A few ready nodes that can restore the snapshot, in the order of `key`. */
  suitable(needs: Needs, key?: string): NodeStatus[] {
    const ready = this.ordered(key).filter((node) => node.state === 'ready' && canRestore(node, needs));
    return ready.slice(0, MAX_NODES_TRIED);
  }

  /** The reply of the first of these nodes that answers, and is not cut off from the store. */
  async askOne<Request, Reply>(
    call: Call<Request, Reply>,
    request: Request,
    nodes: readonly NodeStatus[] = this.ordered(),
    timeoutMs?: number,
  ): Promise<{ node: NodeStatus; reply: Reply }> {
    let failure: unknown;
    for (const node of nodes.slice(0, NODES_TO_ASK)) {
      try {
        const deadline = timeoutMs === undefined ? undefined : AbortSignal.timeout(timeoutMs);
        return { node, reply: await this.link.call(node, call, request, deadline) };
      } catch (error) {
        if (!isKind(error, 'unavailable')) throw error;
        failure = error;
      }
    }
    throw failure ?? noNode();
  }

  /** The node that gives a truthy reply. The first is asked alone, and only then all the others. */
  async search<Request, Reply>(
    call: Call<Request, Reply>,
    request: Request,
    nodes: readonly NodeStatus[],
  ): Promise<{ node: NodeStatus; reply: NonNullable<Reply> } | undefined> {
    const ask = async (node: NodeStatus): Promise<{ node: NodeStatus; reply: NonNullable<Reply> }> => {
      const reply = await this.link.call(node, call, request).catch(orNothing);
      return reply ? { node, reply } : Promise.reject();
    };
    const among = (some: NodeStatus[]): ReturnType<typeof ask> => Promise.any(some.map(ask));
    return among(nodes.slice(0, 1))
      .catch(() => among(nodes.slice(1)))
      .catch(() => undefined);
  }

  /** The best few nodes for a start. */
  async place(needs: Needs, except: string[]): Promise<NodeStatus[]> {
    for (const scheduler of this.#current()) {
      const ids = await this.link.call(scheduler, SCHEDULER_CALLS.place, { needs, except }).catch(orSilence);
      if (ids?.some((id) => !this.get(id))) await this.#poll(scheduler);
      if (ids?.length) return ids.flatMap((id) => this.get(id) ?? []);
    }
    const open = this.all.filter(({ id, state }) => state === 'ready' && !except.includes(id));
    return place(open, needs, Math.random).flatMap((id) => this.get(id) ?? []);
  }

  #current(): Member[] {
    return this.schedulers.filter((scheduler) => this.#views.get(scheduler)?.isCurrent);
  }

  async #poll(scheduler: Member): Promise<void> {
    try {
      const view = await this.link.call(scheduler, SCHEDULER_CALLS.nodes, {});
      this.#views.set(scheduler, { ...view, isCurrent: true });
    } catch (error) {
      if (this.#views.get(scheduler)?.isCurrent !== false) log.warn(errorMessage(error));
      this.#views.set(scheduler, { nodes: [], isComplete: false, isCurrent: false });
    }
    const views = [...this.#views.values()];
    // The latest word on each node wins. A scheduler that has just started has not heard them all.
    const heard = views.flatMap(({ nodes }) => nodes).sort((a, b) => b.silentMs - a.silentMs);
    const kept = views.some(({ isComplete }) => isComplete) ? [] : this.all;
    this.#nodes = new Map([...kept, ...heard].map((node) => [node.id, node]));
  }
}
