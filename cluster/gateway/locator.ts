import { setTimeout as delay } from 'node:timers/promises';
import { LRUCache } from 'lru-cache';
import { notFound, type SnapyardError, unavailable } from '../../core/index.js';
import { orNothing, orSilence } from '../link.js';
import { type Needs, NODE_CALLS, type NodeStatus, type Whereabouts } from '../protocol.js';
import type { Fleet } from './fleet.js';

const REMEMBERED_OWNERS = 100_000;
/** They only guide placement. The node that starts a sandbox resolves its template afresh. */
const REMEMBERED_NEEDS = { max: 4096, ttl: 5000 };
const MAX_HOPS = 4;
export const POLL_MS = 100;
/** Reading from the store may ride out a short outage. */
export const STORE_CALL_TIMEOUT_MS = 30_000;

export interface Located extends Whereabouts {
  id: string;
  /** The node that said so. */
  answeredBy: NodeStatus;
  /** Whether that is the owner. If not, the owner does not answer, or there is none. */
  isHeld: boolean;
}

export function ownerAway({ id, owner }: Located): SnapyardError {
  const hint = 'Try again. If the node stays away, the sandbox is reported lost or goes on from its last commit.';
  return unavailable('owner-unreachable', `Sandbox ${id} is on the node ${owner}, which does not answer.`, hint);
}

/** Finds sandboxes. What it remembers only says whom to ask first, so it is never the cause of a wrong answer. */
export class Locator {
  readonly #owners = new LRUCache<string, string>({ max: REMEMBERED_OWNERS });
  readonly #needs = new LRUCache<string, Needs>({
    ...REMEMBERED_NEEDS,
    ignoreFetchAbort: true,
    fetchMethod: async (reference) =>
      (await this.fleet.askOne(NODE_CALLS.needs, { reference }, undefined, STORE_CALL_TIMEOUT_MS)).reply,
  });

  constructor(private readonly fleet: Fleet) {}

  remember(id: string, node: NodeStatus): void {
    this.#owners.set(id, node.id);
  }

  async locate(id: string): Promise<Located> {
    const { fleet } = this;
    const silent = new Set<string>();
    let next = fleet.get(this.#owners.get(id));
    if (next?.state === 'dead') next = undefined;
    for (let hop = 1; ; hop++) {
      const reply = next && (await fleet.link.call(next, NODE_CALLS.find, { id }).catch(orSilence));
      if (next && reply === undefined) silent.add(next.id);
      const others = (): NodeStatus[] => fleet.ordered().filter((node) => !silent.has(node.id));
      const answer =
        next && reply !== undefined ? { node: next, reply } : await fleet.askOne(NODE_CALLS.find, { id }, others());
      if (!answer.reply) {
        this.#owners.delete(id);
        throw notFound('sandbox-not-found', `There is no sandbox ${id}.`, 'List them with snapyard sandbox ls.');
      }
      const { owner } = answer.reply;
      const isHeld = owner === answer.node.id;
      if (isHeld) this.remember(id, answer.node);
      else if (owner !== null && !fleet.get(owner)) await fleet.refresh();
      next = fleet.get(owner);
      if (isHeld || !next || silent.has(next.id) || hop === MAX_HOPS) {
        return { ...answer.reply, id, answeredBy: answer.node, isHeld };
      }
    }
  }

  /** Until a paused sandbox can start where it is, or its commit lets it start elsewhere. */
  async locateForStart(id: string, signal: AbortSignal, found?: Located): Promise<Located> {
    for (let located = found ?? (await this.locate(id)); ; located = await this.locate(id)) {
      const { state, hasRoom, checkpoint, isHeld } = located;
      if (state !== 'paused' || !isHeld || hasRoom || checkpoint.state === 'committed') return located;
      await delay(POLL_MS, undefined, { signal });
    }
  }

  async needsOf(reference: string, memory = true): Promise<Needs> {
    const needs = await this.#needs.forceFetch(reference);
    return memory ? needs : { ...needs, identity: undefined };
  }

  /** Hands a sandbox at rest to another node. Losing a race for it is no failure. */
  async move(located: Located, to: NodeStatus): Promise<void> {
    const deadline = AbortSignal.timeout(STORE_CALL_TIMEOUT_MS);
    await this.fleet.link.call(to, NODE_CALLS.take, { id: located.id }, deadline);
    await this.noteMove(located, to);
  }

  /** Lets a node that had the sandbox notice at once that another has taken it. */
  async noteMove({ id, answeredBy, isHeld }: Located, to: NodeStatus): Promise<void> {
    this.remember(id, to);
    if (isHeld && answeredBy.id !== to.id)
      await this.fleet.link.call(answeredBy, NODE_CALLS.find, { id }).catch(orNothing);
  }
}
