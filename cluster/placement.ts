import { findMismatch } from '../runtime/index.js';
import type { Needs, NodeFacts } from './protocol.js';

/** A node that has the snapshot wins until it is this much fuller than one that must fetch it. */
const CACHE_BONUS = 0.25;
/** For one that has all of its lower layers, from a sibling. */
const LAYERS_BONUS = 0.2;
/** Schedulers do not know of each other's choices, so they must not all agree on one node. */
const JITTER = 0.05;
/** A heartbeat is a little old, so a node that looks full is still asked, after all others. */
const FULL_PENALTY = 10;
const CHOICES = 4;

export interface Candidate extends Pick<NodeFacts, 'id' | 'identity'> {
  usage: Pick<
    NodeFacts['usage'],
    'running' | 'maxSandboxes' | 'memoryBytes' | 'countedMemoryBytes' | 'maxMemoryBytes' | 'isDiskFull'
  >;
  cached?: ReadonlySet<string>;
  /** The layers of what was lately sent there, which its own report may not have yet. */
  sentLayers?: Pick<ReadonlySet<string>, 'has'>;
}

export function canRestore(node: Pick<Candidate, 'identity'>, { identity }: Needs): boolean {
  return !identity || findMismatch(identity, node.identity) === undefined;
}

/** The share of the scarcer resource that would be in use. */
function loadAfter({ usage }: Candidate, { memoryBytes }: Needs): number {
  const countedBytes = usage.countedMemoryBytes ?? usage.memoryBytes;
  return Math.max((usage.running + 1) / usage.maxSandboxes, (countedBytes + memoryBytes) / usage.maxMemoryBytes);
}

function cacheBonus({ cached, sentLayers }: Candidate, { snapshotId, layers = [] }: Needs): number {
  if (cached?.has(snapshotId)) return CACHE_BONUS;
  const held = layers.filter((id) => cached?.has(id) || sentLayers?.has(id));
  return held.length > 0 ? (LAYERS_BONUS * held.length) / layers.length : 0;
}

/** The few best nodes that can restore the snapshot, the best first. `random` gives numbers from 0 to 1. */
export function place(nodes: Iterable<Candidate>, needs: Needs, random: () => number): string[] {
  const best: Array<{ id: string; cost: number }> = [];
  for (const node of nodes) {
    if (!canRestore(node, needs)) continue;
    const load = loadAfter(node, needs);
    const bonus = cacheBonus(node, needs);
    const cost = (load <= 1 && !node.usage.isDiskFull ? load - bonus : FULL_PENALTY) + JITTER * random();
    if (cost >= (best[CHOICES - 1]?.cost ?? Infinity)) continue;
    best.push({ id: node.id, cost });
    best.sort((a, b) => a.cost - b.cost).splice(CHOICES);
  }
  return best.map(({ id }) => id);
}
