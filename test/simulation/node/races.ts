// Races that seeds have found and seldom hit. Each is played out by hand, under the same audits as any run.
import { prune, removeName } from '../../../repository/index.js';
import { CALM, SimulatedProcess, TIMING } from '../process.js';
import type { Cluster } from './cluster.js';
import type { SimulatedNode } from './node.js';
import {
  adopt,
  type Call,
  create as createByChance,
  pause as pauseAndRemember,
  remove,
  snapshot,
  work,
} from './users.js';

export type Script = (cluster: Cluster, a: SimulatedNode, b: SimulatedNode) => Promise<void>;

async function create(cluster: Cluster, node: SimulatedNode, onLoss?: 'roll-back') {
  const { id } = (await node.daemon!.run(() => node.orchestrator!.create({ template: 'template', onLoss })))!;
  await cluster.call(node, work, id);
  await cluster.scheduler.sleep(200);
  return id;
}

const pause = async ({ orchestrator, id }: Call) => void (await orchestrator.pause(id));
const fork = async ({ orchestrator, id }: Call) => void (await orchestrator.fork(id, {}));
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

  async 'a loss of power brings back the note of a claim that had failed'(cluster, a, b) {
    const id = await create(cluster, a);
    await cluster.call(a, pause, id);
    await cluster.scheduler.sleep(2000);
    // Each try raises the revision in its note.
    b.daemon!.holds.push(...Array(40).fill({ step: /^replaceCell sandboxes/, ms: 60_000, fails: true }));
    for (let tries = 0; tries < 8; tries++) await cluster.call(b, resume, id);
    for (const call of [resume, work, pause]) await cluster.call(a, call, id);
    await cluster.scheduler.sleep(2000);
    b.daemon!.holds.length = 0;
    await cluster.scheduler.sleep(3000);
    await cluster.call(b, async ({ orchestrator }) => void (await orchestrator.take(id)), id);
    await b.kill({ losesPower: true });
  },

  async 'a write stalls while its node loses the sandbox and takes it again'(cluster, a, b) {
    const id = await create(cluster, a);
    await cluster.call(a, pause, id);
    await cluster.scheduler.sleep(2000);
    a.daemon!.holds.push({ step: /^replaceCell sandboxes/, ms: 3000 });
    const stalled = cluster.call(a, ({ orchestrator }) => orchestrator.setNetwork(id, {}), id);
    await cluster.scheduler.sleep(100);
    await cluster.call(b, async ({ orchestrator }) => void (await orchestrator.take(id)), id);
    await cluster.call(a, resume, id);
    await stalled;
    await cluster.scheduler.sleep(3000);
  },

  async 'a daemon is killed when only one of two forks has pinned their commit'(cluster, a) {
    const id = await create(cluster, a);
    await cluster.call(a, fork, id);
    const child = a.guests.at(-1)!.sandboxId;
    await cluster.scheduler.sleep(100);
    a.daemon!.holds.push({ step: new RegExp(`^replaceCell sandboxes/${child}`), ms: 5000 });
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

  async 'a guest dies just before its node is drained'(cluster, a) {
    await create(cluster, a);
    const drain = ({ orchestrator }: Call) => orchestrator.drain();
    const draining = cluster.call(a, drain);
    a.daemon!.after(0, () => a.guests[0].crash());
    await draining;
  },

  async 'a daemon is killed when only one of two forks has pinned the commit under theirs'(cluster, a) {
    const id = await create(cluster, a);
    a.daemon!.holds.push({ step: /^put .*record$/, ms: 2000 }, { step: /^put .*record$/, ms: 60_000 });
    await cluster.call(a, fork, id);
    await cluster.call(a, work, id);
    await cluster.call(a, fork, id);
    await cluster.scheduler.sleep(200);
    a.daemon!.holds.push({ step: new RegExp(`^replaceCell sandboxes/${a.guests.at(-1)!.sandboxId}`), ms: 60_000 });
    await cluster.scheduler.sleep(3000);
    await a.kill();
  },

  async 'a node that has lost a sandbox is asked to remove it while it commits a snapshot'(cluster, a, b) {
    const id = await create(cluster, a);
    await cluster.call(b, adopt, id);
    a.daemon!.holds.push({ step: /^put .*record$/, ms: 1000 });
    const naming = cluster.call(a, snapshot, id);
    await cluster.scheduler.sleep(500);
    await Promise.all([naming, cluster.call(a, remove, id)]);
  },

  async 'a collector dies after it has condemned a commit that is not pinned yet'(cluster, a) {
    const id = await create(cluster, a);
    await cluster.call(a, pause, id);
    while (!a.daemon!.history.some((step) => step.endsWith('.committed'))) await cluster.scheduler.sleep(1);
    const { scheduler, environment } = cluster;
    a.daemon!.frozenUntilMs = scheduler.nowMs + 3 * TIMING.leaseExpiryMs + 3 * TIMING.markerExpiryMs;
    await scheduler.sleep(2 * TIMING.leaseExpiryMs);
    const collector = new SimulatedProcess('collector', environment, CALM);
    collector.holds.push(...Array(20).fill({ step: /^delete snapshots\//, ms: 0, fails: true }));
    await collector.run(() => prune(collector.repository, { graceMs: 0 })).catch(() => {});
  },

  async 'prune takes a template while a sandbox starts from it'(cluster, a) {
    const { scheduler, environment } = cluster;
    a.daemon!.holds.push({ step: /^put commits\//, ms: 5000 });
    const creating = cluster.call(a, createByChance);
    while (!a.daemon!.history.some((step) => step.startsWith('getCell refs/'))) await scheduler.sleep(1);
    await scheduler.sleep(1);
    a.daemon!.frozenUntilMs = scheduler.nowMs + 4000;
    const collector = new SimulatedProcess('collector', environment, CALM);
    await collector.run(async () => {
      await removeName(collector.repository, { name: 'template', tag: 'latest' });
      await prune(collector.repository, { graceMs: 0 });
    });
    await creating;
  },

  async 'a sandbox is adopted while a caller waits for the record of its pause'(cluster, a, b) {
    const id = await create(cluster, a, 'roll-back');
    a.daemon!.holds.push({ step: /^replaceCell sandboxes/, ms: 3000 });
    const pausing = cluster.call(a, async ({ orchestrator }) => {
      await orchestrator.pause(id, { wait: true });
      cluster.environment.fail('A pause that was lost was acknowledged.');
    });
    await cluster.scheduler.sleep(2000);
    await cluster.call(b, adopt, id);
    await pausing;
  },

  async 'the write fails by which a node takes a sandbox that it has already'(cluster, a) {
    const id = await create(cluster, a);
    await cluster.call(a, pause, id);
    await cluster.scheduler.sleep(3000);
    a.daemon!.holds.push({ step: /^replaceCell sandboxes/, ms: 0, fails: true });
    await cluster.call(a, async ({ orchestrator }) => void (await orchestrator.take(id)), id);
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
