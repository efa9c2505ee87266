// The sandbox lifecycle through one daemon's API, each path beside a bare VMM or a simpler way to the same end.
import { present } from '../../core/index.js';
import { buildPythonTemplate, exportLocally, prespawnBare, runInGuest, type Template } from '../guests.js';
import { type BenchContext, inTurns, median, millisecondsOf, type Row } from '../measure.js';
import { proportionalMiB, proportionalTreeMiB, vmmsOf } from '../processes.js';
import { ServedNode } from '../served-node.js';

const [START_RUNS, SNAPSHOT_RUNS, FORK_RUNS] = [11, 5, 3];
const CHILDREN = 16;

interface Bench extends Pick<BenchContext, 'report'> {
  node: ServedNode;
  template: Template;
}

/** What the caller waited, and what the daemon's own figures say of one operation within that. */
interface Timed {
  wholeMs: number;
  phaseMs(operation: string, phase: string): number;
}

async function timed({ node }: Bench, work: () => Promise<unknown>): Promise<Timed> {
  const before = await node.metrics();
  const wholeMs = await millisecondsOf(work);
  const after = await node.metrics();
  return {
    wholeMs,
    phaseMs(operation, phase): number {
      const series = `snapyard_operation_phase_duration_seconds_sum{operation="${operation}",phase="${phase}"}`;
      return 1000 * (present(after.get(series)) - (before.get(series) ?? 0));
    },
  };
}

async function measureStarts(bench: Bench): Promise<void> {
  const { node, template, report } = bench;
  const files = await exportLocally(template);
  const { cli } = node.daemon;
  const echo = (id: string): Promise<string> => node.exec(id, 'echo', 'hello');
  const alone = (start: () => Promise<Timed>) => (): Promise<Timed> => start().finally(() => node.removeAll());
  const pauses: number[] = [];
  const contenders = [
    alone(async () => {
      await using bare = await prespawnBare(template);
      return await timed(bench, async () => runInGuest(await bare.restore(files), 'echo', 'hello'));
    }),
    alone(() => timed(bench, async () => echo(await node.create()))),
    alone(async () => {
      const id = await node.create();
      await echo(id);
      await node.settle();
      pauses.push(await millisecondsOf(() => node.client.pause(id, {})));
      return timed(bench, () => node.client.resume(id, {}).then(() => echo(id)));
    }),
    alone(() =>
      timed(bench, async () => {
        const { stdout } = await cli.ok('sandbox', 'create', template.name);
        await cli.ok('sandbox', 'exec', stdout.trim(), '--', 'echo', 'hello');
      }),
    ),
  ] as const;
  // This fills the caches.
  await inTurns(1, contenders);
  pauses.length = 0;
  const [bare, creates, resumes, commands] = await inTurns(START_RUNS, contenders);

  const wholeOf = (runs: Timed[]): number[] => runs.map(({ wholeMs }) => wholeMs);
  const row = { unit: 'ms', peer: { name: 'a bare VMM on local files', value: median(wholeOf(bare)) } };
  for (const [operation, title, runs] of [
    ['create', 'Warm create', creates],
    ['resume', 'First resume of a fresh capture', resumes],
  ] as const) {
    const whole = wholeOf(runs);
    report({ ...row, measure: `${title}, to a command's output`, ours: median(whole), target: { atMost: 1.1 } });
    const peer = { ...row.peer, value: Math.max(...wholeOf(bare)) };
    report({ measure: `The slowest of those ${START_RUNS}`, unit: 'ms', ours: Math.max(...whole), peer });
    const ours = median(runs.map(({ phaseMs }) => phaseMs(operation, 'vmm') + phaseMs(operation, 'agent')));
    report({ measure: "Of the median, from the VMM's load to the agent's answer", unit: 'ms', ours });
  }
  report({ ...row, measure: '`snapyard sandbox create`, then `sandbox exec`', ours: median(wholeOf(commands)) });
  report({ measure: 'Pause, to its reply', unit: 'ms', ours: median(pauses) });
}

