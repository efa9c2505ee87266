// The sandbox lifecycle on one node, each path beside a bare VMM or a simpler way to the same end.

import { readFileSync } from 'node:fs';
import { setTimeout as delay } from 'node:timers/promises';
import { parseRefName, present } from '../../core/index.js';
import { openNode } from '../../node/index.js';
import { type Agent, Orchestrator, type TimingEvent } from '../../runtime/index.js';
import {
  buildPythonTemplate,
  exportLocally,
  type LocalFiles,
  millisecondsOf,
  prespawnBare,
  runInGuest,
  TEMPLATE,
  type Template,
} from '../guests.js';
import { type BenchContext, medianOf, percentile, runSnapyard } from '../measure.js';

const RUNS = 11;
const CHILDREN = 16;
/** Long enough for the warm pool to refill. */
const LULL_MS = 600;

interface Bench extends Pick<BenchContext, 'report'> {
  node: Orchestrator;
  template: Template;
  timings: TimingEvent[];
}

const create = async ({ node }: Bench): Promise<string> => (await node.create({ template: TEMPLATE })).id;
const agentOf = async ({ node }: Bench, id: string): Promise<Agent> => (await node.reach(id)).agent;
const echo = (agent: Agent): Promise<string> => runInGuest(agent, 'echo', 'hello');

async function settle({ node }: Bench): Promise<void> {
  while (node.usage().pendingCommits > 0) await delay(50);
  await delay(LULL_MS);
}

async function removeAll(bench: Bench): Promise<void> {
  await Promise.all(bench.node.list().map(({ id }) => bench.node.remove(id)));
  await settle(bench);
}

async function bareStartMs({ template }: Bench, files: LocalFiles): Promise<number> {
  await using bare = await prespawnBare(template);
  return await millisecondsOf(async () => echo(await bare.restore(files)));
}

async function measureStarts(bench: Bench): Promise<void> {
  const { node, template, report, timings } = bench;
  const files = await exportLocally(template, template.record);
  const samples: Record<'create' | 'resume' | 'bare', number[]> = { create: [], resume: [], bare: [] };
  await Promise.all([echo(await agentOf(bench, await create(bench))), bareStartMs(bench, files)]);
  await removeAll(bench);
  timings.length = 0;
  for (let run = 0; run < RUNS; run++) {
    samples.bare.push(await bareStartMs(bench, files));
    const startedMs = performance.now();
    const id = await create(bench);
    await echo(await agentOf(bench, id));
    samples.create.push(performance.now() - startedMs);
    await delay(LULL_MS);
    await node.pause(id);
    samples.resume.push(await millisecondsOf(() => node.resume(id).then(async () => echo(await agentOf(bench, id)))));
    await removeAll(bench);
  }
  const peer = { name: 'a bare VMM on local files', value: percentile(samples.bare, 0.5) };
  for (const [path, title] of [
    ['create', 'Warm create'],
    ['resume', 'First resume of a fresh capture'],
  ] as const) {
    const ours = percentile(samples[path], 0.5);
    report({ measure: `${title}, to a command's output`, unit: 'ms', ours, peer, target: { atMost: 1.1 } });
  }

  for (const operation of ['create', 'resume', 'capture']) {
    const events = timings.filter((event) => event.operation === operation);
    const vmmMs = ({ phaseMs }: TimingEvent): number => (phaseMs.vmm ?? 0) + (phaseMs.agent ?? 0);
    const shares = {
      "the VMM's and the guest's time": events.map(vmmMs),
      'our time': events.map((event) => event.totalMs - vmmMs(event)),
    };
    for (const [whose, values] of Object.entries(shares)) {
      report({ measure: `${operation}: ${whose}, median`, unit: 'ms', ours: percentile(values, 0.5) });
      report({
        measure: `${operation}: ${whose}, 99th percentile of ${RUNS}`,
        unit: 'ms',
        ours: percentile(values, 0.99),
      });
    }
  }
}

