// The daemon under traffic: its memory while files pass through, the proxy's cost, and its latency while it works.
import { once } from 'node:events';
import { readlinkSync, writeFileSync } from 'node:fs';
import { request } from 'node:http';
import { join } from 'node:path';
import { pipeline } from 'node:stream/promises';
import { setTimeout as delay } from 'node:timers/promises';
import { GiB, MiB, present } from '../../core/index.js';
import { GUEST_ADDRESS } from '../../runtime/network/guest-network.js';
import { childrenOf } from '../../test/runtime/test-template.js';
import { buildBase } from '../../test/server/base-template.js';
import { startDaemon, type TestDaemon } from '../../test/server/daemon.js';
import { startDockerRegistry } from '../../test/support/docker-registry.js';
import { wholeKernel } from '../../test/support/kernel.js';
import { seededBytes } from '../../test/support/scratch.js';
import { type BenchContext, inTurns, median, percentile, type Row, runTimed } from '../measure.js';
import { residentMiB } from '../processes.js';

const FILE_BYTES = GiB;
const SERVED_MIB = 64;
const PROXY_RUNS = 5;
const IDLE_MS = 10_000;
const POLL_GAP_MS = 5;

interface Guest {
  daemon: TestDaemon;
  id: string;
  sh(script: string): Promise<unknown>;
}

async function measureFiles({ daemon, id, sh }: Guest): Promise<Row[]> {
  const { envdAccessToken } = (await daemon.call('GET', `/sandboxes/${id}`)).body;
  const headers = {
    'e2b-sandbox-id': id,
    'x-access-token': envdAccessToken,
    'content-type': 'application/octet-stream',
  };
  const url = `${daemon.url}/files?path=/large`;
  // This resets the peak to the present size.
  writeFileSync(`/proc/${daemon.pid}/clear_refs`, '5');
  const beforeMiB = residentMiB(daemon.pid);
  const startedMs = performance.now();

  const upload = request(url, { method: 'POST', headers });
  const chunks = new Array<Buffer>(FILE_BYTES / MiB).fill(seededBytes('upload', MiB));
  const [[stored]] = await Promise.all([once(upload, 'response'), pipeline(chunks, upload)]);
  const [download] = await once(request(url, { headers }).end(), 'response');
  let receivedBytes = 0;
  for await (const chunk of download) receivedBytes += chunk.length;
  if (stored.resume().statusCode !== 200 || receivedBytes !== FILE_BYTES)
    throw new Error('The file did not come back.');

  const mibPerSecond = (2 * FILE_BYTES) / MiB / ((performance.now() - startedMs) / 1000);
  const grownMiB = residentMiB(daemon.pid, 'VmHWM') - beforeMiB;
  await sh('rm /large');
  return [
    {
      measure: 'Growth of the daemon for 1 GiB up and down through /files',
      unit: 'MiB',
      ours: grownMiB,
      target: { atMost: 100 },
    },
    { measure: 'Speed of that', unit: 'MiB/s', ours: mibPerSecond },
  ];
}

async function measureProxy({ daemon, id, sh }: Guest): Promise<Row> {
  await sh(`mkdir /www; dd if=/dev/zero of=/www/file bs=1M count=${SERVED_MIB}; sync; httpd -p 8000 -h /www`);
  const networkOf = (pid: number): string => readlinkSync(`/proc/${pid}/ns/net`);
  const vmm = present(childrenOf(daemon.pid).find((pid) => networkOf(pid) !== networkOf(daemon.pid)));
  const speedFrom = async (pid: number, ...target: string[]): Promise<number> => {
    const curl = ['curl', '-sf', '--noproxy', '*', '-o', '/dev/null', '-w', '%{speed_download}', ...target];
    return Number((await runTimed('nsenter', ['-t', String(pid), '-n', ...curl])).stdout) / MiB;
  };
  const [proxied, direct] = await inTurns(PROXY_RUNS, [
    () => speedFrom(daemon.pid, '-H', `Host: 8000-${id}.localhost`, `${daemon.url}/file`),
    () => speedFrom(vmm, `http://${GUEST_ADDRESS}:8000/file`),
  ]);
  const peer = { name: "from inside the guest's namespace", value: median(direct) };
  return {
    measure: 'A download through the proxy',
    unit: 'MiB/s',
    ours: median(proxied),
    peer,
    target: { atLeast: 0.8 },
  };
}

