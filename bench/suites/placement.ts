// 1,000 simulated nodes under the real scheduler, against a random choice among the nodes that suit and have room.
import { createHash } from 'node:crypto';
import { canRestore } from '../../cluster/placement.js';
import type { Needs, NodeFacts } from '../../cluster/protocol.js';
import { Roster } from '../../cluster/scheduler/roster.js';
import { GiB, present } from '../../core/index.js';
import { IDENTITY, idleNode } from '../../test/cluster/idle-node.js';
import type { BenchContext } from '../measure.js';

const NODES = 1000;
const TEMPLATES = 500;
const CACHED_PER_NODE = 20;
const HEARTBEATS = 40;
const STARTS_PER_HEARTBEAT = 400;
/** In heartbeats. It holds the cluster at about two thirds of its memory. */
const MEAN_LIFE = 20;

interface SimulatedNode {
  facts: NodeFacts;
  /** The least recently used first. */
  cached: Set<string>;
  sandboxes: number[];
}

type Chooser = (needs: Needs, nodes: Map<string, SimulatedNode>) => string[];

function seededRandom(seed: string): () => number {
  let state = createHash('sha256').update(seed).digest().readUInt32BE() || 1;
  return () => {
    state ^= state << 13;
    state ^= state >>> 17;
    state ^= state << 5;
    return (state >>> 0) / 2 ** 32;
  };
}

/** Every fourth node and template is of a second kind of CPU. */
function identityOf(index: number): NodeFacts['identity'] {
  return { ...IDENTITY, cpu: index % 4 === 3 ? 'two' : 'one' };
}

function hasRoom({ facts: { usage } }: SimulatedNode, { memoryBytes }: Needs): boolean {
  return usage.memoryBytes + memoryBytes <= usage.maxMemoryBytes;
}

function simulate(
  choose: Chooser,
  rosters: Roster[],
): Record<'cold' | 'refused' | 'failed' | 'fullest' | 'choiceMs', number> {
  const random = seededRandom('work');
  const nodes = new Map<string, SimulatedNode>();
  for (let index = 0; index < NODES; index++) {
    const facts = { ...idleNode(`n${index}`, (index % 3 === 0 ? 128 : 64) * GiB), identity: identityOf(index) };
    nodes.set(facts.id, { facts, cached: new Set(), sandboxes: [] });
  }
  const total = { cold: 0, refused: 0, failed: 0, choiceMs: 0 };
  for (let beat = 0; beat < HEARTBEATS; beat++) {
    for (const node of nodes.values()) {
      node.sandboxes = node.sandboxes.filter(() => random() > 1 / MEAN_LIFE);
      node.facts.usage.running = node.sandboxes.length;
      node.facts.usage.memoryBytes = node.sandboxes.reduce((sum, bytes) => sum + bytes, 0);
      for (const roster of rosters) roster.hear(node.facts, { sandboxes: [], cached: [...node.cached] });
    }
    for (let start = 0; start < STARTS_PER_HEARTBEAT; start++) {
      // A few templates get most starts, by Zipf's law.
      const template = Math.floor(TEMPLATES ** random());
      const needs = {
        snapshotId: `t${template}`,
        memoryBytes: 4 * (1 + (template % 3)) * GiB,
        identity: identityOf(template),
      };
      const startedMs = performance.now();
      const choices = choose(needs, nodes).map((id) => present(nodes.get(id)));
      total.choiceMs += performance.now() - startedMs;
      const node = choices.find((each) => hasRoom(each, needs));
      if (node !== choices[0]) total.refused++;
      if (!node) {
        total.failed++;
        continue;
      }
      if (!node.cached.delete(needs.snapshotId)) total.cold++;
      node.cached = new Set([...node.cached, needs.snapshotId].slice(-CACHED_PER_NODE));
      node.sandboxes.push(needs.memoryBytes);
      node.facts.usage.memoryBytes += needs.memoryBytes;
    }
  }
  const starts = HEARTBEATS * STARTS_PER_HEARTBEAT;
  const percent = (count: number): number => (100 * count) / starts;
  const fullest =
    100 * Math.max(...[...nodes.values()].map(({ facts: { usage } }) => usage.memoryBytes / usage.maxMemoryBytes));
  return {
    cold: percent(total.cold),
    refused: percent(total.refused),
    failed: percent(total.failed),
    fullest,
    choiceMs: total.choiceMs / starts,
  };
}

export async function run({ report }: BenchContext): Promise<void> {
  const random = seededRandom('choices');
  // Two schedulers take turns, and neither hears of the other's choices before the next heartbeat.
  const rosters = [0, 1].map(() => new Roster(30_000, () => 0, random));
  let turn = 0;
  const ours = simulate((needs) => present(rosters[turn++ % rosters.length]).place(needs), rosters);
  const chance = simulate((needs, nodes) => {
    const suitable = [...nodes.values()].filter((node) => canRestore(node.facts, needs) && hasRoom(node, needs));
    return [suitable[Math.floor(random() * suitable.length)]?.facts.id ?? []].flat();
  }, []);

  const simulated = (measure: string): string => `${measure} (simulated, ${NODES} nodes)`;
  const beside = (value: number): { name: string; value: number } => ({ name: 'random choice', value });
  report({
    measure: simulated('Starts on a node that lacks the template'),
    unit: '%',
    ours: ours.cold,
    peer: beside(chance.cold),
  });
  report({
    measure: simulated('Memory in use on the fullest node'),
    unit: '%',
    ours: ours.fullest,
    peer: beside(chance.fullest),
  });
  report({ measure: simulated('Starts whose first node was full'), unit: '%', ours: ours.refused });
  report({ measure: simulated('Starts whose four nodes were all full'), unit: '%', ours: ours.failed });
  report({ measure: simulated('Time to place one start'), unit: 'ms', ours: ours.choiceMs });
}
