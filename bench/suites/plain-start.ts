// What modules, an init and the guest's other services cost a start that uses none of them.
import { mkdtempSync } from 'node:fs';
import { join } from 'node:path';
import { Cleanup } from '../../core/index.js';
import { wholeKernel } from '../../test/support/kernel.js';
import { obtainBuild, type Release } from '../earlier-builds.js';
import { type BenchContext, inTurns, median, runTimed, SNAPYARD } from '../measure.js';
import { type Counted, DELAY_MS, RemoteStore } from '../remote-store.js';

/** The last commit whose guests had none of them. */
const BEFORE = '2c0a2be';
const RUNS = 9;

export async function run({ corpusDir, scratchDir, report }: BenchContext): Promise<void> {
  await using cleanup = new Cleanup();
  const variables = { SNAPYARD_KERNEL: await wholeKernel() };
  const prepare = async (program: Release): Promise<() => Promise<Counted>> => {
    const store = cleanup.use(await RemoteStore.start(mkdtempSync(join(scratchDir, 'node-')), variables));
    const onColdNode = (...args: string[]): Promise<Counted> =>
      store.count(() => program(args, store.environment(store.newCacheDir())));
    await onColdNode('build', join(corpusDir, 'base.oci'), '--name', 'base', '--no-boot');
    // The first start makes the blank.
    await onColdNode('run', 'base', '--', 'true');
    store.proxy.delayMs = DELAY_MS;
    return () => onColdNode('run', 'base', '--', 'true');
  };
  const [ours, before] = await inTurns(RUNS, [
    await prepare((args, environment) => runTimed(process.execPath, [SNAPYARD, ...args], environment)),
    await prepare(await obtainBuild(BEFORE, scratchDir)),
  ]);
  for (const [measure, unit, field] of [
    ['Cold `run base -- true`, of a disk with no memory', 's', 'seconds'],
    ['Fetched for that', 'MiB', 'fetchedMiB'],
  ] as const) {
    const of = (runs: Counted[]): number => median(runs.map((counted) => counted[field]));
    report({
      measure,
      unit,
      ours: of(ours),
      peer: { name: 'before those', value: of(before) },
      target: { atMost: 1.05 },
    });
  }
}
