// What peers save the store: eight real nodes, and a thousand simulated ones.
import { fileURLToPath } from 'node:url';
import { wholeKernel } from '../../test/support/kernel.js';
import { type BenchContext, runTimed } from '../measure.js';
import { simulateBurst } from '../p2p-simulation.js';

/** About as many as a template of 100 MiB has. */
const SIMULATED_UNITS = 160;

export async function run({ corpusDir, scratchDir, report }: BenchContext): Promise<void> {
  // The kernel may have to be fetched, and iroh is loaded only where there is no route out.
  const kernel = await wholeKernel();
  const script = fileURLToPath(new URL('../p2p-cluster.ts', import.meta.url));
  const program = [process.execPath, '--import', 'tsx', script, corpusDir, scratchDir, kernel];
  const { stdout } = await runTimed('unshare', [
    '--net',
    'sh',
    '-c',
    'ip link set lo up && exec "$@"',
    'sh',
    ...program,
  ]);
  for (const line of stdout.split('\n').filter((each) => each.startsWith('{'))) report(JSON.parse(line));

  for (const [what, faults] of [
    ['1,000 nodes', {}],
    ['1,000 nodes, 5% dead, each unaware of 5%', { deadShare: 0.05, unknownShare: 0.05 }],
  ] as const) {
    const { fromStore, busiestPeer } = simulateBurst({ nodeCount: 1000, unitCount: SIMULATED_UNITS, ...faults });
    report({ measure: `Simulated, ${what}: sent by the store`, unit: 'templates', ours: fromStore });
    report({ measure: `Simulated, ${what}: sent by the busiest peer`, unit: 'templates', ours: busiestPeer });
  }
}
