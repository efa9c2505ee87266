// envd's memory over a large transfer, and the proxy beside a direct connection. This process stands in for the daemon.
import { truncateSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { formatSize, GiB, MiB, parseSize } from '../../core/index.js';
import { openGuestBench } from '../../test/runtime/guest-bench.js';
import { startTrafficFront } from '../../test/server/traffic-front.js';
import { testKernel } from '../../test/support/kernel.js';
import { type BenchContext, percentile, runTimed } from '../measure.js';

const PROXY_RUNS = 5;

async function growthMiB(work: () => Promise<unknown>): Promise<number> {
  const before = process.memoryUsage.rss();
  let peak = before;
  const sampling = setInterval(() => {
    peak = Math.max(peak, process.memoryUsage.rss());
  }, 20);
  await work().finally(() => clearInterval(sampling));
  return (peak - before) / MiB;
}

export async function run({ scratchDir, report }: BenchContext): Promise<void> {
  const transferBytes = parseSize(process.env.BENCH_TRANSFER_SIZE ?? String(GiB));
  const pageBytes = Math.floor(transferBytes / 16);
  await using bench = await openGuestBench({});
  await using guest = await bench.boot(await testKernel());
  const { agent, network } = guest;
  const front = await startTrafficFront({
    agent,
    connect: (port, signal) => network.connect(port, signal),
    defaults: {},
  });
  const curl = (...args: string[]): ReturnType<typeof runTimed> =>
    runTimed('curl', ['-fsS', '--noproxy', '*', '-o', '/dev/null', ...args]);
  const routed = Object.entries(front.headers).flatMap(([name, value]) => ['-H', `${name}: ${value}`]);
  try {
    const source = join(scratchDir, 'source');
    writeFileSync(source, '');
    truncateSync(source, transferBytes);
    await guest.sh(`cd /dev/shm; truncate -s ${transferBytes} file; truncate -s ${pageBytes} page; httpd -p 80`);
    const growth = await growthMiB(async () => {
      await curl(...routed, '-F', `file=@${source}`, `${front.url}/files?path=/dev/null`);
      await curl(...routed, `${front.url}/files?path=/dev/shm/file`);
    });
    const measure = `Memory gained over ${formatSize(transferBytes)} up and down through /files`;
    report({ measure, unit: 'MiB', ours: growth, target: { atMost: 100 } });

    if (network.kind !== 'tap') return;
    const rate = ({ seconds }: { seconds: number }): number => pageBytes / MiB / seconds;
    const [direct, proxied]: [number[], number[]] = [[], []];
    for (let round = 0; round < PROXY_RUNS; round++) {
      direct.push(rate(await network.inside(() => curl('http://10.0.2.15/page'))));
      proxied.push(rate(await curl(...routed, '-H', 'e2b-sandbox-port: 80', `${front.url}/page`)));
    }
    const peer = { name: 'direct', value: percentile(direct, 0.5) };
    report({
      measure: 'Download through the proxy',
      unit: 'MiB/s',
      ours: percentile(proxied, 0.5),
      peer,
      target: { atLeast: 0.8 },
    });
  } finally {
    front.stop();
  }
}
