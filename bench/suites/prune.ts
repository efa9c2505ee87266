// A hundred generations of numpy, of which the last is kept.
import { join } from 'node:path';
import { copySparse, RESTIC, scatterPages, storedBytes } from '../disks.js';
import { type BenchContext, runSnapyard, runTimed } from '../measure.js';

const GENERATIONS = 100;

export async function run({ corpusDir, scratchDir, report }: BenchContext): Promise<void> {
  const [home, fresh, disk] = [join(scratchDir, 'home'), join(scratchDir, 'fresh'), join(scratchDir, 'disk')];
  const restic = ['--cache-dir', join(scratchDir, 'restic-cache'), '--repo', join(scratchDir, 'restic')];
  await runTimed('restic', [...restic, 'init'], RESTIC);
  await copySparse(join(corpusDir, 'numpy.ext4'), disk);
  for (let generation = 0; generation <= GENERATIONS; generation++) {
    if (generation > 0) scatterPages(disk, 256);
    const parent = generation > 0 ? ['--parent', `numpy:${generation - 1}`] : [];
    await Promise.all([
      runSnapyard(home, ['import', '--name', `numpy:${generation}`, '--disk-file', disk, ...parent]),
      runTimed('restic', [...restic, 'backup', disk], RESTIC),
    ]);
  }
  await runSnapyard(fresh, ['import', '--name', 'numpy', '--disk-file', disk]);
  await runTimed('sync', []);

  report({
    measure: `Time to prune ${GENERATIONS} generations of numpy to the last`,
    unit: 's',
    ours: (await runSnapyard(home, ['prune', '--keep-last', '1', '--grace', '0s'])).seconds,
    peer: {
      name: 'restic forget --prune',
      value: (await runTimed('restic', [...restic, 'forget', '--keep-last', '1', '--prune'], RESTIC)).seconds,
    },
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
