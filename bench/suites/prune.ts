// A hundred generations of numpy, of which the last is kept.
import { renameSync } from 'node:fs';
import { join } from 'node:path';
import { copySparse, scatterPages, storedBytes } from '../disks.js';
import { type BenchContext, clearAway, inTurns, medianSeconds, runSnapyard, runTimed } from '../measure.js';
import { obtainRestic } from '../peers.js';

const RUNS = 3;
const GENERATIONS = 100;

export async function run({ corpusDir, scratchDir, report }: BenchContext): Promise<void> {
  const [home, fresh, disk] = [join(scratchDir, 'home'), join(scratchDir, 'fresh'), join(scratchDir, 'disk')];
  const restic = await obtainRestic(join(scratchDir, 'restic'));
  await restic.startAfresh();
  await copySparse(join(corpusDir, 'numpy.ext4'), disk);
  for (let generation = 0; generation <= GENERATIONS; generation++) {
    if (generation > 0) scatterPages(disk, 256);
    const parent = generation > 0 ? ['--parent', `numpy:${generation - 1}`] : [];
    await Promise.all([
      runSnapyard(home, ['import', '--name', `numpy:${generation}`, '--disk-file', disk, ...parent]),
      restic.run('backup', disk),
    ]);
  }
  await runSnapyard(fresh, ['import', '--name', 'numpy', '--disk-file', disk]);

  for (const folder of [home, restic.folder]) renameSync(folder, `${folder}-full`);
  const refill = async (folder: string): Promise<void> => {
    await clearAway(folder);
    await runTimed('cp', ['-a', `${folder}-full`, folder]);
    await runTimed('sync', []);
  };
  const [ours, theirs] = await inTurns(RUNS, [
    () => refill(home).then(() => runSnapyard(home, ['prune', '--keep-last', '1', '--grace', '0s'])),
    () => refill(restic.folder).then(() => restic.run('forget', '--keep-last', '1', '--prune')),
  ]);
  report({
    measure: `Time to prune ${GENERATIONS} generations of numpy to the last`,
    unit: 's',
    ours: medianSeconds(ours),
    peer: { name: `${restic.name} forget --prune`, value: medianSeconds(theirs) },
    target: { atMost: 1 },
  });
  report({
    measure: 'Bytes stored after that prune',
    unit: 'MB',
    ours: (await storedBytes(join(home, 'repository'))) / 1e6,
    peer: { name: 'a new repository', value: (await storedBytes(join(fresh, 'repository'))) / 1e6 },
    target: { atMost: 1.25 },
  });
  await runSnapyard(home, ['check', '--read-data']);
}