async function measureSnapshots(bench: Bench): Promise<void> {
  const { node, template, report, timings } = bench;
  const name = parseRefName('snapshot');
  const storedBytes = async (): Promise<number> =>
    JSON.parse((await runSnapyard(template.home, ['du', '--json'])).stdout).storedBytes;
  const before = await storedBytes();
  const changed = await create(bench);
  await runInGuest(await agentOf(bench, changed), 'dd', 'if=/dev/urandom', 'of=/data', 'bs=1M', 'count=1');
  await node.snapshot(changed, { name });
  const [ours, value] = [(await storedBytes()) - before, before];
  const peer = { name: 'the template', value: value / 1e6 };
  report({
    measure: 'Added by a snapshot after 1 MiB changed',
    unit: 'MB',
    ours: ours / 1e6,
    peer,
    target: { atMost: 0.05 },
  });

  // Direct writes pass the guest's cache by, so both dirty the same memory.
  const stoppedMs = (...output: string[]): Promise<number> =>
    medianOf(5, async () => {
      await removeAll(bench);
      const id = await create(bench);
      await runInGuest(await agentOf(bench, id), 'dd', 'if=/dev/zero', 'bs=1M', 'count=1024', ...output);
      await node.snapshot(id, { name });
      return present(timings.findLast(({ operation }) => operation === 'capture')?.phaseMs.stopped);
    });
  report({
    measure: 'Stopped for a snapshot after writing 1 GiB to disk',
    unit: 'ms',
    ours: await stoppedMs('of=/data', 'oflag=direct'),
    peer: { name: 'with no writes', value: await stoppedMs('of=/dev/null') },
    target: { atMost: 1.2 },
  });
}

async function memoryMiB(bench: Bench, ids: string[]): Promise<number> {
  await settle(bench);
  let totalKiB = 0;
  for (const id of ids) {
    const { vmmPid } = await bench.node.reach(id);
    totalKiB += Number(/^Pss:\s+(\d+)/m.exec(readFileSync(`/proc/${vmmPid}/smaps_rollup`, 'utf8'))?.[1]);
  }
  return totalKiB / 1024;
}

async function measureForks(bench: Bench): Promise<void> {
  const { node, report, timings } = bench;
  const createMs = await millisecondsOf(() => Promise.all(Array.from({ length: CHILDREN }, () => create(bench))));
  await removeAll(bench);

  const parent = await create(bench);
  await runInGuest(await agentOf(bench, parent), 'python3', '-c', 'pass');
  const aloneMiB = await memoryMiB(bench, [parent]);
  const children: string[] = [];
  const forkMs = await millisecondsOf(async () => {
    for (const result of await node.fork(parent, { count: CHILDREN })) {
      if ('error' in result) throw result.error;
      children.push(result.sandbox.id);
    }
  });
  const captureMs = present(timings.findLast(({ operation }) => operation === 'capture')).totalMs;
  const separately = { name: `one capture and ${CHILDREN} creates`, value: captureMs + createMs };
  report({ measure: `Fork into ${CHILDREN}`, unit: 'ms', ours: forkMs, peer: separately, target: { atMost: 1.1 } });

  await node.remove(parent);
  const peer = { name: `${CHILDREN} times one alone`, value: CHILDREN * aloneMiB };
  const measure = `Host memory (PSS) of ${CHILDREN} idle children`;
  report({ measure, unit: 'MiB', ours: await memoryMiB(bench, children), peer, target: { atMost: 0.5 } });
  for (const id of children) await node.pause(id).then(() => node.resume(id));
  report({ measure: `${measure}, each paused and resumed`, unit: 'MiB', ours: await memoryMiB(bench, children), peer });
}

export async function run(context: BenchContext): Promise<void> {
  const template = await buildPythonTemplate(context);
  const timings: TimingEvent[] = [];
  const settings = { ...template.settings, maxMemory: Number.MAX_SAFE_INTEGER };
  await using storage = await openNode(settings);
  await using node = await Orchestrator.open(storage, { onTiming: (event) => timings.push(event) });
  const bench = { node, template, timings, report: context.report };
  for (const measure of [measureSnapshots, measureStarts, measureForks]) {
    await measure(bench);
    await removeAll(bench);
  }
}
