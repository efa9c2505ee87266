// Races that seeds have found and seldom hit. Each is played out by hand, under the same audits as any run.
import type { Cluster } from './cluster.js';
import type { SimulatedNode } from './node.js';
import { type Call, pause as pauseAndRemember, work } from './users.js';

export type Script = (cluster: Cluster, a: SimulatedNode, b: SimulatedNode) => Promise<void>;

async function create(cluster: Cluster, node: SimulatedNode) {
  const { id } = (await node.daemon!.run(() => node.orchestrator!.create({ template: 'template' })))!;
  await cluster.call(node, work, id);
  await cluster.scheduler.sleep(200);
  return id;
}

const pause = async ({ orchestrator, id }: Call) => void (await orchestrator.pause(id));
const resume = async ({ orchestrator, id }: Call) => void (await orchestrator.resume(id));

export const losePowerAfterPause =
  (afterMs: number): Script =>
  async (cluster, a) => {
    const id = await create(cluster, a);
    a.daemon!.cutOffUntilMs = Number.POSITIVE_INFINITY;
    void cluster.call(a, pauseAndRemember, id);
    await cluster.scheduler.sleep(afterMs);
    await a.kill({ losesPower: true });
  };

export const RACES: Record<string, Script> = {
  'the power fails before a pause is synced': losePowerAfterPause(1000),
  'the power fails after a pause is synced': losePowerAfterPause(4000),

  async 'a write stalls while its node loses the sandbox and takes it again'(cluster, a, b) {
    const id = await create(cluster, a);
    await cluster.call(a, pause, id);
    await cluster.scheduler.sleep(2000);
    // The first read only checks the owner.
    a.daemon!.holds.push({ step: /^getCell sandboxes/, ms: 0 }, { step: /^getCell sandboxes/, ms: 3000 });
    const stalled = cluster.call(a, ({ orchestrator }) => orchestrator.setNetwork(id, {}), id);
    await cluster.scheduler.sleep(100);
    await cluster.call(b, async ({ orchestrator }) => void (await orchestrator.take(id)), id);
    await cluster.call(a, resume, id);
    await stalled;
    await cluster.scheduler.sleep(3000);
  },

  async 'a daemon is killed when only one of two forks has pinned their commit'(cluster, a) {
    const id = await create(cluster, a);
    await cluster.call(a, async ({ orchestrator }) => void (await orchestrator.fork(id, {})), id);
    const child = a.guests.at(-1)!.sandboxId;
    await cluster.scheduler.sleep(100);
    a.daemon!.holds.push({ step: new RegExp(`^getCell sandboxes/${child}`), ms: 5000 });
    await cluster.scheduler.sleep(1500);
    await cluster.call(a, pause, id);
    await a.kill();
  },

  async 'the write that publishes a pause lands though it fails, and a resume follows'(cluster, a) {
    const id = await create(cluster, a);
    a.daemon!.holds.push({ step: /^replaceCell sandboxes/, ms: 0, fails: true });
    await cluster.call(a, pause, id);
    while (cluster.promises.of(id).record!.data.state === 'running') await cluster.scheduler.sleep(10);
    await cluster.call(a, resume, id);
  },

  async 'the write that publishes a pause lands after the next daemon has resumed it'(cluster, a) {
    const id = await create(cluster, a);
    a.daemon!.holds.push({ step: /^replaceCell sandboxes/, ms: 3000 });
    await cluster.call(a, pause, id);
    await cluster.scheduler.sleep(2000);
    await a.kill();
    const starting = a.start();
    a.daemon!.holds.push({ step: /^replaceCell sandboxes/, ms: 5000 });
    await starting;
    await cluster.call(a, resume, id);
  },

  async 'the first write of a sandbox lands after the next daemon has started'(cluster, a) {
    a.daemon!.holds.push({ step: /^replaceCell sandboxes/, ms: 3000 });
    void cluster.call(a, async ({ orchestrator }) => void (await orchestrator.create({ template: 'template' })));
    await cluster.scheduler.sleep(1000);
    await a.kill();
  },

  async 'a daemon stops while a snapshot waits out an outage'(cluster, a) {
    const id = await create(cluster, a);
    a.daemon!.cutOffUntilMs = cluster.scheduler.nowMs + 60_000;
    const name = { name: 'saved', tag: 'latest' };
    void cluster.call(a, async ({ orchestrator }) => void (await orchestrator.snapshot(id, { name })), id);
    await cluster.scheduler.sleep(500);
    await a.stop();
  },
};
