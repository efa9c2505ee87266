// What users ask of a node. Each call runs in its daemon, and reports what it was told.

import { refKey } from '../../../repository/keys.js';
import type { Orchestrator } from '../../../runtime/sandbox/index.js';
import { targetsOf } from '../audit.js';
import { HARD_CASES } from '../cases.js';
import type { Cluster } from './cluster.js';
import type { Guest } from './guest.js';
import type { SimulatedNode } from './node.js';
import { follows } from './states.js';

export interface Call {
  cluster: Cluster;
  node: SimulatedNode;
  orchestrator: Orchestrator;
  id: string;
}

const guestOf = ({ node, id }: Call) => node.guests.find(({ sandboxId }) => sandboxId === id);

export async function create({ cluster, orchestrator, node }: Call) {
  const { dice, promises, templates, generations, environment } = cluster;
  const template = dice.pick(templates);
  const held = targetsOf(environment.store, refKey({ name: template, tag: 'latest' }))[0]?.id;
  const { id, templateId } = await orchestrator.create({
    template,
    memory: dice.chance(0.85),
    ttlMs: dice.chance(0.15) ? dice.below(8000) : undefined,
    onTimeout: dice.pick(['pause', 'pause-disk']),
    onLoss: dice.chance(0.75) ? 'roll-back' : 'report',
  });
  promises.of(id).isCreated = true;
  const generation = generations.indexOf(templateId);
  if (generation >= 0 && generation < (held ? generations.indexOf(held) : Infinity))
    environment.fail(`${id} has an older snapshot than its name held.`);
  if (generation > 0 && node.startedTemplates.has(generation - 1)) environment.reach(HARD_CASES.movedName);
  node.startedTemplates.add(generation);
}

export async function work({ cluster, orchestrator, id }: Call) {
  const guest = (await orchestrator.reach(id)).agent as unknown as Guest;
  await guest.work();
  cluster.promises.onWritten(
    guest,
    orchestrator.list().find((info) => info.id === id),
  );
}

export async function pause(call: Call) {
  const { cluster, orchestrator, node, id } = call;
  const { dice, scheduler, environment } = cluster;
  const facts = cluster.promises.of(id);
  const guest = guestOf(call);
  const state = guest?.state;
  const { resumesEnded } = facts;
  const wait = dice.chance(0.3);
  const { changed } = await orchestrator.pause(id, { wait, memory: dice.chance(0.85) });
  if (!changed || !guest || !state || guest.hasCrashed || facts.mayBeRemoved) return;
  environment.note(`${id} was paused at ${state.stamp} or later${wait ? ', and committed' : ''}`);
  if (wait && !follows(facts.committed, state))
    environment.fail(`A pause of ${id} was acknowledged as committed, and is not.`);
  if (facts.givenUp.has(node.id) || guest.isGivenUp || !follows(state, facts.pause?.state)) return;
  facts.pause = {
    state,
    daemon: node.daemon!,
    atMs: scheduler.nowMs,
    isUndisturbed: facts.resumesBegun === resumesEnded,
  };
}

export async function resume({ cluster, orchestrator, id }: Call) {
  const facts = cluster.promises.of(id);
  facts.resumesBegun++;
  if (facts.pause) facts.pause.isUndisturbed = false;
  await orchestrator.resume(id, { memory: cluster.dice.chance(0.9) }).finally(() => facts.resumesEnded++);
}

export async function snapshot(call: Call) {
  const { cluster, orchestrator, node, id } = call;
  const facts = cluster.promises.of(id);
  const owner = facts.record?.owner;
  const { dice, states, environment, snapshots, disks } = cluster;
  const guest = guestOf(call);
  const { state, isGivenUp } = guest ?? {};
  const name = { name: `saved-${dice.bytes(4).toString('hex')}`, tag: 'latest' };
  const record = await orchestrator.snapshot(id, { name, memory: dice.chance(0.7) });
  const stored = states.storedIn(environment.store, record);
  if (!stored) return environment.fail(`The snapshot ${name.name} has lost data, or holds wrong bytes.`);
  // Unless it has taken the sandbox back meanwhile.
  if (isGivenUp && facts.record?.owner === owner && owner !== node.id)
    environment.fail(`A node that had lost ${id} has named a snapshot of it.`);
  if (guest && !guest.hasCrashed && !guest.isGivenUp && !follows(stored, state))
    environment.fail(`The snapshot ${name.name} lacks a write.`);
  snapshots.set(name.name, record);
  disks.set(record.id, stored.disk);
  cluster.templates.push(name.name);
}

/** A child's starting point counts as a pause that was acknowledged, and then resumed. */
export async function fork({ cluster, orchestrator, node, id }: Call) {
  for (const result of await orchestrator.fork(id, { count: 1 + cluster.dice.below(2) })) {
    if ('error' in result) {
      cluster.checkError('fork', result.error);
      continue;
    }
    const facts = cluster.promises.of(result.sandbox.id);
    facts.isCreated = true;
    const { firstState: state } = facts;
    if (state && facts.adopters.size === 0)
      facts.pause ??= { state, daemon: node.daemon!, atMs: cluster.scheduler.nowMs, isUndisturbed: false };
  }
}

export async function remove({ cluster, orchestrator, id }: Call) {
  cluster.promises.of(id).mayBeRemoved = true;
  await orchestrator.remove(id);
}

export async function setNetwork({ cluster, orchestrator, id }: Call) {
  await orchestrator.setNetwork(id, { internet: cluster.dice.chance(0.5) });
}

/** The owner is given up for dead, whether it is or not. */
export async function adopt({ cluster, orchestrator, node, id }: Call) {
  cluster.promises.of(id).adopters.add(node.id);
  await orchestrator.adopt(id, { from: cluster.nodes.find((other) => other !== node)!.id });
}
