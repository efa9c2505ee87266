// Finds new owners for the sandboxes of nodes that have died or drained.
import { randomInt } from 'node:crypto';
import { setTimeout as delay } from 'node:timers/promises';
import { errorMessage, forEachConcurrent, log, present } from '../../core/index.js';
import { type Link, orNothing } from '../link.js';
import { NODE_CALLS, type NodeStatus } from '../protocol.js';
import type { Roster } from './roster.js';

/** Catches what no heartbeat tells, such as a node that died before this scheduler heard of it. */
const SWEEP_INTERVAL_MS = 300_000;
const STEP_TIMEOUT_MS = 120_000;
const CONCURRENT_ADOPTIONS = 8;

function hasLetGo({ state, usage }: NodeStatus): boolean {
  return state === 'dead' || (usage.isDraining && usage.running + usage.paused + usage.lost === 0);
}

/** The nodes that may have left sandboxes behind. */
function goneOf(statuses: readonly NodeStatus[]): string[] {
  return statuses.filter(hasLetGo).map(({ id, state }) => `${id} ${state}`);
}

export class Rehoming {
  /** The nodes that had gone when a sweep last left nothing to do. Undefined while the last one did not. */
  #settledAfter: Set<string> | undefined;

  constructor(
    private readonly roster: Roster,
    private readonly link: Link,
  ) {}

  get isSettled(): boolean {
    const statuses = this.roster.statuses();
    const isLettingGo = statuses.some((node) => node.usage.isDraining && !hasLetGo(node));
    return !isLettingGo && !!this.#settledAfter && goneOf(statuses).every((node) => this.#settledAfter?.has(node));
  }

  async run(signal: AbortSignal): Promise<void> {
    const { roster, link } = this;
    let swept = new Set<string>();
    let dueMs = performance.now() + roster.timeoutMs;
    while (await delay(roster.timeoutMs / 10, true, { signal }).catch(() => false)) {
      const statuses = roster.statuses();
      const ready = statuses.filter(({ state }) => state === 'ready');
      const gone = goneOf(statuses);
      // One that comes back before a sweep could run has still left its sandboxes behind.
      if (gone.some((node) => !swept.has(node))) [dueMs, this.#settledAfter] = [0, undefined];
      swept = new Set(gone);
      if (ready.length === 0 || performance.now() < dueMs) continue;
      const isSettled = await sweep(roster, link, present(ready[randomInt(ready.length)])).catch((error: unknown) => {
        if (!signal.aborted) log.warn(`Sandboxes without a node could not be looked for: ${errorMessage(error)}`);
      });
      this.#settledAfter = isSettled ? swept : undefined;
      dueMs = performance.now() + (this.#settledAfter ? SWEEP_INTERVAL_MS : roster.timeoutMs / 2);
    }
  }
}

/** Gives whether nothing is left to do. The scheduler only proposes: the adopting node checks, and the record decides. */
async function sweep(roster: Roster, link: Link, askedNode: NodeStatus): Promise<boolean> {
  const deadline = (): AbortSignal => AbortSignal.timeout(STEP_TIMEOUT_MS);
  const strays = await link.call(askedNode, NODE_CALLS.strays, { known: roster.heldSandboxes() }, deadline());
  const spared = new Set<string | null>();
  let isSettled = true;
  await forEachConcurrent(strays, CONCURRENT_ADOPTIONS, async ({ id, owner, checkpointId }) => {
    const ownerState = owner === null ? undefined : roster.statusOf(owner)?.state;
    if (spared.has(owner) || (ownerState !== undefined && ownerState !== 'dead')) return;
    try {
      const needs = await link.call(askedNode, NODE_CALLS.needs, { reference: checkpointId }).catch(orNothing);
      // A node that cannot restore it can still keep it, and report it.
      const newOwner = roster.statusOf((needs && roster.place(needs)[0]) ?? askedNode.id) ?? askedNode;
      const outcome = await link.call(newOwner, NODE_CALLS.adopt, { id, from: owner }, deadline());
      if (outcome === 'adopted') log.info('A sandbox has a new node.', { sandboxId: id, from: owner, to: newOwner.id });
      if (outcome === 'owner-alive' || outcome === 'owner-foreign') spared.add(owner);
      if (outcome === 'owner-alive' || outcome === 'moved-on') isSettled = false;
    } catch (error) {
      isSettled = false;
      log.warn(`Sandbox ${id} has no new node yet: ${errorMessage(error)}`);
    }
  });
  return isSettled;
}
