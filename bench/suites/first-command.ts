// A real command on a task image, on a node that has nothing: before anything is learnt, after a sibling, and after itself.
import { randomBytes } from 'node:crypto';
import { findNeeds } from '../../cache/fetch/needs.js';
import { describeHotSet, type Observation, type Touch } from '../../cache/index.js';
import { collect, loadSettings, MiB, present } from '../../core/index.js';
import { countBits, FRAME_PAGES, workingSetName } from '../../formats/index.js';
import { findSnapshot, type Node, openNode } from '../../node/index.js';
import { PREFIXES } from '../../repository/index.js';
import { Host } from '../../runtime/index.js';
import { wholeKernel } from '../../test/support/kernel.js';
import { obtainFirstRelease, type Release } from '../earlier-builds.js';
import { type BenchContext, type Finished, inTurns, medianSeconds, type Row } from '../measure.js';
import { type Counted, DELAY_MS, GIGABIT_BYTES_PER_SECOND, RemoteStore } from '../remote-store.js';
import { downloadPlainly, prepareQcow2Replay, replayMounted } from '../replays.js';
import { commandOf, familiesOf, readTasks, runOf, type Task } from '../task-set.js';

const REPLAYS = 3;

interface Bench extends Pick<BenchContext, 'report'> {
  store: RemoteStore;
  /** Past the proxy. */
  node: Node;
  firstRelease: Release;
}

interface Reads {
  /** Of the disk, in order. */
  touches: Touch[];
  diskBytes: number;
  /** With the blank's memory. Both are as stored. */
  allBytes: number;
}

/** Up to the command's end, after which its leases are deleted. */
const requestsOf = ({ requests }: Counted): number => requests.filter(({ method }) => method !== 'DELETE').length;

/** A page's share of its frame. */
async function storedBytesOf(node: Node, { record, touches }: Omit<Observation, 'waitedMs'>): Promise<number> {
  const { fetcher, counters } = await node.cache();
  const { frames } = await findNeeds(fetcher.mapSource({ counters, signal: fetcher.signal }), record, touches);
  return frames.reduce((sum, { length, mask }) => sum + (length * countBits(mask)) / FRAME_PAGES, 0);
}

async function observe({ node }: Bench, task: Task): Promise<Reads> {
  const observations: Observation[] = [];
  const snapshot = await findSnapshot(node, task.tag);
  {
    await using host = await Host.open(node, { onObserved: (observation) => observations.push(observation) });
    await using machine = await host.boot({ disk: { snapshot } });
    const { status, stderr } = await machine.run({ argv: commandOf(task) });
    if (status !== 0) throw new Error(stderr);
  }
  const disk = present(observations.find(({ record }) => record.id === snapshot.id));
  const blank = present(observations.find((observation) => observation !== disk));
  // The hot set's pages are put into the kernel's cache, and so are not seen as reads.
  const { touches: hot = [] } = (await describeHotSet(node.repository, blank.record)) ?? {};
  const diskBytes = await storedBytesOf(node, disk);
  const memoryBytes = await storedBytesOf(node, { record: blank.record, touches: [...hot, ...blank.touches] });
  return { touches: disk.touches, diskBytes, allBytes: diskBytes + memoryBytes };
}

async function forgetWorkingSets({ node: { repository } }: Bench): Promise<void> {
  const { nonce } = workingSetName('');
  for (const { key } of await collect(repository.backend.list(PREFIXES.snapshots)))
    if (key.includes(nonce)) await repository.backend.delete([key]);
}

/** It builds its own booted template, which is what it starts fastest, in a repository of its own. */
async function runFirstRelease({ store, firstRelease }: Bench, task: Task): Promise<Counted> {
  const repo = store.server.newLocation();
  const settings = { SNAPYARD_REPO: repo, SNAPYARD_LEARN: undefined };
  await firstRelease(['build', task.source, '--name', task.tag], {
    ...store.environment(store.newCacheDir(), store.server.endpoint),
    ...settings,
  });
  return store.count(() => firstRelease(runOf(task), { ...store.environment(store.newCacheDir()), ...settings }));
}

