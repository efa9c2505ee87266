// npm run soak -- CORPUS [--minutes N] [--seed S] [--store folder|s3]. docs/promises.md says what it does, and what it requires.
import { randomInt } from 'node:crypto';
import { existsSync, mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join, resolve } from 'node:path';
import { parseArgs } from 'node:util';
import { Cleanup, EXIT_CODES, errorMessage } from '../../core/index.js';
import { descendantsOf } from '../processes.js';
import { Chance } from './chance.js';
import { Journal } from './journal.js';
import { killAtRandom, TARGETS } from './killer.js';
import { causeOutages, OUTAGE_EVENTS } from './outages.js';
import { isolate, openRig, type Rig, type Setting, STORE_KINDS } from './rig.js';
import { Upkeep } from './upkeep.js';
import * as verdict from './verdict.js';
import { OPERATIONS, repeat, Workload } from './workload.js';

const WORKERS = 3;

interface Plan {
  corpusDir: string;
  minutes: number;
  seed: string;
  storeKind: Setting['storeKind'];
}

function refuse(cause: string): never {
  console.error(
    `${cause}\nUsage, as root: npm run soak -- CORPUS [--minutes N] [--seed S] [--store folder|s3]. docs/performance.md describes the corpus.`,
  );
  process.exit(EXIT_CODES['bad-input']);
}

function readPlan(): Plan {
  try {
    const options = {
      minutes: { type: 'string', default: '30' },
      seed: { type: 'string' },
      store: { type: 'string', default: 'folder' },
    } as const;
    const { values, positionals } = parseArgs({ options, allowPositionals: true });
    const corpusDir = resolve(process.env.INIT_CWD ?? '.', positionals[0] ?? '');
    const missing = ['base.oci', 'base.tar'].find((name) => !existsSync(join(corpusDir, name)));
    if (positionals.length !== 1) refuse('Give one corpus.');
    if (missing) refuse(`${corpusDir} has no ${missing}.`);
    const minutes = Number(values.minutes);
    if (!(minutes > 0 && minutes <= 10_000)) refuse(`${values.minutes} is not a number of minutes up to 10,000.`);
    if (process.getuid?.() !== 0) refuse('Mounts and namespaces need root.');
    const storeKind =
      STORE_KINDS.find((kind) => kind === values.store) ?? refuse(`${values.store} is no kind of store.`);
    return { corpusDir, minutes, storeKind, seed: values.seed ?? String(randomInt(1_000_000)) };
  } catch (error) {
    return refuse(errorMessage(error));
  }
}

async function soak(rig: Rig, { corpusDir, minutes, seed }: Plan, findings: verdict.Finding[]): Promise<void> {
  const chanceOf = (actor: string | number): Chance => new Chance(`${seed}/${actor}`);
  const upkeep = new Upkeep(rig, corpusDir);
  const workload = new Workload(rig, upkeep);
  await workload.warmUp(chanceOf('start'));
  const judgeIdleNodes = await verdict.watchIdleNodes(rig);

  console.error('Soaking');
  const ending = new AbortController();
  const { signal } = ending;
  setTimeout(() => ending.abort(), minutes * 60_000).unref();
  const [builds, prunes] = [chanceOf('builds'), chanceOf('prunes')];
  const actors = [
    verdict.watchMemory(rig, signal).then((rows) => findings.push(...rows)),
    killAtRandom(rig, upkeep, chanceOf('kills'), minutes * 60_000, signal),
    causeOutages(rig, workload, chanceOf('outages'), signal),
    repeat(() => workload.build(builds), builds, signal),
    repeat(() => upkeep.prune(), prunes, signal),
    ...Array.from({ length: WORKERS }, (_, worker) => workload.work(chanceOf(worker), signal)),
  ];
  const giveUp = (error: unknown): void => {
    rig.journal.fault(errorMessage(error));
    ending.abort();
  };
  await Promise.all(actors.map((actor) => actor.catch(giveUp)));

  console.error('Checking, and waiting up to 5 minutes for the leases of killed processes');
  findings.push(await verdict.checkRepository(rig));
  await workload.windDown(chanceOf('end'));
  findings.push(...(await judgeIdleNodes()), ...(await verdict.emptyRepository(rig)));
}

/** Gives whether the soak passed. */
function report({ done, cutShort, faults }: Journal, findings: readonly verdict.Finding[]): boolean {
  const counted = [...OPERATIONS, ...OUTAGE_EVENTS, ...TARGETS.map((target) => `kill ${target}`)];
  console.log('| Operation | Done | Cut short by a kill or an outage |\n|---|---|---|');
  for (const what of counted) console.log(`| ${what} | ${done.get(what) ?? 0} | ${cutShort.get(what) ?? ''} |`);
  const all = [
    verdict.noneOf(
      'Operations that were never done',
      counted.filter((what) => !done.has(what)),
    ),
    verdict.noneOf(
      'Wrong data, and failures that no kill or outage explains',
      faults.map((fault) => fault.slice(0, 100)),
    ),
    ...findings,
  ];
  console.log('\n| Check | Found | |\n|---|---|---|');
  for (const { check, found, isGood } of all)
    console.log(
      `| ${check} | ${found} | ${isGood === undefined ? 'too short to judge' : isGood ? 'ok' : '**failed**'} |`,
    );
  return all.every(({ isGood }) => isGood !== false);
}

const plan = readPlan();
const { kernel } = await isolate();
const earlierPids = descendantsOf(process.pid).map(({ pid }) => pid);
const folder = mkdtempSync(join(tmpdir(), 'snapyard-soak-'));
const journal = new Journal(join(folder, 'journal'));
const findings: verdict.Finding[] = [];
console.log(`${plan.minutes} minutes with the seed ${plan.seed}, in ${folder}\n`);
try {
  await using volumes = new Cleanup();
  await using cleanup = new Cleanup();
  const rig = await openRig({ folder, kernel, storeKind: plan.storeKind, journal, volumes }, cleanup);
  await soak(rig, plan, findings);
  await cleanup[Symbol.asyncDispose]();
  findings.push(...(await verdict.findLeftovers(rig, earlierPids)));
} catch (error) {
  journal.fault(errorMessage(error));
}
if (report(journal, findings)) rmSync(folder, { recursive: true });
else {
  console.log(`\nThe journal and the daemons' logs are in ${folder}.`);
  process.exitCode = 1;
}
