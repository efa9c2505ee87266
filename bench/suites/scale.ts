// What grows with the number of snapshots, and what must not.
import { randomBytes } from 'node:crypto';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { MiB } from '../../core/index.js';
import { readRound } from '../../repository/handshake/round.js';
import {
  bytesSource,
  commitSnapshot,
  PosixBackend,
  prune,
  Repository,
  resolveSnapshot,
} from '../../repository/index.js';
import { planPrune } from '../../repository/prune/plan.js';
import { clearRound, publishRound } from '../../repository/prune/rounds.js';
import { Scan } from '../../repository/spill/scan.js';

import { CountedFolder } from '../counted-folder.js';
import { makeManySnapshots } from '../many-snapshots.js';
import {
  type BenchContext,
  type Finished,
  inTurns,
  median,
  medianSeconds,
  peakMemoryMiB,
  runSnapyard,
  runTimed,
} from '../measure.js';

const [FEW, TENTH, MANY] = [100, 10_000, 100_000];
const [SAMPLES, COMMAND_RUNS] = [41, 11];
const NAME = { name: 'app0', tag: '1' };

type Operation = (repository: Repository, data: Buffer) => Promise<unknown>;

const OPERATIONS: Record<string, Operation> = {
  'resolve a name': (repository) => resolveSnapshot(repository, NAME),
  'commit 1 MiB': async (repository, data) => {
    const parent = await resolveSnapshot(repository, NAME);
    const disk = { ...bytesSource(data), isDiff: true };
    return commitSnapshot(repository, {
      parent,
      parts: { disk },
      names: [{ name: 'child', tag: data.toString('hex', 0, 8) }],
    });
  },
};

export async function run(context: BenchContext): Promise<void> {
  const { scratchDir, report } = context;
  const homeOf = (count: number): string => join(scratchDir, `${count}`);
  const folderOf = (count: number): string => join(homeOf(count), 'repository');
  for (const count of [FEW, TENTH, MANY]) await makeManySnapshots(folderOf(count), count);
  await runTimed('sync', []);

  await compare(context, folderOf(FEW), folderOf(MANY), '');
  const repositories = [FEW, MANY].map((count) => new Repository(new PosixBackend(folderOf(count))));
  for (const repository of repositories) {
    using scan = new Scan(repository, {});
    const { garbage } = await planPrune(scan, { graceMs: 0 });
    const condemned = { deletions: Array.from(garbage, ([, object]) => object), compactions: [] };
    await publishRound(repository, 'open', condemned, await readRound(repository));
  }
  await compare(context, folderOf(FEW), folderOf(MANY), ', during a prune');
  for (const repository of repositories) await clearRound(repository, await readRound(repository));

  await compareCommands(context, homeOf(FEW), homeOf(MANY));

  const reportMemory = (command: string, ours: number): void =>
    report({ measure: `Peak memory of ${command} at 100,000 snapshots`, unit: 'MiB', ours, target: { atMost: 1024 } });
  for (const command of ['ls', 'check']) reportMemory(command, await peakMemoryMiB(homeOf(MANY), [command]));
  const timePrune = async (count: number): Promise<{ peakMiB: number; seconds: number }> => {
    const startedMs = performance.now();
    const peakMiB = await peakMemoryMiB(homeOf(count), ['prune', '--grace', '0s']);
    return { peakMiB, seconds: (performance.now() - startedMs) / 1000 };
  };
  const [tenth, many] = [await timePrune(TENTH), await timePrune(MANY)];
  reportMemory('prune', many.peakMiB);
  report({
    measure: 'Time of prune at 100,000 snapshots, a tenth of them dead',
    unit: 's',
    ours: many.seconds,
    peer: { name: 'at 10,000', value: tenth.seconds },
    target: { atMost: 12 },
  });

  const counted = join(scratchDir, 'counted');
  await makeManySnapshots(counted, TENTH);
  const backend = new CountedFolder(counted);
  await prune(new Repository(backend), { graceMs: 0 });
  report({ measure: 'Requests of that prune for each snapshot', unit: '', ours: backend.requests / TENTH });
}

async function compareCommands({ scratchDir, report }: BenchContext, few: string, many: string): Promise<void> {
  const disk = join(scratchDir, 'disk');
  const ref = `${NAME.name}:${NAME.tag}`;
  const commands = {
    '`snapyard cat` of a page': ['cat', ref, 'disk'],
    '`snapyard import` of 1 MiB': ['import', '--name', 'imported', '--parent', ref, '--disk-file', disk],
  };
  for (const [title, args] of Object.entries(commands)) {
    const runIn = (home: string) => (): Promise<Finished> => {
      writeFileSync(disk, randomBytes(MiB));
      return runSnapyard(home, args);
    };
    const [small, large] = await inTurns(COMMAND_RUNS, [runIn(few), runIn(many)]);
    const peer = { name: 'at 100', value: 1000 * medianSeconds(small) };
    const ours = 1000 * medianSeconds(large);
    report({ measure: `${title} at 100,000 snapshots`, unit: 'ms', ours, peer, target: { atMost: 1.2 } });
  }
}

/** In this process, as Node's start would hide a growth in so short a call. The two take turns, with the same data. */
async function compare({ report }: BenchContext, few: string, many: string, circumstance: string): Promise<void> {
  for (const [label, operation] of Object.entries(OPERATIONS)) {
    const samples = [few, many].map(() => ({ ms: [] as number[], requests: [] as number[], bytes: [] as number[] }));
    for (let sample = 0; sample < SAMPLES; sample++) {
      const data = randomBytes(MiB);
      for (const [at, folder] of [few, many].entries()) {
        const backend = new CountedFolder(folder);
        const startedMs = performance.now();
        await operation(new Repository(backend), data);
        samples[at]?.ms.push(performance.now() - startedMs);
        samples[at]?.requests.push(backend.requests);
        samples[at]?.bytes.push(backend.bytes);
      }
    }
    for (const unit of ['ms', 'requests', 'bytes'] as const) {
      const [small = Number.NaN, ours = Number.NaN] = samples.map((each) => median(each[unit]));
      const measure = `To ${label} at 100,000 snapshots${circumstance}`;
      report({ measure, unit, ours, peer: { name: 'at 100', value: small }, target: { atMost: 1.2 } });
    }
  }
}