async function measureFamily(bench: Bench, sibling: Task, task: Task): Promise<void> {
  const { store, report } = bench;
  for (const { source, tag } of [sibling, task]) await store.prepare(['build', source, '--name', tag, '--no-boot']);
  // The first start makes the blank.
  await store.prepare(['run', sibling.tag, '--', 'true']);
  const reads = await observe(bench, task);
  const readPages = { name: 'the pages that were read', value: reads.allBytes / MiB };
  const before = await runFirstRelease(bench, task);
  const warmCache = store.newCacheDir();
  await store.measure(runOf(task), warmCache);
  const warm = await store.measure(runOf(task), warmCache);

  const measureRun = async (
    title: string,
    targets: { requests: number; bytes: Pick<Row, 'peer' | 'target'> },
  ): Promise<number> => {
    const cold = await store.measure(runOf(task));
    const requests = requestsOf(cold);
    report({
      measure: `${task.tag}, ${title}`,
      unit: 's',
      ours: cold.seconds,
      peer: { name: 'warm cache', value: warm.seconds },
    });
    report({ measure: 'Requests for that', unit: '', ours: requests, target: { atMost: targets.requests } });
    report({ measure: 'Fetched for that', unit: 'MiB', ours: cold.fetchedMiB, ...targets.bytes });
    return requests;
  };
  const compareReplay = async (
    title: string,
    name: string,
    peer: () => Promise<Finished>,
    atMost: number,
  ): Promise<void> => {
    const [ours, theirs] = await inTurns(REPLAYS, [() => replayMounted(store, [task.tag], reads.touches), peer]);
    const measure = `Its reads with no guest, ${title}`;
    report({
      measure,
      unit: 's',
      ours: medianSeconds(ours),
      peer: { name, value: medianSeconds(theirs) },
      target: { atMost },
    });
  };

  await forgetWorkingSets(bench);
  const whole = { peer: await store.storedSize(task.tag), target: { atMost: 0.6 } };
  const requests = await measureRun('never run anywhere', { requests: 100, bytes: whole });
  const peer = { name: '0.1.0', value: requestsOf(before) };
  report({ measure: 'Those requests', unit: '', ours: requests, peer, target: { atMost: 0.25 } });
  const qcow2 = await prepareQcow2Replay(store, task.tag, reads.touches);
  await compareReplay('nothing learnt', 'qcow2 through nbdkit', qcow2, 0.25);

  const bytes = { peer: readPages, target: { atMost: 2 } };
  await store.learnFrom(runOf(sibling));
  await measureRun(`after ${sibling.tag} has run`, { requests: 40, bytes });

  await forgetWorkingSets(bench);
  await store.learnFrom(runOf(task));
  await measureRun('run once on another node', { requests: 20, bytes });
  await store.server.client.putObject(store.server.bucket, 'plain', randomBytes(Math.round(reads.diskBytes)));
  const url = `${await store.publish()}/plain`;
  await compareReplay('learnt', 'one plain download of those bytes', () => downloadPlainly(store, [url]), 1.5);
}

export async function run(context: BenchContext): Promise<void> {
  const families = familiesOf(await readTasks(context));
  if (families.length === 0) return;
  await using store = await RemoteStore.start(context.scratchDir, { SNAPYARD_KERNEL: await wholeKernel() });
  store.proxy.delayMs = DELAY_MS;
  store.proxy.bytesPerSecond = GIGABIT_BYTES_PER_SECOND;
  const firstRelease = await obtainFirstRelease(context.scratchDir);
  const environment = { ...store.environment(store.newCacheDir(), store.server.endpoint), SNAPYARD_LEARN: 'on' };
  await using node = await openNode(loadSettings({}, { ...process.env, ...environment }));
  for (const family of families) {
    const [sibling, task] = family.slice(-2);
    if (sibling && task) await measureFamily({ store, node, firstRelease, report: context.report }, sibling, task);
  }
}
