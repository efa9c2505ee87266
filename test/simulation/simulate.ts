// A seeded run of the real code: two nodes with their sandboxes, beside writers, a tagger, a reader and two collectors.
// It works only as `bundle.ts` loads it.
import { setImmediate as nextTurn } from 'node:timers/promises';
import { configureLog, errorMessage, isKind, realWorld, toSnapyardError } from '../../core/index.js';
import { decodeUnnamedPackTable } from '../../formats/index.js';
import { listRefs, prune, removeName } from '../../repository/index.js';
import { PERMIT_PREFIX } from '../../repository/keys.js';
import {
  type Act,
  collect,
  createFormat1,
  type Disks,
  makeHistory,
  read,
  tag,
  upgradeFormat,
  write,
} from './actors.js';
import { derived, findBrokenPromise } from './audit.js';
import { caseOf, HARD_CASES } from './cases.js';
import { unreliableFiles } from './local-files.js';
import { world } from './node/built-ins.js';
import { Cluster } from './node/cluster.js';
import type { Script } from './node/races.js';
import { forgetDocuments } from './node/stand-ins.js';
import type { Omission } from './omissions.js';
import { readDisk } from './pages.js';
import { CALM, type Environment, SimulatedProcess, TIMING, type Weather } from './process.js';
import { Dice, Scheduler } from './scheduler.js';
import { Store } from './store.js';

Object.assign(realWorld, world);

const CAST: Array<[role: string, act: Act, turns: number]> = [
  ['writer', write, 3],
  ['writer', write, 3],
  ['tagger', tag, 5],
  ['reader', read, 2],
  ['collector', collect, 2],
  ['collector', collect, 2],
];

const STEPS_TO_HOLD = [
  'writer put packs/',
  'writer put .*record',
  '(writer|tagger) create commits/outcomes',
  '(writer|tagger) replaceCell',
  '(writer|tagger) put commits/markers',
  'reader put leases/',
  'collector delete (packs|maps|snapshots)/',
  'collector stage',
  'collector completeStaged',
  'collector (completeStaged|delete packs/)',
  'reader (put leases/|getCell round)',
  'collector replaceCell round',
  'collector replaceCell refs',
  'collector list (refs|snapshots|commits)',
];

const NODE_STEPS_TO_HOLD = [
  'node-a replaceCell sandboxes',
  'node-b replaceCell sandboxes',
  'node-a getCell sandboxes',
  'node-. put .*record',
  'node-. put commits/outcomes/permit',
  'node-. getCell (round|refs)',
  'node-a create commits/outcomes',
  'node-. replaceCell refs',
  'nothing',
  'nothing',
];

function drawWeather(dice: Dice, steps: string[], heldCount: number): Weather {
  return {
    stall: dice.pick([0, 0.002, 0.01]),
    crash: dice.pick([0, 0.001, 0.005]),
    lostReply: dice.pick([0, 0.02]),
    failure: dice.pick([0, 0.001, 0.005]),
    heldSteps: new RegExp(Array.from({ length: heldCount }, () => dice.pick(steps)).join('|')),
    listPageSize: dice.pick([2, 5, 1000]),
  };
}

export interface Result {
  failure: string | undefined;
  reached: Set<string>;
  /** Every request and event in order, up to the failure. It is the same whenever the seed is. */
  trace: string[];
}

/** A pack may also grow with fewer pages, when a delta of it becomes plain. */
function gainsPages(before: Buffer | undefined, after: Buffer | undefined) {
  if (!before || !after || after.length <= before.length) return !before && !!after;
  const [earlier, later] = [before, after].map((bytes) => decodeUnnamedPackTable(bytes).frames);
  return later.some(({ presentMask }, at) => presentMask & ~earlier[at].presentMask);
}

