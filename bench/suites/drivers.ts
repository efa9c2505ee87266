// The chosen VMM alone, on plain files: how long a capture stops a guest, and how much freed memory comes back.
import { readFileSync } from 'node:fs';
import { setTimeout as delay } from 'node:timers/promises';
import { loadSettings, MiB } from '../../core/index.js';
import { openGuestBench } from '../../test/runtime/guest-bench.js';
import { wholeKernel } from '../../test/support/kernel.js';
import { type BenchContext, medianOf } from '../measure.js';

const DIRTY_MIB = [0, 16, 64, 256];
const RUNS = 3;
/** The guest reports free pages a part at a time, every two seconds. */
const SETTLE_MS = 40_000;

function privateMiB(pid: number): number {
  return Number(/^RssAnon:\s+(\d+)/m.exec(readFileSync(`/proc/${pid}/status`, 'utf8'))?.[1]) / 1024;
}

export async function run({ report }: BenchContext): Promise<void> {
  const { vmm, accel, firecracker, jailer, network } = loadSettings();
  await using bench = await openGuestBench({ vmm, accel, firecracker, jailer, network }, 512 * MiB);
  const name = `${bench.driver.identity.vmm} (${bench.driver.identity.accelerator})`;
  await using parent = await bench.boot(await wholeKernel());
  await parent.sh('mkdir /ram; mount -t tmpfs -o size=90% ram /ram');
  const template = await parent.capture({ stayPaused: true });
  const fill = (sizeMiB: number): string => `dd if=/dev/zero of=/ram/file bs=1M count=${sizeMiB}`;

  const networkMs = await medianOf(21, async () => {
    const startedMs = performance.now();
    await using _network = (await bench.spawnOptions()).network;
    return performance.now() - startedMs;
  });
  report({ measure: 'Setting up a network', unit: 'ms', ours: networkMs });

  for (const dirtyMiB of DIRTY_MIB) {
    const stoppedMs = await medianOf(RUNS, async () => {
      await using guest = await bench.restore(template);
      await guest.sh(fill(dirtyMiB));
      const files = { stateFile: bench.newPath('state'), memoryFile: bench.newPath('diff') };
      return (await guest.vm.capture(files)).stoppedMs;
    });
    report({ measure: `${name}: stopped for a capture after writing ${dirtyMiB} MiB`, unit: 'ms', ours: stoppedMs });
  }

  await using guest = await bench.restore(template);
  await guest.sh(fill(256));
  const heldMiB = privateMiB(guest.vm.pid);
  await guest.sh('rm /ram/file');
  await delay(SETTLE_MS);
  const returnedMiB = heldMiB - privateMiB(guest.vm.pid);
  report({ measure: `${name}: back with the host after the guest frees 256 MiB`, unit: 'MiB', ours: returnedMiB });
}
