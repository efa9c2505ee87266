// What idle guests cost the host: one that has read much, and a hundred of the task set.
import { closeSync, mkdirSync, openSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as delay } from 'node:timers/promises';
import { KiB, MiB, PAGE_BYTES, present, systemCall } from '../../core/index.js';
import { wholeKernel } from '../../test/support/kernel.js';
import { type BenchContext, runSnapyard, runTimed } from '../measure.js';
import { descriptorsOf, proportionalMiB, vmmsOf } from '../processes.js';
import { ServedNode } from '../served-node.js';
import { readTasks } from '../task-set.js';

const [READ_MIB, IDLE_MS, SANDBOXES, GUEST_MIB] = [300, 60_000, 100, 512];
const SYS_CACHESTAT = 451;

const cachestat = systemCall<[call: number, fd: number, range: Buffer, counts: Buffer, flags: 0]>(
  'long syscall(long, long, void *, void *, long)',
);

type Home = Parameters<typeof ServedNode.start>[0];

/** What the host's page cache holds of a file that a VMM has open. */
function cachedMiB(vmm: number, suffix: string): number {
  const fd = openSync(present(descriptorsOf(vmm).find((path) => path.endsWith(suffix))), 'r');
  const counts = Buffer.alloc(40);
  cachestat(SYS_CACHESTAT, fd, Buffer.alloc(16), counts, 0);
  closeSync(fd);
  return (Number(counts.readBigUInt64LE()) * PAGE_BYTES) / MiB;
}

function freeMiB(): number {
  return (Number(/^MemFree:\s+(\d+)/m.exec(readFileSync('/proc/meminfo', 'latin1'))?.[1]) * KiB) / MiB;
}

async function measureReader({ corpusDir, scratchDir, report }: BenchContext, home: Home): Promise<void> {
  const context = join(scratchDir, 'context');
  mkdirSync(context);
  const fill = `cat "$0"/*.tar | head -c ${READ_MIB}M >"$1"/data`;
  await runTimed('sh', ['-c', fill, corpusDir, context]);
  const dockerfile = join(context, 'Dockerfile');
  writeFileSync(dockerfile, `FROM oci:${join(corpusDir, 'python.oci')}:latest\nCOPY data /data\n`);
  await runSnapyard(home.home, ['build', '-f', dockerfile, context, '--name', 'reader', '--no-boot'], home.environment);
  await runSnapyard(home.home, ['run', 'reader', '--', 'true'], home.environment);

  await using node = await ServedNode.start({ ...home, environment: { ...home.environment, SNAPYARD_WARM_POOL: '0' } });
  const id = await node.create('reader');
  await node.exec(id, 'true');
  await delay(5000);
  const vmm = present(vmmsOf(node.daemon.pid)[0]).pid;
  const ownMiB = (): number => proportionalMiB(vmm) + cachedMiB(vmm, '.disk');
  const [before, blankBefore] = [ownMiB(), cachedMiB(vmm, '.memory')];
  await node.exec(id, 'dd', 'if=/data', 'of=/dev/null', 'bs=1M');
  const peer = { name: 'before it read', value: before };
  report({ measure: `Host memory of a guest that has just read ${READ_MIB} MiB`, unit: 'MiB', ours: ownMiB(), peer });
  await delay(IDLE_MS);
  report({ measure: 'The same after a minute', unit: 'MiB', ours: ownMiB(), peer, target: { atMost: 1.5 } });
  const measure = "Added meanwhile to the blank's page cache, which all guests share";
  report({ measure, unit: 'MiB', ours: cachedMiB(vmm, '.memory') - blankBefore });
}

async function measureCrowd(context: BenchContext, home: Home): Promise<void> {
  const tasks = await readTasks(context);
  if (tasks.length === 0) return;
  const list = join(context.scratchDir, 'list');
  writeFileSync(list, tasks.map(({ source, tag }) => `${source} ${tag}\n`).join(''));
  await runSnapyard(home.home, ['build', '--list', list, '--no-boot'], home.environment);
  await runTimed('sync', []);

  const before = freeMiB();
  await using node = await ServedNode.start(home);
  for (let count = 0; count < SANDBOXES; count++)
    await node.exec(await node.create(present(tasks[count % tasks.length]).tag), 'true');
  await delay(IDLE_MS / 4);
  context.report({
    measure: `Promised to ${SANDBOXES} idle sandboxes of ${GUEST_MIB} MiB`,
    unit: 'MiB',
    ours: present((await node.metrics()).get('snapyard_guest_memory_bytes')) / MiB,
    peer: { name: 'all host memory used for them', value: before - freeMiB() },
    target: { atLeast: 10 },
  });
}

export async function run(context: BenchContext): Promise<void> {
  const folder = join(context.scratchDir, 'home');
  const home = { name: '', home: folder, environment: { SNAPYARD_HOME: folder, SNAPYARD_KERNEL: await wholeKernel() } };
  await measureReader(context, home);
  await measureCrowd(context, home);
}