export async function simulate(seed: number, omission?: Omission, script?: Script): Promise<Result> {
  configureLog({ level: 'silent', format: 'text' });
  forgetDocuments(seed);
  derived.clear();
  const [dice, scheduler] = [new Dice(seed), new Scheduler()];
  const store = new Store(scheduler);
  const startedMs = scheduler.nowMs;
  const trace: string[] = [];
  const reached = new Set<string>();
  const disks: Disks = new Map();
  const packs = new Map<string, Buffer | undefined>();
  let failure: string | undefined;
  const note = (event: string) => void (failure ?? trace.push(`${scheduler.nowMs - startedMs} ${event}`));
  const reach = (event: string) => void reached.add(event);
  const fail = (reason: string) => {
    failure ??= `${reason} (after ${trace.at(-1)})`;
  };
  const observe: Environment['observe'] = (process, request, result) => {
    note(`${process.role} ${request.verb} ${request.key}`);
    if (request.key.startsWith('packs/') && !/^(get|stage|abortStaged)$/.test(request.verb)) {
      const bytes = store.objects.get(request.key)?.bytes;
      // A writer could reuse such a page while another stalled collector is about to take it again.
      const isBack =
        process.role === 'collector' && packs.has(request.key) && gainsPages(packs.get(request.key), bytes);
      if (isBack) fail('Pages that were pruned have come back.');
      packs.set(request.key, bytes);
    }
    const event = caseOf(process, request, result);
    if (event) reach(event);
    const broken = findBrokenPromise(store, request, result);
    if (broken) fail(broken);
    cluster?.observe(process, request, result);
  };
  const startsAtFormat1 = dice.chance(0.35);
  const environment = {
    scheduler,
    store,
    dice,
    observe,
    note,
    reach,
    fail,
    omission,
    startsAtFormat1,
    localFiles: unreliableFiles(dice),
  };
  const weather = drawWeather(dice, STEPS_TO_HOLD, 3);
  const cluster = omission?.needsNoNodes
    ? undefined
    : new Cluster(environment, script ? CALM : drawWeather(dice, NODE_STEPS_TO_HOLD, 1), disks);

  const play = async ([role, act, turns]: (typeof CAST)[number]) => {
    for (let turn = 0; turn < turns; turn++) {
      await scheduler.sleep(dice.below(10_000 / turns));
      const process = new SimulatedProcess(role, environment, weather);
      await process
        .run(() => act(process, disks))
        .catch((error) => {
          const isExpected = ['unavailable', 'not-found', 'conflict'].includes(toSnapyardError(error).kind);
          if (!isExpected) fail(`A ${role} failed: ${isKind(error, 'damaged') ? error.message : error.stack}`);
        });
    }
  };
  const run = (work: Promise<unknown>) => scheduler.run(work, () => failure !== undefined);
  const runAlone = (role: string, act: Act) => {
    const process = new SimulatedProcess(role, environment, CALM);
    return run(process.run(() => act(process, disks)));
  };
  // It would end a daemon.
  const onUnhandled = (error?: Error) => fail(`Nothing handles a rejection: ${error?.stack ?? error}`);
  process.on('unhandledRejection', onUnhandled);
  try {
    if (startsAtFormat1) await runAlone('operator', createFormat1);
    if (dice.chance(0.6)) await runAlone('writer', makeHistory);
    if (cluster) await runAlone('writer', (process) => cluster.buildTemplate(process));
    // Some races show only when others keep out of the way, and a smaller cast is quicker.
    const cast = cluster ? CAST.filter(([role]) => dice.chance(role === 'collector' ? 0.65 : 0.4)) : [...CAST];
    // An upgrade finishes any round, as a collector does.
    if (startsAtFormat1 && dice.chance(0.5)) cast.push(['collector', upgradeFormat, 1]);
    await run(Promise.all([...cast.map(play), cluster?.play(script)]));
    await runAlone('operator', windDown);
  } catch (error) {
    fail(errorMessage(error));
  }
  await nextTurn();
  process.off('unhandledRejection', onUnhandled);
  return { failure, reached, trace };
}

/** Every name must read back exactly, and once nothing has a root, all of it must go, even on a full disk. */
async function windDown({ repository, world, environment }: SimulatedProcess, disks: Disks) {
  const { store, dice, reach, fail, localFiles } = environment;
  await repository.create();
  for await (const ref of listRefs(repository)) {
    const [disk, wanted] = [
      ref.record.parts.disk ? await readDisk(repository, ref.record) : [],
      disks.get(ref.record.id),
    ];
    // Only a sandbox's snapshot that was not acknowledged is unknown.
    if (wanted && disk.join() !== wanted.join()) fail(`${ref.name} reads back wrong.`);
    await removeName(repository, ref);
  }
  await world.sleep(TIMING.leaseExpiryMs + 1);

  // The fence around a permit takes room of its own.
  const isFull =
    dice.chance(0.3) &&
    store.keys(PERMIT_PREFIX).length === 0 &&
    store.objects.has('reserve') &&
    store.keys('packs/').length > 0;
  if (isFull) store.capacityBytes = store.usedBytes;
  await prune(repository, { graceMs: 0, localFiles });
  if (isFull && store.keys('packs/').length === 0) reach(HARD_CASES.fullDisk);

  const permanent = /^(config|reserve|round\.cell|refs\/|sandboxes\/|nodes\/|index\/)/;
  const garbage = [
    ...store.keys('').filter((key) => !permanent.test(key)),
    ...[...store.staged.values()].map(({ key }) => key),
  ];
  if (garbage.length > 0) fail(`Garbage stays: ${garbage.join(', ')}.`);
}
