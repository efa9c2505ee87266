// One process that serves many disks: a read alone and beside a flood, a takeover, and ublk against FUSE.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { constants, existsSync, mkdirSync, readFileSync, statSync } from 'node:fs';
import { open } from 'node:fs/promises';
import { join } from 'node:path';
import { setTimeout as delay } from 'node:timers/promises';
import { MiB, PAGE_BYTES, present } from '../../core/index.js';
import { runInGuest } from '../../test/support/in-guest.js';
import {
  type BenchContext,
  inTurns,
  median,
  medianOf,
  millisecondsOf,
  type Row,
  runSnapyard,
  runTimed,
} from '../measure.js';
import { type FioResult, fio, type ServedDisks, serveDisks } from '../served-disks.js';

const [ROUNDS, SECONDS] = [5, 2];
const DISKS_AT_TAKEOVER = 800;
/** A flood has begun by then. */
const LEAD_SECONDS = 0.5;

async function measureReads({ scratchDir, report }: BenchContext, disks: ServedDisks, content: string): Promise<void> {
  const size = Math.floor(statSync(content).size / MiB) * MiB;
  const [qcow2, socket] = [join(scratchDir, 'disk.qcow2'), join(scratchDir, 'nbd')];
  await runTimed('qemu-img', [
    'convert',
    '-c',
    '-f',
    'raw',
    '-O',
    'qcow2',
    '-o',
    'compression_type=zstd',
    content,
    qcow2,
  ]);
  const server = spawn('qemu-nbd', ['--persistent', '--read-only', '-f', 'qcow2', '--socket', socket, qcow2]);
  await using _stopped = { [Symbol.asyncDispose]: async () => void (server.kill() && (await once(server, 'exit'))) };
  while (!existsSync(socket) && server.exitCode === null) await delay(20);

  const [filename, flooded] = [await disks.add('reader'), await disks.add('flooder')];
  const reads = { rw: 'randread', bs: '4k', size, randrepeat: 0, norandommap: 1 };
  const alone = (): Promise<FioResult> => fio(SECONDS, { ...reads, filename, direct: 1 });
  const overNbd = (): Promise<FioResult> =>
    fio(SECONDS, { ioengine: 'nbd', uri: `nbd+unix:///?socket=${socket}`, ...reads });
  const floods: number[] = [];
  const besideFlood = async (): Promise<FioResult> => {
    const flood = fio(SECONDS + 2 * LEAD_SECONDS, { filename: flooded, rw: 'write', bs: '1M', size, numjobs: 4 });
    const [result, { bytesPerSecond }] = await Promise.all([delay(1000 * LEAD_SECONDS).then(alone), flood]);
    floods.push(bytesPerSecond / MiB);
    await runTimed('sync', []);
    return result;
  };
  await inTurns(1, [alone, overNbd]);
  const [ours, theirs, flooding] = await inTurns(ROUNDS, [alone, overNbd, besideFlood]);
  const of = (runs: FioResult[], field: keyof FioResult): number => median(runs.map((run) => run[field]));
  report({
    measure: "A 4 KiB read that misses the page cache and hits the node's",
    unit: 'µs',
    ours: of(ours, 'meanMicroseconds'),
    peer: { name: 'qemu-nbd on a zstd qcow2', value: of(theirs, 'meanMicroseconds') },
    target: { atMost: 1 },
  });
  report({
    measure: 'Its 99th percentile, while another disk is flooded with writes',
    unit: 'µs',
    ours: of(flooding, 'p99Microseconds'),
    peer: { name: 'alone', value: of(ours, 'p99Microseconds') },
    target: { atMost: 3 },
  });
  report({ measure: 'That flood', unit: 'MiB/s', ours: median(floods) });
}

async function measureTakeover({ report }: BenchContext, disks: ServedDisks): Promise<void> {
  const page = Buffer.alloc(PAGE_BYTES, 1);
  let path = '';
  for (let count = 0; count < DISKS_AT_TAKEOVER; count++) {
    path = await disks.add(`disk-${count}`);
    await using file = await open(path, 'r+');
    await file.write(page, 0, page.length, 100 * MiB);
  }
  await using last = await open(path, constants.O_RDONLY | constants.O_DIRECT);
  const ours = await medianOf(3, async () => {
    // One that dies young is replaced only after a pause.
    await delay(2500);
    return millisecondsOf(async () => {
      process.kill(present(disks.mount.servingPid), 'SIGKILL');
      await last.read(page, 0, page.length, 0);
    });
  });
  const measure = `From the kill of a process that serves ${DISKS_AT_TAKEOVER} disks to the next read's answer`;
  report({ measure, unit: 'ms', ours, target: { atMost: 1000 } });
}

async function measureTransports({ scratchDir, report }: BenchContext, content: string): Promise<void> {
  const outputDir = join(scratchDir, 'guest');
  mkdirSync(outputDir);
  await runTimed('dd', [`if=${content}`, `of=${join(outputDir, 'disk')}`, 'bs=1M', 'count=96']);
  const printed: Buffer[] = [];
  const status = await runInGuest([process.execPath, '--import', 'tsx', 'bench/transports-in-guest.ts', outputDir], {
    timeoutMs: 1_800_000,
    modules: ['ublk_drv', 'fuse'],
    outputDir,
    onOutput: (chunk) => printed.push(chunk),
  });
  if (status !== 0) throw new Error(`The guest ended with ${status}: ${Buffer.concat(printed)}`);
  const rows: Row[] = JSON.parse(readFileSync(join(outputDir, 'rows.json'), 'utf8'));
  rows.forEach(report);
}

export async function run(context: BenchContext): Promise<void> {
  // An image's files one after the other make a disk with no holes, in which every read has to be decoded.
  const [content, home] = [join(context.corpusDir, 'numpy.tar'), join(context.scratchDir, 'home')];
  await runSnapyard(home, ['import', '--name', 'disk', '--disk-file', content]);
  await runSnapyard(home, ['pull', 'disk']);
  {
    await using disks = await serveDisks(home, 'disk', 'fuse');
    await measureReads(context, disks, content);
    await measureTakeover(context, disks);
  }
  await measureTransports(context, content);
}
