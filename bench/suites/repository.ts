// Size and speed of import and export, against casync, restic and qcow2.
import { randomBytes } from 'node:crypto';
import { appendFileSync, mkdirSync, rmSync, truncateSync } from 'node:fs';
import { join } from 'node:path';
import { GiB, MiB } from '../../core/index.js';
import { CORPUS, copySparse, scatterPages, storedBytes } from '../disks.js';
import {
  type BenchContext,
  clearAway,
  type Finished,
  inSequence,
  inTurns,
  medianSeconds,
  peakMemoryMiB,
  runSnapyard,
  runTimed,
} from '../measure.js';
import { obtainRestic, type Restic } from '../peers.js';

const MB = 1e6;
const MAX_MEMORY_MIB = 512;
const [IMPORT_RUNS, EXPORT_RUNS, LIST_RUNS] = [3, 5, 15];

export async function run(context: BenchContext): Promise<void> {
  const home = join(context.scratchDir, 'home');
  const restic = await obtainRestic(join(context.scratchDir, 'restic'));
  await importCorpus(context, home, restic);
  await exportNumpy(context, home, restic);
  await listAndImportChild(context, home);
  await measureMemory(context);
}

async function importCorpus(context: BenchContext, home: string, restic: Restic): Promise<void> {
  const { corpusDir, scratchDir, report } = context;
  const forEachDisk = (store: (disk: string, name: string) => Promise<Finished>): Promise<Finished> =>
    inSequence(CORPUS.map((name) => () => store(join(corpusDir, `${name}.ext4`), name)));
  mkdirSync(join(scratchDir, 'casync'));
  await forEachDisk((disk, name) => runTimed('casync', ['make', join(scratchDir, 'casync', `${name}.caibx`), disk]));
  const casync = { name: 'casync', value: (await storedBytes(join(scratchDir, 'casync'))) / MB };

  const importAll = async (into: string, ...flags: string[]): Promise<Finished> => {
    await clearAway(into);
    return forEachDisk((disk, name) => runSnapyard(into, ['import', '--name', name, '--disk-file', disk, ...flags]));
  };
  const [usual, fast, backups] = await inTurns(IMPORT_RUNS, [
    () => importAll(home),
    () => importAll(`${home}-fast`, '--compression', 'fast'),
    async () => {
      await restic.startAfresh();
      return forEachDisk((disk) => restic.run('backup', disk));
    },
  ]);
  const backup = { name: `${restic.name} backup`, value: medianSeconds(backups) };
  for (const [label, own, runs, atMost] of [
    ['', home, usual, 0.7],
    [', `--compression fast`', `${home}-fast`, fast, 0.8],
  ] as const) {
    const ours = (await storedBytes(join(own, 'repository'))) / MB;
    report({ measure: `Bytes stored for the four disks${label}`, unit: 'MB', ours, peer: casync, target: { atMost } });
    const measure = `Time to import them${label}`;
    report({ measure, unit: 's', ours: medianSeconds(runs), peer: backup, target: { atMost: 0.6 } });
  }
}

async function exportNumpy(context: BenchContext, home: string, restic: Restic): Promise<void> {
  const { corpusDir, scratchDir, report } = context;
  const [disk, qcow2, out] = [join(corpusDir, 'numpy.ext4'), join(scratchDir, 'numpy.qcow2'), join(scratchDir, 'out')];
  await runTimed('qemu-img', ['convert', '-c', '-O', 'qcow2', '-o', 'compression_type=zstd', disk, qcow2]);
  const afresh = (write: () => Promise<Finished>) => (): Promise<Finished> => clearAway(out).then(write);
  const [exports, extracts, restores, conversions] = await inTurns(EXPORT_RUNS, [
    afresh(async () => {
      const finished = await runSnapyard(home, ['export', 'numpy', '--disk-file', out]);
      await runTimed('cmp', [disk, out]);
      return finished;
    }),
    afresh(() => runTimed('casync', ['extract', join(scratchDir, 'casync/numpy.caibx'), out])),
    afresh(() => restic.run('restore', 'latest', '--sparse', '--target', out)),
    afresh(() => runTimed('qemu-img', ['convert', '-O', 'raw', qcow2, out])),
  ]);

  const row = { measure: 'Export of numpy, empty cache', unit: 's', ours: medianSeconds(exports) };
  const extract = { name: 'casync extract', value: medianSeconds(extracts) };
  const restore = { name: `${restic.name} restore --sparse`, value: medianSeconds(restores) };
  report({ ...row, peer: extract.value < restore.value ? extract : restore, target: { atMost: 0.5 } });
  const convert = { name: 'qemu-img convert of a zstd qcow2', value: medianSeconds(conversions) };
  report({ ...row, peer: convert, target: { atMost: 1 } });
}

async function listAndImportChild({ corpusDir, scratchDir, report }: BenchContext, home: string): Promise<void> {
  const [lists, starts] = await inTurns(LIST_RUNS, [
    () => runSnapyard(home, ['ls']),
    () => runTimed(process.execPath, ['-e', '0']),
  ]);
  report({
    measure: '`snapyard ls` on a small repository',
    unit: 'ms',
    ours: 1000 * medianSeconds(lists),
    peer: { name: '`node -e 0`', value: 1000 * medianSeconds(starts) },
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
