// A seeded run of the real repository code: writers, taggers, a sandbox, readers and two collectors.
import { configureLog, errorMessage, isKind, toSnapyardError } from '../../../core/index.js';
import { changeSandboxRecord, listRefs, prune, removeName } from '../../../repository/index.js';
import {
  type Act,
  collect,
  type Ledger,
  makeHistory,
  NAMES,
  read,
  runSandbox,
  SANDBOX_ID,
  tag,
  write,
} from './actors.js';
import { findBrokenPromise, mayBreakPromise } from './audit.js';
import { caseOf } from './cases.js';
import { readDisk } from './pages.js';
import { CALM, type Environment, SimulatedProcess, TIMING, type Weather } from './process.js';
import { Dice, Scheduler } from './scheduler.js';
import { Store } from './store.js';

const CAST: Array<[role: string, act: Act, turns: number]> = [
  ['writer', write, 3],
  ['writer', write, 3],
  ['tagger', tag, 5],
  ['sandbox', runSandbox, 2],
  ['reader', read, 2],
  ['collector', collect, 2],
  ['collector', collect, 2],
];

const STEPS_TO_HOLD = [
  'writer put packs/',
  'writer put .*record',
  '(writer|tagger) create commits/outcomes',
  '(writer|tagger|sandbox) replaceCell',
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

function drawWeather(dice: Dice): Weather {
  return {
    stall: dice.pick([0, 0.002, 0.01]),
    crash: dice.pick([0, 0.001, 0.005]),
    lostReply: dice.pick([0, 0.02]),
    failure: dice.pick([0, 0.001, 0.005]),
    heldSteps: new RegExp([0, 1, 2].map(() => dice.pick(STEPS_TO_HOLD)).join('|')),
    listPageSize: dice.pick([2, 5, 1000]),
  };
}

export interface Result {
  failure: string | undefined;
  reached: Set<string>;
  /** Every request in order, up to the failure. It is the same whenever the seed is. */
  trace: string[];
}

export async function simulate(seed: number, tamper?: Environment['tamper']): Promise<Result> {
  configureLog({ level: 'silent', format: 'text' });
  const [dice, scheduler] = [new Dice(seed), new Scheduler()];
  const store = new Store(scheduler);
  const startedMs = scheduler.nowMs;
  const trace: string[] = [];
  const reached = new Set<string>();
  const packSizes = new Map<string, number>();
  let failure: string | undefined;
  const ledger: Ledger = {
    disks: new Map(),
    reach: (event) => reached.add(event),
    fail: (reason) => {
      failure ??= reason;
    },
  };
  const observe: Environment['observe'] = (process, request, result) => {
    const step = `${scheduler.nowMs - startedMs} ${process.role} ${request.verb} ${request.key}`;
    if (!failure) trace.push(step);
    if (request.key.startsWith('packs/') && !/^(get|stage|abortStaged)$/.test(request.verb)) {
      const size = store.objects.get(request.key)?.bytes.length ?? 0;
      // A writer could reuse such a page while another stalled collector is about to take it again.
      const isBack = process.role === 'collector' && size > (packSizes.get(request.key) ?? size);
      if (isBack) ledger.fail(`Pages that were pruned have come back, at ${step}.`);
      packSizes.set(request.key, size);
    }
    const event = caseOf(process, request, result);
    if (event) reached.add(event);
    const broken = mayBreakPromise(request, result) && findBrokenPromise(store);
    if (broken) ledger.fail(`${broken}, at ${step}.`);
  };
  const environment = { scheduler, store, dice, observe, tamper };

  const weather = drawWeather(dice);
  const play = async ([role, act, turns]: (typeof CAST)[number]) => {
    for (let turn = 0; turn < turns && !failure; turn++) {
      await scheduler.sleep(dice.below(2000 / turns));
      const process = new SimulatedProcess(role, environment, weather);
      await Promise.race([act(process, ledger), process.crashed]).catch((error) => {
        const isExpected = ['unavailable', 'not-found', 'conflict'].includes(toSnapyardError(error).kind);
        if (!isExpected) ledger.fail(`A ${role} failed: ${isKind(error, 'damaged') ? error.message : error.stack}`);
      });
    }
  };
  try {
    if (dice.chance(0.6)) await scheduler.run(makeHistory(new SimulatedProcess('writer', environment, CALM), ledger));
    await scheduler.run(Promise.all(CAST.map(play)));
    if (!failure) await scheduler.run(windDown(new SimulatedProcess('operator', environment, CALM), ledger));
  } catch (error) {
    ledger.fail(errorMessage(error));
  }
  return { failure, reached, trace };
}

/** Every name must read back exactly, and once nothing has a root, all of it must go, even on a full disk. */
async function windDown({ repository, environment: { scheduler, store, dice } }: SimulatedProcess, ledger: Ledger) {
  await repository.create();
  for await (const { name, record } of listRefs(repository)) {
    const disk = await readDisk(repository, record);
    if (disk.join() !== ledger.disks.get(record.id)!.join()) ledger.fail(`${name} reads back wrong.`);
  }
  for (const name of NAMES) await removeName(repository, name);
  await changeSandboxRecord(repository, SANDBOX_ID, [], () => null);
  await scheduler.sleep(TIMING.leaseExpiryMs + 1);

  const isFull = dice.chance(0.3) && store.objects.has('reserve') && store.keys('packs/').length > 0;
  if (isFull) store.capacityBytes = store.usedBytes;
  await prune(repository, { graceMs: 0 });
  if (isFull && store.keys('packs/').length === 0) ledger.reach('prune frees space on a full disk');

  const permanent = /^(config|reserve|round\.cell|refs\/|sandboxes\/|index\/)/;
  const garbage = [
    ...store.keys('').filter((key) => !permanent.test(key)),
    ...[...store.staged.values()].map(({ key }) => key),
  ];
  if (garbage.length > 0) ledger.fail(`Garbage stays: ${garbage.join(', ')}.`);
}
