// Upkeep at 1,000,000 snapshots. It takes hours, 30 GB and 9 million inodes.
import { rmSync } from 'node:fs';
import { join } from 'node:path';
import { forEachConcurrent } from '../../core/index.js';
import { PosixBackend, Repository, removeName } from '../../repository/index.js';
import { bundleProgram } from '../bundle.js';
import type { PruneCost } from '../counted-prune.js';
import { makeManySnapshots, nameOfSnapshot } from '../many-snapshots.js';
import { type BenchContext, peakMemoryMiB, runTimed } from '../measure.js';

const SNAPSHOTS = 1_000_000;
const CHANGED_EVERY = 100;
const TIMEOUT_MS = 12 * 3_600_000;

export async function run({ scratchDir, report }: BenchContext): Promise<void> {
  await makeManySnapshots(join(scratchDir, 'repository'), SNAPSHOTS);
  await measureUpkeep(scratchDir, SNAPSHOTS, report);
}

/** `home` has a repository that `makeManySnapshots` has filled. */
export async function measureUpkeep(home: string, count: number, report: BenchContext['report']): Promise<void> {
  const size = `at ${count.toLocaleString('en')} snapshots`;
  const reportMemory = (what: string, ours: number): void =>
    report({ measure: `Peak memory of ${what}`, unit: 'MiB', ours, target: { atMost: 512 } });
  for (const command of ['check', 'du']) {
    reportMemory(`\`${command}\` ${size}`, await peakMemoryMiB(home, [command], TIMEOUT_MS));
    // The first prune must not gain from what `du` has learnt.
    rmSync(join(home, 'state'), { recursive: true, force: true });
  }

  const first = await countedPrune(home);
  reportMemory(`prune ${size}, which takes ${first.snapshots}`, first.peakMiB);
  const folder = join(home, 'repository');
  const repository = new Repository(new PosixBackend(folder));
  const removed = Array.from({ length: count / CHANGED_EVERY }, (_, at) => nameOfSnapshot(at * CHANGED_EVERY));
  await forEachConcurrent(removed, 16, (name) => removeName(repository, name));
  await makeManySnapshots(folder, count / CHANGED_EVERY, count);
  const second = await countedPrune(home);
  reportMemory(`a second prune, which takes ${second.snapshots}`, second.peakMiB);
  report({
    measure: `Requests of a second prune ${size}, after 1% were removed and 1% added`,
    unit: '',
    ours: second.requests,
    peer: { name: 'the first', value: first.requests },
    target: { atMost: 0.1 },
  });
}

/** One run gives both figures. */
async function countedPrune(home: string): Promise<PruneCost> {
  using program = await bundleProgram('counted-prune', 'bench/counted-prune.ts');
  return JSON.parse((await runTimed(process.execPath, [program.path], { SNAPYARD_HOME: home }, TIMEOUT_MS)).stdout);
}