/** The 99th percentile, for as long as `work` takes. */
async function latencyDuring({ daemon, id }: Guest, work: Promise<unknown>): Promise<number> {
  let isDone = false;
  const finished = work.finally(() => {
    isDone = true;
  });
  finished.catch(() => {});
  const samples: number[] = [];
  while (!isDone) {
    const startedMs = performance.now();
    const sent = request(`${daemon.url}/sandboxes/${id}`, { headers: { 'x-api-key': daemon.key } }).end();
    const [response] = await once(sent, 'response');
    await once(response.resume(), 'end');
    if (response.statusCode !== 200) throw new Error(`The daemon answered ${response.statusCode}.`);
    samples.push(performance.now() - startedMs);
    await delay(POLL_GAP_MS);
  }
  await finished;
  return percentile(samples, 0.99);
}

async function build({ daemon }: Guest, fromImage: string): Promise<void> {
  const { buildID } = (await daemon.call('POST', '/v3/templates', { name: 'built' })).body;
  await daemon.call('POST', `/v2/templates/built/builds/${buildID}`, { fromImage });
  for (; ; await delay(200)) {
    const { status, reason } = (await daemon.call('GET', `/templates/built/builds/${buildID}/status`)).body;
    if (status === 'ready') return;
    if (status === 'error') throw new Error(reason.message);
  }
}

async function measureLatency(guest: Guest, corpusDir: string): Promise<Row> {
  await using registry = await startDockerRegistry();
  await registry.fill(`oci:${join(corpusDir, 'python.oci')}`, 'python:latest');
  await guest.sh('dd if=/dev/urandom of=/random bs=1M count=64');
  await latencyDuring(guest, delay(IDLE_MS / 2));
  const peer = { name: 'idle', value: await latencyDuring(guest, delay(IDLE_MS)) };
  const snapshot = async (): Promise<void> => {
    const { status, body } = await guest.daemon.call('POST', `/sandboxes/${guest.id}/snapshots`);
    if (status !== 201) throw new Error(body.message);
  };
  const ours = await latencyDuring(guest, Promise.all([build(guest, `${registry.host}/python`), snapshot()]));
  const measure = 'GET /sandboxes/{id} during a build and a commit, 99th percentile';
  return { measure, unit: 'ms', ours, peer, target: { atMost: 3 } };
}

async function inNewSandbox<T>(daemon: TestDaemon, measure: (guest: Guest) => Promise<T>): Promise<T> {
  const { id } = await daemon.cli.json('sandbox', 'create', 'base', '--ttl', '1h');
  try {
    return await measure({
      daemon,
      id,
      sh: (script) => daemon.cli.ok('sandbox', 'exec', id, '--', 'sh', '-c', script),
    });
  } finally {
    await daemon.cli.ok('sandbox', 'rm', id);
  }
}

export async function run({ corpusDir, scratchDir, report }: BenchContext): Promise<void> {
  const kernel = await wholeKernel();
  await buildBase(scratchDir, kernel);
  // A reclaim would disturb the idle baseline, and take the dirty memory that loads the commit.
  await using daemon = await startDaemon(scratchDir, { SNAPYARD_KERNEL: kernel, SNAPYARD_RECLAIM_AFTER: '0s' });
  // First, while the daemon has no spare memory left over from other work.
  for (const row of await inNewSandbox(daemon, measureFiles)) report(row);
  report(await inNewSandbox(daemon, measureProxy));
  report(await inNewSandbox(daemon, (guest) => measureLatency(guest, corpusDir)));
}
