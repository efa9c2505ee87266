// Size and speed of import and export, against casync, restic and qcow2.
import { randomBytes } from 'node:crypto';
import { appendFileSync, mkdirSync, rmSync, truncateSync } from 'node:fs';
import { join } from 'node:path';
import { GiB, MiB } from '../../core/index.js';
import { CORPUS, copySparse, RESTIC, scatterPages, storedBytes } from '../disks.js';
import { type BenchContext, medianOf, peakMemoryMiB, runSnapyard, runTimed } from '../measure.js';

const MB = 1e6;
const MAX_MEMORY_MIB = 512;

export async function run(context: BenchContext): Promise<void> {
  const home = join(context.scratchDir, 'home');
  await importCorpus(context, home);
  await exportNumpy(context, home);
  await listAndImportChild(context, home);
  await measureMemory(context);
}

async function importCorpus({ corpusDir, scratchDir, report }: BenchContext, home: string): Promise<void> {
  const restic = ['--no-cache', '--repo', join(scratchDir, 'restic')];
  await runTimed('restic', [...restic, 'init'], RESTIC);
  mkdirSync(join(scratchDir, 'casync'));
  const kinds = [
    { label: '', home, flags: [], seconds: 0, sizeTarget: 0.7, timeTarget: 1 },
    {
      label: ', `--compression fast`',
      home: `${home}-fast`,
      flags: ['--compression', 'fast'],
      seconds: 0,
      sizeTarget: 0.8,
      timeTarget: 0.6,
    },
  ];
  let resticSeconds = 0;
  for (const name of CORPUS) {
    const disk = join(corpusDir, `${name}.ext4`);
    await runTimed('casync', ['make', join(scratchDir, 'casync', `${name}.caibx`), disk]);
    await runTimed('sync', []);
    resticSeconds += (await runTimed('restic', [...restic, 'backup', disk], RESTIC)).seconds;
    for (const kind of kinds) {
      kind.seconds += (
        await runSnapyard(kind.home, ['import', '--name', name, '--disk-file', disk, ...kind.flags])
      ).seconds;
    }
  }
  const casync = { name: 'casync', value: (await storedBytes(join(scratchDir, 'casync'))) / MB };
  const backup = { name: 'restic backup', value: resticSeconds };
  for (const { label, home: own, seconds, sizeTarget, timeTarget } of kinds) {
    const ours = (await storedBytes(join(own, 'repository'))) / MB;
    report({
      measure: `Bytes stored for the four disks${label}`,
      unit: 'MB',
      ours,
      peer: casync,
      target: { atMost: sizeTarget },
    });
    report({
      measure: `Time to import them${label}`,
      unit: 's',
      ours: seconds,
      peer: backup,
      target: { atMost: timeTarget },
    });
  }
}

async function exportNumpy({ corpusDir, scratchDir, report }: BenchContext, home: string): Promise<void> {
  const [disk, qcow2, out] = [join(corpusDir, 'numpy.ext4'), join(scratchDir, 'numpy.qcow2'), join(scratchDir, 'out')];
  await runTimed('qemu-img', ['convert', '-c', '-O', 'qcow2', '-o', 'compression_type=zstd', disk, qcow2]);
  const timeOf = (runs: number, write: () => Promise<{ seconds: number }>): Promise<number> =>
    medianOf(runs, async () => {
      rmSync(out, { recursive: true, force: true });
      return (await write()).seconds;
    });
  const casync = await timeOf(1, () => runTimed('casync', ['extract', join(scratchDir, 'casync/numpy.caibx'), out]));
  const restore = ['--no-cache', '--repo', join(scratchDir, 'restic'), 'restore', 'latest', '--target', out];
  const restic = await timeOf(1, () => runTimed('restic', restore, RESTIC));
  const qemuImg = await timeOf(5, () => runTimed('qemu-img', ['convert', '-O', 'raw', qcow2, out]));
  const ours = await timeOf(5, () => runSnapyard(home, ['export', 'numpy', '--disk-file', out]));
  await runTimed('cmp', [disk, out]);

  const row = { measure: 'Export of numpy, empty cache', unit: 's', ours };
  const faster =
    casync < restic ? { name: 'casync extract', value: casync } : { name: 'restic restore', value: restic };
  report({ ...row, peer: faster, target: { atMost: 0.5 } });
  report({ ...row, peer: { name: 'qemu-img convert of a zstd qcow2', value: qemuImg }, target: { atMost: 1 } });
}

async function listAndImportChild({ corpusDir, scratchDir, report }: BenchContext, home: string): Promise<void> {
  report({
    measure: '`snapyard ls` on a small repository',
    unit: 'ms',
    ours: 1000 * (await medianOf(15, async () => (await runSnapyard(home, ['ls'])).seconds)),
    peer: {
      name: '`node -e 0`',
      value: 1000 * (await medianOf(15, async () => (await runTimed(process.execPath, ['-e', '0'])).seconds)),
    },
    target: { atMost: 2.5 },
  });

  const child = join(scratchDir, 'child');
  await copySparse(join(corpusDir, 'numpy.ext4'), child);
  scatterPages(child, 256);
  const before = await storedBytes(join(home, 'repository'));
  await runSnapyard(home, ['import', '--name', 'child', '--parent', 'numpy', '--disk-file', child]);
  const ours = ((await storedBytes(join(home, 'repository'))) - before) / MiB;
  report({ measure: 'Bytes added by a child with 256 random pages', unit: 'MiB', ours, target: { atMost: 1.5 } });
}

/** The large disk has ten times numpy's data, all of it random, which is the worst case for memory. */
async function measureMemory({ corpusDir, scratchDir, report }: BenchContext): Promise<void> {
  const large = join(scratchDir, 'large');
  for (let chunk = 0; chunk < 50; chunk++) appendFileSync(large, randomBytes(64 * MiB));
  truncateSync(large, 10 * GiB);
  for (const [label, disk] of [
    ['numpy', join(corpusDir, 'numpy.ext4')],
    ['ten times the size', large],
  ] as const) {
    const home = join(scratchDir, 'memory');
    const commands = { import: ['--name', 'a', '--disk-file', disk], export: ['a', '--disk-file', join(home, 'out')] };
    for (const [command, args] of Object.entries(commands)) {
      const ours = await peakMemoryMiB(home, [command, ...args]);
      report({ measure: `Peak memory of ${command}, ${label}`, unit: 'MiB', ours, target: { atMost: MAX_MEMORY_MIB } });
    }
    rmSync(home, { recursive: true });
  }
}