async function measureSnapshots(bench: Bench): Promise<void> {
  const { node, report } = bench;
  const request = { name: 'snapshot' };
  const storedMB = async (): Promise<number> => (await node.daemon.cli.json('du')).storedBytes / 1e6;
  const peer = { name: 'the template', value: await storedMB() };
  const changed = await node.create();
  await node.exec(changed, 'dd', 'if=/dev/urandom', 'of=/data', 'bs=1M', 'count=1');
  await node.client.snapshot(changed, request);
  const ours = (await storedMB()) - peer.value;
  report({ measure: 'Added by a snapshot after 1 MiB changed', unit: 'MB', ours, peer, target: { atMost: 0.05 } });

  // Direct writes pass the guest's cache by, so both dirty the same memory.
  const snapshotAfter = async (...output: string[]): Promise<Timed> => {
    await node.removeAll();
    const id = await node.create();
    await node.exec(id, 'dd', 'if=/dev/zero', 'bs=1M', 'count=1024', ...output);
    return timed(bench, () => node.client.snapshot(id, request));
  };
  const [written, unwritten] = await inTurns(SNAPSHOT_RUNS, [
    () => snapshotAfter('of=/data', 'oflag=direct'),
    () => snapshotAfter('of=/dev/null'),
  ]);
  const compare = (figure: (run: Timed) => number): Pick<Row, 'unit' | 'ours' | 'peer'> => ({
    unit: 'ms',
    ours: median(written.map(figure)),
    peer: { name: 'with no writes', value: median(unwritten.map(figure)) },
  });
  report({ measure: 'A snapshot after writing 1 GiB to disk, to its reply', ...compare(({ wholeMs }) => wholeMs) });
  const stopped = compare(({ phaseMs }) => phaseMs('capture', 'stopped'));
  report({ measure: 'Of that, the guest is stopped', ...stopped, target: { atMost: 1.2 } });
}

async function fork({ node }: Bench, parent: string, count: number): Promise<string[]> {
  const { children, failures } = await node.client.fork(parent, { count, timeout: 3600 });
  if (failures[0]) throw failures[0];
  return children.map(({ sandboxID }) => sandboxID);
}

async function startParent({ node }: Bench): Promise<string> {
  await node.removeAll();
  const parent = await node.create();
  await node.exec(parent, 'python3', '-c', 'pass');
  await node.settle();
  return parent;
}

async function measureFork(bench: Bench): Promise<void> {
  const { node, report } = bench;
  const [forks, separately] = await inTurns(FORK_RUNS, [
    async () => {
      const parent = await startParent(bench);
      return millisecondsOf(() => fork(bench, parent, CHILDREN));
    },
    async () => {
      const parent = await startParent(bench);
      const pauseMs = await millisecondsOf(() => node.client.pause(parent, {}));
      await node.settle();
      return pauseMs + (await millisecondsOf(() => Promise.all(Array.from({ length: CHILDREN }, () => node.create()))));
    },
  ]);
  const peer = { name: `one pause and ${CHILDREN} creates`, value: median(separately) };
  report({ measure: `Fork into ${CHILDREN}`, unit: 'ms', ours: median(forks), peer, target: { atMost: 1.1 } });
}

async function measureMemory(bench: Bench): Promise<void> {
  const { node, report } = bench;
  const { pid: daemon } = node.daemon;
  const totalMiB = (processes: Array<{ pid: number }>): number =>
    processes.reduce((sum, { pid }) => sum + proportionalMiB(pid), 0);
  const wholeNodeMiB = (): number => proportionalTreeMiB(daemon);

  const parent = await startParent(bench);
  // The others wait in the warm pool.
  const aloneMiB = Math.max(...vmmsOf(daemon).map(({ pid }) => proportionalMiB(pid)));
  const peer = { name: `${CHILDREN} times one VMM alone`, value: CHILDREN * aloneMiB };
  const children = await fork(bench, parent, CHILDREN);
  await node.client.remove(parent);
  await node.settle();
  const measure = `Host memory (PSS) of ${CHILDREN} idle children, the daemon and the mount's process`;
  report({ measure, unit: 'MiB', ours: wholeNodeMiB(), peer, target: { atMost: 0.5 } });
  report({ measure: 'Of that, the VMMs', unit: 'MiB', ours: totalMiB(vmmsOf(daemon)) });

  for (const id of children) await node.client.pause(id, {}).then(() => node.client.resume(id, {}));
  await node.settle();
  report({ measure: 'That memory once each child was paused and resumed', unit: 'MiB', ours: wholeNodeMiB(), peer });
}

export async function run(context: BenchContext): Promise<void> {
  const template = await buildPythonTemplate(context);
  for (const measure of [measureSnapshots, measureStarts, measureFork, measureMemory]) {
    await using node = await ServedNode.start(template);
    await measure({ node, template, report: context.report });
  }
}
