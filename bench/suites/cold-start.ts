// Starts and reads on a node that has nothing, from MinIO with 30 ms added to each request.
import { closeSync, openSync, readSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import { describeHotSet, type Touch } from '../../cache/index.js';
import { isAllZero, MiB, PAGE_BYTES, parseReference, present } from '../../core/index.js';
import { resolveSnapshot } from '../../repository/index.js';
import { bytesInUse } from '../../test/support/disk-blocks.js';
import { wholeKernel } from '../../test/support/kernel.js';
import {
  type BenchContext,
  type Finished,
  inSequence,
  inTurns,
  medianSeconds,
  runTimed,
  SNAPYARD,
} from '../measure.js';
import { type Counted, DELAY_MS, GIGABIT_BYTES_PER_SECOND, RemoteStore } from '../remote-store.js';
import { downloadPlainly, prepareQcow2Replay, replayMounted } from '../replays.js';

const SCATTERED_PAGES = 2000;
const RUNS = 3;
const RUN = ['run', 'py', '--', 'true'];
const REAL_COMMAND = ['run', 'py-numpy', '--', 'python3', '-c', 'import numpy'];

export async function run(context: BenchContext): Promise<void> {
  await using store = await RemoteStore.start(context.scratchDir);
  const bucketUrl = await store.publish();
  await store.prepare(['import', '--name', 'numpy', '--disk-file', join(context.corpusDir, 'numpy.ext4')]);
  await measurePull(store, bucketUrl, context);
  await measureBound(store, context);

  store.proxy.delayMs = DELAY_MS;
  const kernel = await wholeKernel();
  await store.prepare(['build', join(context.corpusDir, 'python.oci'), '--name', 'py', '--kernel', kernel]);
  await store.prepare(['build', join(context.corpusDir, 'numpy.oci'), '--name', 'py-numpy', '--kernel', kernel]);
  await measureOnePage(store, context);
  await measureStart(store, context);
  await measureRealCommand(store, context);
  await measureScattered(store, context);
  await measureQcow2(store, context);
}

async function measurePull(store: RemoteStore, bucketUrl: string, { report }: BenchContext): Promise<void> {
  const pull = (folder = store.newCacheDir()): Promise<Counted> =>
    store.measure(['pull', 'numpy'], folder).finally(() => rmSync(folder, { recursive: true }));
  const paths = (await pull()).requests.map(({ path }) => path).filter((path) => path.includes('/packs/'));
  const urls = [...new Set(paths)].map((path) => new URL(path, bucketUrl).href);
  const [pulls, downloads] = await inTurns(RUNS, [(): Promise<Finished> => pull(), () => downloadPlainly(store, urls)]);
  const peer = { name: 'plain parallel download', value: medianSeconds(downloads) };
  const ours = medianSeconds(pulls);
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

function most(runs: readonly Counted[], figure: (run: Counted) => number): number {
  return Math.max(...runs.map(figure));
}

async function measureOnePage(store: RemoteStore, context: BenchContext): Promise<void> {
  const { report } = context;
  const reads: Counted[] = [];
  for (const { page } of scatteredPages(context, 5))
    reads.push(await store.measure(['cat', 'numpy', 'disk', '--offset', String(page * PAGE_BYTES), '--length', '4K']));
  const inARow = most(reads, (read) => read.inARow);
  report({ measure: 'Requests in a row for a cold 4 KiB read', unit: '', ours: inARow, target: { atMost: 4 } });
  const fetchedMiB = most(reads, (read) => read.fetchedMiB);
  report({ measure: 'Fetched for that read', unit: 'MiB', ours: fetchedMiB, target: { atMost: 1 } });
}

async function measureStart(store: RemoteStore, { report }: BenchContext): Promise<void> {
  const { inARow } = await store.measure(['pull', '--hot', 'py']);
  const measure = 'Requests in a row, from a name to a whole hot set';
  report({ measure, unit: '', ours: inARow, target: { atMost: 3 } });

  const { cold, warm } = await store.coldAndWarm(RUNS, RUN);
  const peer = { name: 'warm cache', value: medianSeconds(warm) };
  report({ measure: 'Cold `run py -- true`', unit: 's', ours: medianSeconds(cold), peer, target: { atMost: 1.5 } });
  const requests = most(cold, (run) => run.requests.length);
  report({ measure: 'Requests in all for that', unit: '', ours: requests, target: { atMost: 40 } });
  const lists = most(cold, (run) => run.requests.filter(({ isList }) => isList).length);
  report({ measure: 'LIST requests among them', unit: '', ours: lists, target: { atMost: 0 } });
  const fetched = { unit: 'MiB', ours: most(cold, (run) => run.fetchedMiB), peer: await store.storedSize('py') };
  report({ measure: 'Fetched for that', ...fetched, target: { atMost: 0.25 } });
  await compareWithPull(store, 'That start', RUN, report);
}

/** The hot set holds what `true` reads, and nothing has been learnt of this. */
async function measureRealCommand(store: RemoteStore, { report }: BenchContext): Promise<void> {
  const { cold, warm } = await store.coldAndWarm(RUNS, REAL_COMMAND);
  const peer = { name: 'warm cache', value: medianSeconds(warm) };
  const measure = "Cold `run` of `python3 -c 'import numpy'`";
  report({ measure, unit: 's', ours: medianSeconds(cold), peer, target: { atMost: 1.5 } });
  report({ measure: 'Requests in all for that', unit: '', ours: most(cold, (run) => run.requests.length) });
  const ours = most(cold, (run) => run.fetchedMiB);
  report({ measure: 'Fetched for that', unit: 'MiB', ours, peer: await store.storedSize('py-numpy') });
  await compareWithPull(store, 'That command', REAL_COMMAND, report);
}

async function compareWithPull(
  store: RemoteStore,
  subject: string,
  command: string[],
  report: BenchContext['report'],
): Promise<void> {
  store.proxy.bytesPerSecond = GIGABIT_BYTES_PER_SECOND;
  const [lazy, whole] = await inTurns(RUNS, [
    (): Promise<Finished> => store.measure(command),
    () => {
      const cacheDir = store.newCacheDir();
      return inSequence([['pull', present(command[1])], command].map((args) => () => store.measure(args, cacheDir)));
    },
  ]);
  store.proxy.bytesPerSecond = Number.POSITIVE_INFINITY;
  const peer = { name: 'pull, then run', value: medianSeconds(whole) };
  report({ measure: `${subject} at 1 Gbit/s`, unit: 's', ours: medianSeconds(lazy), peer });
}

/** Once each, since the time without a hot set is a minute of waiting for the proxy. */
async function measureScattered(store: RemoteStore, context: BenchContext): Promise<void> {
  const touches = scatteredPages(context, SCATTERED_PAGES);
  const peer = { name: 'no hot set', value: (await replayMounted(store, ['numpy', '--record'], touches)).seconds };
  const { seconds: ours } = await replayMounted(store, ['numpy'], touches);
  const measure = `\`mount\`, and cold reads of ${SCATTERED_PAGES} scattered pages`;
  context.report({ measure, unit: 's', ours, peer, target: { atMost: 0.1 } });
}

/** The reads of the template's start, one after the other, from its parts as compressed qcow2 files. */
async function measureQcow2(store: RemoteStore, context: BenchContext): Promise<void> {
  await using repository = await store.openRepository();
  const hotSet = await describeHotSet(repository, await resolveSnapshot(repository, parseReference('py')));
  const touches = present(hotSet).touches.filter(({ part }) => part === 'disk' || part === 'memory');
  const qcow2 = await prepareQcow2Replay(store, 'py', touches);
  const [ours, theirs] = await inTurns(RUNS, [() => replayMounted(store, ['py'], touches), qcow2]);
  const peer = { name: 'qcow2 through nbdkit', value: medianSeconds(theirs) };
  context.report({ measure: "`mount`, and cold reads of a start's pages", unit: 's', ours: medianSeconds(ours), peer });
}

/** Pages of numpy that hold data, the same ones each time. */
function scatteredPages({ corpusDir }: BenchContext, count: number): Touch[] {
  const fd = openSync(join(corpusDir, 'numpy.ext4'), 'r');
  const [pages, bytes] = [[] as number[], Buffer.alloc(PAGE_BYTES)];
  for (let page = 0; readSync(fd, bytes) > 0; page++) if (!isAllZero(bytes)) pages.push(page);
  closeSync(fd);
  let state = 1;
  return Array.from({ length: count }, () => {
    state = (state * 48271) % 0x7fffffff;
    return { part: 'disk', page: present(pages.splice(state % pages.length, 1)[0]), count: 1 };
  });
}
