// What grows with the number of snapshots, and what must not.
import { randomBytes } from 'node:crypto';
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

import { CountedFolder } from '../counted-folder.js';
import { makeManySnapshots } from '../many-snapshots.js';
import { type BenchContext, peakMemoryMiB, percentile, runTimed } from '../measure.js';

const [FEW, TENTH, MANY] = [100, 10_000, 100_000];
const SAMPLES = 41;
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
    await publishRound(repository, 'open', (await planPrune(repository, { graceMs: 0 })).condemned, undefined);
  }
  await compare(context, folderOf(FEW), folderOf(MANY), ', during a prune');
  for (const repository of repositories) await clearRound(repository, (await readRound(repository)).version);

  const seconds = new Map<string, number>();
  for (const args of [['ls'], ['check'], ['prune', '--grace', '0s']]) {
    const startedMs = performance.now();
    const ours = await peakMemoryMiB(homeOf(MANY), args);
    seconds.set(`${args[0]}`, (performance.now() - startedMs) / 1000);
    report({ measure: `Peak memory of ${args[0]} at 100,000 snapshots`, unit: 'MiB', ours, target: { atMost: 1024 } });
  }
  const tenth = new CountedFolder(folderOf(TENTH));
  const startedMs = performance.now();
  await prune(new Repository(tenth), { graceMs: 0 });
  report({
    measure: 'Time of prune at 100,000 snapshots, a tenth of them dead',
    unit: 's',
    ours: seconds.get('prune') ?? Number.NaN,
    peer: { name: 'at 10,000', value: (performance.now() - startedMs) / 1000 },
    target: { atMost: 12 },
  });
  report({ measure: 'Requests of that prune for each snapshot', unit: '', ours: tenth.requests / TENTH });
}

/** The two take turns, with the same data, so that neither is favoured by the moment. */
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
      const [small = Number.NaN, ours = Number.NaN] = samples.map((each) => percentile(each[unit], 0.5));
      const measure = `To ${label} at 100,000 snapshots${circumstance}`;
      report({ measure, unit, ours, peer: { name: 'at 100', value: small }, target: { atMost: 1.2 } });
    }
  }
}
