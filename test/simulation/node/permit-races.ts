// A create beside a prune that takes its template, at each step of a permit.
import { prune, removeName } from '../../../repository/index.js';
import { CALM, SimulatedProcess } from '../process.js';
import type { Cluster } from './cluster.js';
import type { SimulatedNode } from './node.js';
import type { Script } from './races.js';
import { type Call, create as createByChance, fork, remove } from './users.js';

const TEMPLATE = { name: 'template', tag: 'latest' };

const create = async ({ orchestrator }: Call) => void (await orchestrator.create({ template: TEMPLATE.name }));

async function takeTemplate({ environment }: Cluster, holds: SimulatedProcess['holds'] = []) {
  const collector = new SimulatedProcess('collector', environment, CALM);
  collector.holds.push(...holds);
  await collector.run(async () => {
    await removeName(collector.repository, TEMPLATE);
    await prune(collector.repository, { graceMs: 0 });
  });
}

/** Leaves the node a permit for the template, and the store nothing else that holds it. */
async function startOnce(cluster: Cluster, node: SimulatedNode) {
  await cluster.call(node, create);
  await cluster.call(node, remove, node.guests[0].sandboxId);
  await cluster.scheduler.sleep(1000);
}

const whileStalled =
  (step: RegExp, collectorHolds: SimulatedProcess['holds'] = []): Script =>
  async (cluster, a) => {
    a.daemon!.holds.push({ step, ms: 8000 });
    const creating = cluster.call(a, create);
    await cluster.scheduler.sleep(500);
    await Promise.all([
      takeTemplate(
        cluster,
        collectorHolds.map((hold) => ({ ...hold })),
      ),
      creating,
    ]);
  };

export const PERMIT_RACES = {
  'prune takes a template before its permit lands': whileStalled(/^put commits\/outcomes/),
  'prune has condemned a template when its permit lands': whileStalled(
    /^put commits\/outcomes/,
    Array(3).fill({ step: /^delete snapshots\//, ms: 12_000 }),
  ),
  'prune clears a permit while a write under it stalls': whileStalled(/^replaceCell sandboxes/),

  async 'a write under a permit fails, and lands after prune has been by'(cluster, a) {
    a.daemon!.holds.push({ step: /^replaceCell sandboxes/, ms: 10_000, fails: true });
    await cluster.call(a, create);
    await cluster.scheduler.sleep(1000);
    await a.stop();
    await takeTemplate(cluster);
  },

  async 'a permit is renewed after prune has taken one of its templates'(cluster, a) {
    await startOnce(cluster, a);
    await takeTemplate(cluster);
    // The first finds the fence, and the second has a new permit. Neither learns in time that the name has gone.
    a.daemon!.holds.push(...Array(2).fill({ step: /^getCell refs/, ms: 5000 }));
    const first = cluster.call(a, create);
    await cluster.scheduler.sleep(1000);
    await Promise.all([first, cluster.call(a, create)]);
  },

  async 'a name moves between two creates'(cluster, a) {
    await cluster.call(a, createByChance);
    const operator = new SimulatedProcess('operator', cluster.environment, CALM);
    await operator.run(() => cluster.buildTemplate(operator));
    await cluster.call(a, createByChance);
  },

  async 'a daemon is killed right after a fork'(cluster, a) {
    await cluster.call(a, createByChance);
    const [parent] = a.guests;
    await cluster.call(a, () => parent.work());
    await cluster.call(a, fork, parent.sandboxId);
    await a.kill();
  },

  async 'a daemon is killed when it has nothing to note'(cluster, a) {
    await cluster.call(a, createByChance);
    await a.kill();
  },
} satisfies Record<string, Script>;
