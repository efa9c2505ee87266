// Task images that were never booted: what a start, a stored image and a running one cost beside a booted template.
import { mkdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { loadSettings, present } from '../../core/index.js';
import { openNode } from '../../node/index.js';
import { Host } from '../../runtime/index.js';
import { startDockerRegistry } from '../../test/support/docker-registry.js';
import { wholeKernel } from '../../test/support/kernel.js';
import { storedBytes } from '../disks.js';
import { obtainFirstRelease } from '../earlier-builds.js';
import type { Template } from '../guests.js';
import {
  type BenchContext,
  clearAway,
  type Finished,
  inTurns,
  median,
  medianSeconds,
  millisecondsOf,
  type Row,
  runSnapyard,
} from '../measure.js';
import { pullAndFormat } from '../peers.js';
import { proportionalTreeMiB } from '../processes.js';
import { ServedNode } from '../served-node.js';
import { familiesOf, readTasks, type Task } from '../task-set.js';

const RUNS = 3;
const IDLE_SANDBOXES = 16;

interface Bench extends BenchContext {
  tasks: Task[];
  /** The first task, booted. */
  booted: Pick<Template, 'name' | 'home' | 'environment'>;
}

/** Each disk is started once, after one that warms the blank. */
async function measureFirstStarts({ tasks, booted, report }: Bench): Promise<void> {
  await using node = await ServedNode.start(booted);
  const start = async (name: string): Promise<number> => {
    const tookMs = await millisecondsOf(async () => node.exec(await node.create(name), 'echo', 'hello'));
    await node.removeAll();
    return tookMs;
  };
  const disks = tasks.map(({ tag }) => tag);
  const contenders = [() => start(present(disks.shift())), () => start(booted.name)] as const;
  await inTurns(1, contenders);
  const [firsts, restores] = await inTurns(disks.length, contenders);
  const peer = { name: 'a warm restore of a booted template', value: median(restores) };
  const measure = "First start of a disk, to a command's output";
  report({ measure, unit: 'ms', ours: median(firsts), peer, target: { atMost: 1.3 } });
}

async function measureMemory({ tasks, booted, report }: Bench): Promise<void> {
  const memoryOf = async (names: string[]): Promise<number> => {
    await using node = await ServedNode.start(booted);
    for (const name of names) await node.exec(await node.create(name), 'true');
    await node.settle();
    return proportionalTreeMiB(node.daemon.pid);
  };
  const names = tasks.slice(0, IDLE_SANDBOXES).map(({ tag }) => tag);
  const peer = { name: 'as many of one booted template', value: await memoryOf(names.map(() => booted.name)) };
  const measure = `Host memory (PSS) of a node with ${names.length} idle sandboxes, each of another image`;
  report({ measure, unit: 'MiB', ours: await memoryOf(names), peer, target: { atMost: 1.3 } });
}

/** What a first start adds is all that a disk lacked. With learning, it also leaves a working set. */
async function measureStored({ tasks, booted: { home, environment }, report }: Bench): Promise<void> {
  const addedBy = async (task: Task | undefined, learning: 'on' | 'off'): Promise<Pick<Row, 'unit' | 'ours'>> => {
    const before = await storedBytes(present(environment.SNAPYARD_REPO));
    await runSnapyard(home, ['run', '--learn', learning, present(task).tag, '--', 'true'], environment);
    return { unit: 'MB', ours: ((await storedBytes(present(environment.SNAPYARD_REPO))) - before) / 1e6 };
  };
  await addedBy(tasks[0], 'on');
  const measure = 'Stored to start a further image, beyond its disk';
  report({ measure, ...(await addedBy(tasks[1], 'off')), target: { atMost: 0.1 } });
  report({ measure: 'Its working set, once `true` has run in it', ...(await addedBy(tasks[1], 'on')) });
}

async function measureRunStep({ scratchDir, booted, report }: Bench, base: string): Promise<void> {
  const context = join(scratchDir, 'context');
  mkdirSync(context);
  let builds = 0;
  const firstRelease = await obtainFirstRelease(scratchDir);
  const build = (name: string, program: typeof firstRelease) => (): Promise<Finished> => {
    // No build finds the step in its cache.
    writeFileSync(join(context, 'Dockerfile'), `FROM ${base}\nRUN true ${builds++}\n`);
    const home = join(scratchDir, name);
    const args = ['build', context, '-f', join(context, 'Dockerfile'), '--name', 'built', '--no-boot'];
    return program(args, { ...booted.environment, SNAPYARD_HOME: home, SNAPYARD_REPO: join(home, 'repository') });
  };
  const contenders = [
    build('ours', (args, variables) => runSnapyard(scratchDir, args, variables)),
    build('first-release', firstRelease),
  ] as const;
  await inTurns(1, contenders);
  const [ours, theirs] = await inTurns(RUNS, contenders);
  const peer = { name: '0.1.0', value: medianSeconds(theirs) };
  const measure = '`build --no-boot` of a Dockerfile with one `RUN true`, on a known base';
  report({ measure, unit: 's', ours: medianSeconds(ours), peer, target: { atMost: 0.4 } });
}

/** With no blank to be had, and none made, it boots a kernel. */
async function bootAndRun({ scratchDir, booted }: Bench, file: string): Promise<void> {
  const home = join(scratchDir, 'booter');
  const variables = {
    ...process.env,
    ...booted.environment,
    SNAPYARD_HOME: home,
    SNAPYARD_REPO: join(home, 'repository'),
  };
  await using node = await openNode(loadSettings({}, variables));
  await using host = await Host.open(node);
  await using machine = await host.boot({ disk: { file }, makesBlank: false });
  if ((await machine.run({ argv: ['echo', 'hello'] })).status !== 0) throw new Error('The booted disk ran no command.');
}

async function measureFromRegistry(bench: Bench, images: string[]): Promise<void> {
  const { scratchDir, booted, report } = bench;
  const [home, folder] = [join(scratchDir, 'puller'), join(scratchDir, 'peer')];
  const variables = { ...booted.environment, SNAPYARD_HOME: home, SNAPYARD_REPO: join(home, 'repository') };
  const unstarted = [...images];
  const contenders = [
    async (): Promise<number> =>
      (await runSnapyard(home, ['run', '--image', present(unstarted.shift()), '--', 'echo', 'hello'], variables))
        .seconds,
    async (): Promise<number> => {
      await clearAway(folder);
      const { seconds } = await pullAndFormat(present(images.at(-1)), folder);
      return seconds + (await millisecondsOf(() => bootAndRun(bench, join(folder, 'disk')))) / 1000;
    },
  ] as const;
  await inTurns(1, contenders);
  const [ours, theirs] = await inTurns(unstarted.length, contenders);
  const peer = { name: 'skopeo, umoci, mke2fs and a boot', value: median(theirs) };
  const measure = "`run --image` of a sibling in a registry, to a command's output";
  report({ measure, unit: 's', ours: median(ours), peer, target: { atMost: 0.2 } });
}

export async function run(context: BenchContext): Promise<void> {
  const tasks = await readTasks(context);
  const [first] = tasks;
  if (!first) return;
  const [home, list] = [join(context.scratchDir, 'home'), join(context.scratchDir, 'list')];
  const environment = {
    SNAPYARD_HOME: home,
    SNAPYARD_REPO: join(home, 'repository'),
    SNAPYARD_KERNEL: await wholeKernel(),
  };
  writeFileSync(list, tasks.map(({ source, tag }) => `${source} ${tag}\n`).join(''));
  await runSnapyard(home, ['build', '--list', list, '--no-boot'], environment);
  await runSnapyard(home, ['build', first.source, '--name', 'booted'], environment);
  await clearAway();
  const bench = { ...context, tasks, booted: { name: 'booted', home, environment } };
  await measureStored(bench);
  await measureFirstStarts({ ...bench, tasks: tasks.slice(1) });
  await measureMemory(bench);

  await using registry = await startDockerRegistry();
  const siblings = present(familiesOf(tasks)[0]).slice(0, RUNS + 1);
  for (const { source, tag } of siblings) await registry.fill(source, `tasks:${tag}`);
  await measureRunStep(bench, `${registry.host}/tasks:${first.tag}`);
  await measureFromRegistry(
    bench,
    siblings.map(({ tag }) => `docker://${registry.host}/tasks:${tag}`),
  );
}
