// Starts and reads on a node that has nothing, from MinIO with 30 ms added to each request.
import { rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { describeHotSet, type NodeCache, storeHotSet, type Touch } from '../../cache/index.js';
import { MiB, PAGE_BYTES, parseReference, present } from '../../core/index.js';
import type { SnapshotRecord } from '../../formats/index.js';
import { resolveSnapshot } from '../../repository/index.js';
import { bytesInUse } from '../../test/support/disk-blocks.js';
import { testKernel } from '../../test/support/kernel.js';
import { type BenchContext, medianOf, percentile, runTimed, SNAPYARD } from '../measure.js';
import { RemoteStore } from '../remote-store.js';

const DELAY_MS = 30;
const SCATTERED_PAGES = 2000;
const RUNS = 3;
const GIGABIT_BYTES_PER_SECOND = 125e6;
const RUN = ['run', 'py', '--', 'true'];

/** Node, like ours, so that both pay for its start. */
const PLAIN_DOWNLOAD = `
  const [folder, ...urls] = process.argv.slice(1);
  const save = (url, at) => new Promise((resolve) => require('node:http').get(url, (reply) => {
    if (reply.statusCode !== 200) process.exit(1);
    reply.pipe(require('node:fs').createWriteStream(folder + '/' + at)).on('close', resolve);
  }));
  for (let lane = 0; lane < 8; lane++) (async () => { while (urls.length) await save(urls.pop(), urls.length); })();`;

export async function run(context: BenchContext): Promise<void> {
  await using store = await RemoteStore.start(context.scratchDir);
  const bucketUrl = await store.publish();
  await store.prepare(['import', '--name', 'numpy', '--disk-file', join(context.corpusDir, 'numpy.ext4')]);
  await measurePull(store, bucketUrl, context);
  await measureBound(store, context);

  store.proxy.delayMs = DELAY_MS;
  const kernel = await testKernel();
  await store.prepare(['build', join(context.corpusDir, 'python.oci'), '--name', 'py', '--kernel', kernel]);
  await measureOnePage(store, context);
  await measureStart(store, context);
  // Both only wait for the proxy, so they can share the time.
  await Promise.all([measureScattered(store, context), measureQcow2(store, bucketUrl, context)]);
}

async function measurePull(store: RemoteStore, bucketUrl: string, { report }: BenchContext): Promise<void> {
  const timePull = async (): Promise<number> => {
    const cacheDir = store.newCacheDir();
    const { seconds } = await store.measure(['pull', 'numpy'], cacheDir);
    rmSync(cacheDir, { recursive: true });
    return seconds;
  };
  const ours = await medianOf(RUNS, timePull);
  const paths = new Set(store.proxy.requests.map(({ path }) => path).filter((path) => path.includes('/packs/')));
  const urls = [...paths].map((path) => new URL(path, bucketUrl).href);
  const value = await medianOf(RUNS, async () => {
    const folder = store.newCacheDir();
    const { seconds } = await runTimed(process.execPath, ['-e', PLAIN_DOWNLOAD, folder, ...urls]);
    rmSync(folder, { recursive: true });
    return seconds;
  });
  const peer = { name: 'plain parallel download', value };
  report({ measure: 'pull of numpy, no added delay', unit: 's', ours, peer, target: { atMost: 1.5 } });
}

async function measureBound(store: RemoteStore, { report }: BenchContext): Promise<void> {
  const { cachedBytes } = JSON.parse((await store.prepare(['pull', '--json', 'numpy'])).stdout);
  const boundBytes = Math.floor(cachedBytes / 10);
  const cacheDir = store.newCacheDir();
  let mostBytes = 0;
  const sampling = setInterval(() => {
    mostBytes = Math.max(mostBytes, bytesInUse(cacheDir));
  }, 5);
  const environment = { ...store.environment(cacheDir), SNAPYARD_CACHE_SIZE: String(boundBytes) };
  const reading = runTimed(
    'sh',
    ['-c', '"$@" > /dev/null', 'sh', process.execPath, SNAPYARD, 'cat', 'numpy', 'disk'],
    environment,
  );
  await reading.finally(() => clearInterval(sampling));
  report({
    measure: 'Cache blocks in use while reading ten times its size',
    unit: 'MiB',
    ours: mostBytes / MiB,
    peer: { name: 'the bound', value: boundBytes / MiB },
    target: { atMost: 1.1 },
  });
}

async function measureOnePage(store: RemoteStore, { report }: BenchContext): Promise<void> {
  const rows: number[] = [];
  const sizes: number[] = [];
  for (const { page } of await scatteredPages(store, 5)) {
    await store.measure(['cat', 'numpy', 'disk', '--offset', String(page * PAGE_BYTES), '--length', '4K']);
    rows.push(store.proxy.requestsInARow);
    sizes.push(store.proxy.replyBytes / MiB);
  }
  report({
    measure: 'Requests in a row for a cold 4 KiB read',
    unit: '',
    ours: Math.max(...rows),
    target: { atMost: 4 },
  });
  report({ measure: 'Fetched for that read', unit: 'MiB', ours: Math.max(...sizes), target: { atMost: 1 } });
}

async function measureStart(store: RemoteStore, { report }: BenchContext): Promise<void> {
  const { proxy } = store;
  await store.measure(['pull', '--hot', 'py']);
  const inARow = proxy.requestsInARow;
  report({
    measure: 'Requests in a row, from a name to a whole hot set',
    unit: '',
    ours: inARow,
    target: { atMost: 3 },
  });

  const samples: Record<'cold' | 'warm' | 'requests' | 'lists' | 'MiB', number[]> = {
    cold: [],
    warm: [],
    requests: [],
    lists: [],
    MiB: [],
  };
  for (let round = 0; round < RUNS; round++) {
    const cacheDir = store.newCacheDir();
    samples.cold.push((await store.measure(RUN, cacheDir)).seconds);
    samples.requests.push(proxy.requests.length);
    samples.lists.push(proxy.requests.filter(({ isList }) => isList).length);
    samples.MiB.push(proxy.replyBytes / MiB);
    samples.warm.push((await store.measure(RUN, cacheDir)).seconds);
  }
  const cold = percentile(samples.cold, 0.5);
  report({
    measure: 'Requests in all for a cold run',
    unit: '',
    ours: Math.max(...samples.requests),
    target: { atMost: 40 },
  });
  report({ measure: 'LIST requests among them', unit: '', ours: Math.max(...samples.lists), target: { atMost: 0 } });
  const warm = { name: 'warm cache', value: percentile(samples.warm, 0.5) };
  report({ measure: 'Cold run py -- true', unit: 's', ours: cold, peer: warm, target: { atMost: 1.5 } });

  proxy.bytesPerSecond = GIGABIT_BYTES_PER_SECOND;
  const lazy = await store.measure(RUN);
  const cacheDir = store.newCacheDir();
  const pull = await store.measure(['pull', '--json', 'py'], cacheDir);
  const whole = { name: 'pull, then run', value: pull.seconds + (await store.measure(RUN, cacheDir)).seconds };
  proxy.bytesPerSecond = Number.POSITIVE_INFINITY;
  report({ measure: 'Cold run at 1 Gbit/s', unit: 's', ours: lazy.seconds, peer: whole });
  const stored = { name: "the template's stored size", value: JSON.parse(pull.stdout).cachedBytes / MiB };
  const ours = Math.max(...samples.MiB);
  report({ measure: 'Fetched by a cold run', unit: 'MiB', ours, peer: stored, target: { atMost: 0.25 } });
}

async function measureScattered(store: RemoteStore, { report }: BenchContext): Promise<void> {
  const touches = await scatteredPages(store, SCATTERED_PAGES);
  const value = await timeColdReads(store, 'numpy', touches);
  await store.withCache(store.server.endpoint, async (cache) =>
    storeHotSet(cache, await resolve(cache, 'numpy'), touches),
  );
  report({
    measure: `Cold reads of ${SCATTERED_PAGES} scattered pages`,
    unit: 's',
    ours: await timeColdReads(store, 'numpy', touches),
    peer: { name: 'no hot set', value },
    target: { atMost: 0.1 },
  });
}

/** The reads of the template's start, one after the other, from its parts as compressed qcow2 files. */
async function measureQcow2(
  store: RemoteStore,
  bucketUrl: string,
  { scratchDir, report }: BenchContext,
): Promise<void> {
  const { client, bucket, endpoint } = store.server;
  const hotSet = await store.withCache(endpoint, async (cache) =>
    describeHotSet(cache.fetcher.repository, await resolve(cache, 'py')),
  );
  const touches = present(hotSet).touches.filter(({ part }) => part === 'disk' || part === 'memory');
  let value = 0;
  for (const part of new Set(touches.map((touch) => touch.part))) {
    const raw = join(scratchDir, part);
    const [image, script] = [`${raw}.qcow2`, `${raw}.reads`];
    await store.prepare(['export', 'py', `--${part}-file`, raw]);
    await runTimed('qemu-img', [
      'convert',
      '-c',
      '-o',
      'compression_type=zstd',
      '-f',
      'raw',
      '-O',
      'qcow2',
      raw,
      image,
    ]);
    await client.fPutObject(bucket, `${part}.qcow2`, image);
    const reads = touches.filter((touch) => touch.part === part);
    writeFileSync(
      script,
      reads.map(({ page, count }) => `read -q ${page * PAGE_BYTES} ${count * PAGE_BYTES}\n`).join(''),
    );
    const server = ['-r', '-U', '-', '--filter=cache', 'curl', `${bucketUrl}/${part}.qcow2`, 'cache-on-read=true'];
    const reader = 'qemu-io -r -f qcow2 "$uri" < "$READS"';
    value += (await runTimed('nbdkit', [...server, '--run', reader], { READS: script })).seconds;
  }
  const ours = await timeColdReads(store, 'py', touches);
  report({ measure: "Cold reads of a start's pages", unit: 's', ours, peer: { name: 'qcow2 through nbdkit', value } });
}

function resolve(cache: NodeCache, name: string): Promise<SnapshotRecord> {
  return resolveSnapshot(cache.fetcher.repository, parseReference(name));
}

function timeColdReads(store: RemoteStore, name: string, touches: readonly Touch[]): Promise<number> {
  return store.withCache(store.proxy.endpoint, async (cache) => {
    const startedMs = performance.now();
    await using reader = cache.openSnapshot(await resolve(cache, name));
    void reader.prefetchHotSet();
    for (const { part, page, count } of touches) await reader.part(part).read(page * PAGE_BYTES, count * PAGE_BYTES);
    return (performance.now() - startedMs) / 1000;
  });
}

/** Pages of numpy that hold data, the same ones each time. */
function scatteredPages(store: RemoteStore, count: number): Promise<Touch[]> {
  return store.withCache(store.server.endpoint, async (cache) => {
    await using reader = cache.openSnapshot(await resolve(cache, 'numpy'));
    const pages = (await reader.part('disk').dataRanges()).flatMap(({ offset, length }) =>
      Array.from({ length: length / PAGE_BYTES }, (_, at) => offset / PAGE_BYTES + at),
    );
    let state = 1;
    return Array.from({ length: count }, () => {
      state = (state * 48271) % 0x7fffffff;
      return { part: 'disk', page: present(pages.splice(state % pages.length, 1)[0]), count: 1 };
    });
  });
}
