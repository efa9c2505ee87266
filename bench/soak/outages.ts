// Fills a node's state directory, or freezes the repository, while the workload goes on.
import { setTimeout as delay } from 'node:timers/promises';
import type { Chance } from './chance.js';
import { REFUSED_FOR_ROOM, REPOSITORY } from './journal.js';
import type { Node } from './node.js';
import type { Rig } from './rig.js';
import type { Workload } from './workload.js';

const [MAX_GAP_MS, MAX_EXTRA_MS] = [120_000, 30_000];
/** What works in an outage must not take longer. Emulated guests on a busy machine need a good part of it. */
const PATIENCE_MS = 60_000;
const REFILL_GAP_MS = 100;

/** Each must have happened when the soak ends. */
export const OUTAGE_EVENTS = [
  'full state directory',
  'health that reports it',
  'stalled write',
  REFUSED_FOR_ROOM,
  'pause while full',
  'frozen repository',
  'pause and remove while frozen',
] as const;

export async function causeOutages(rig: Rig, workload: Workload, chance: Chance, signal: AbortSignal): Promise<void> {
  const outages = [
    (): Promise<void> => fill(rig, workload, rig.steady, chance),
    (): Promise<void> => fill(rig, workload, rig.victim, chance),
    (): Promise<void> => freeze(rig, workload, chance),
    (): Promise<void> => freeze(rig, workload, chance),
  ];
  for (const outage of chance.deal(outages)) {
    if (!(await delay(chance.below(MAX_GAP_MS), true, { signal }).catch(() => false))) return;
    await outage();
  }
}

function endsInTime(work: Promise<unknown>): Promise<boolean> {
  return Promise.race([work.then(() => true), delay(PATIENCE_MS, false, { ref: false })]);
}

/** Other sandboxes give room back and take the reserve, so what is seen is counted, and need not be seen each time. */
async function fill(rig: Rig, workload: Workload, node: Node, chance: Chance): Promise<void> {
  const { journal } = rig;
  const count = (event: (typeof OUTAGE_EVENTS)[number]): void => journal.count(event, node.id);
  const [writer, paused] = [await workload.createDebian(node), await workload.createDebian(node)];
  for (const sandbox of [writer, paused]) await workload.attempt('write', sandbox, chance);

  const outage = journal.beginOutage(node.id);
  await node.volume.fill();
  count('full state directory');
  const filling = (async (): Promise<void> => {
    for (; outage.untilMs > Date.now(); await delay(REFILL_GAP_MS)) await node.volume.fill();
    node.volume.makeRoom();
  })();

  // A stall lasts only until some other sandbox gives room back, so one look may miss it.
  const watching = (async (): Promise<void> => {
    for (; outage.untilMs > Date.now(); await delay(REFILL_GAP_MS))
      if (/^snapyard_stalled_writes [1-9]/m.test(await node.page('/metrics'))) return count('stalled write');
  })();

  const writing = workload.attempt('write', writer, chance).then(() => workload.attempt('read back', writer, chance));
  await delay(chance.below(MAX_EXTRA_MS / 2));
  const pausing = workload.attempt('pause', paused, chance);
  if (await endsInTime(pausing)) {
    if (await pausing) count('pause while full');
  } else if (node === rig.steady) journal.fault('A pause waits for room.');
  await delay(chance.below(MAX_EXTRA_MS));
  if (/disk-full/.test(await node.page('/health'))) count('health that reports it');
  const creating = workload.createDebian(node);
  await endsInTime(creating);

  outage.untilMs = Date.now();
  await Promise.all([filling, watching, writing, pausing]);
  for (const sandbox of [writer, paused, await creating]) await workload.readBackAndRemove(sandbox, chance);
}

async function freeze({ journal, store, steady }: Rig, workload: Workload, chance: Chance): Promise<void> {
  const earlierKills = journal.kills.length;
  const [paused, removed] = [await workload.createDebian(steady), await workload.createDebian(steady)];
  for (const sandbox of [paused, removed]) await workload.attempt('write', sandbox, chance);

  const outage = journal.beginOutage(REPOSITORY);
  let calls: Promise<boolean[]>;
  {
    await using _frozen = await store.freeze();
    journal.count('frozen repository');
    // By then the workload has left calls to the store hanging.
    await delay(chance.below(MAX_EXTRA_MS));
    calls = Promise.all([workload.attempt('pause', paused, chance), workload.attempt('remove', removed, chance)]);
    if (!(await endsInTime(calls))) journal.fault('A pause or a remove waits for the frozen repository.');
    else if ((await calls).every(Boolean)) journal.count('pause and remove while frozen');
    else if (!journal.kills.slice(earlierKills).some(({ victim }) => victim === steady.id))
      journal.fault('A pause or a remove failed while the repository was frozen.');
    if ((await steady.page('/health/live')) === '') journal.fault('A frozen repository keeps a node from answering.');
    await delay(chance.below(MAX_EXTRA_MS));
  }
  outage.untilMs = Date.now();
  await calls;
  for (const sandbox of [paused, removed]) await workload.readBackAndRemove(sandbox, chance);
}
