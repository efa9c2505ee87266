// Many images that share most of their layers, each built from a registry on a builder that has nothing.
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { present } from '../../core/index.js';
import { type DockerRegistry, startDockerRegistry } from '../../test/support/docker-registry.js';
import { type RegistryFront, startFront } from '../../test/support/registry-front.js';
import { bytesBesidesFileData, storedBytes } from '../disks.js';
import { type BenchContext, clearAway, type Finished, inTurns, medianSeconds, runSnapyard } from '../measure.js';
import { pullAndFormat, pullWithPodman } from '../peers.js';
import { familiesOf, readTasks, type Task } from '../task-set.js';

const RUNS = 3;
const MB = 1e6;

interface Bench extends BenchContext {
  registry: DockerRegistry;
  /** Counts what a build downloads. */
  front: RegistryFront;
  tasks: Task[];
}

const imageOf = ({ host }: { host: string }, { tag }: Task): string => `docker://${host}/tasks:${tag}`;

/** On a builder that has never run. */
async function buildDisk({ scratchDir }: Bench, image: string, { tag }: Task, repo: string): Promise<Finished> {
  const home = join(scratchDir, 'builder');
  await clearAway(home);
  return runSnapyard(home, ['build', image, '--name', tag, '--no-boot', '--repo', repo]);
}

async function measureFirstBuild(bench: Bench): Promise<void> {
  const { scratchDir, registry, tasks, report } = bench;
  const [task, repo, folder] = [present(tasks[0]), join(scratchDir, 'first'), join(scratchDir, 'peer')];
  const image = imageOf(registry, task);
  const [ours, theirs] = await inTurns(RUNS, [
    () => clearAway(repo).then(() => buildDisk(bench, image, task, repo)),
    () => clearAway(folder).then(() => pullAndFormat(image, folder)),
  ]);
  const peer = { name: 'skopeo copy, umoci unpack and mke2fs -d', value: medianSeconds(theirs) };
  const measure = `\`build --no-boot\` of ${task.tag} into an empty repository`;
  report({ measure, unit: 's', ours: medianSeconds(ours), peer, target: { atMost: 0.4 } });
}

async function measureLaterBuild(bench: Bench, first: Task, later: Task): Promise<void> {
  const { scratchDir, front, report } = bench;
  const repo = join(scratchDir, 'family');
  const [firsts, laters]: [Finished[], Finished[]] = [[], []];
  let bytesBefore = 0;
  for (let run = 0; run < RUNS; run++) {
    await clearAway(repo);
    firsts.push(await buildDisk(bench, imageOf(front, first), first, repo));
    if (run === RUNS - 1) bytesBefore = await bytesBesidesFileData(repo);
    front.forwardedBytes = 0;
    laters.push(await buildDisk(bench, imageOf(front, later), later, repo));
  }
  const peer = { name: `${first.tag}, the first`, value: medianSeconds(firsts) };
  const measure = `\`build --no-boot\` of ${later.tag} on a new builder`;
  report({ measure, unit: 's', ours: medianSeconds(laters), peer, target: { atMost: 0.2 } });
  const own = { name: 'its own layer, manifest and config', value: later.ownBytes / MB };
  report({
    measure: 'Downloaded for that',
    unit: 'MB',
    ours: front.forwardedBytes / MB,
    peer: own,
    target: { atMost: 1 },
  });
  const ours = ((await bytesBesidesFileData(repo)) - bytesBefore) / MB;
  report({ measure: 'Metadata and maps that it adds', unit: 'MB', ours, target: { atMost: 0.5 } });
}

async function measureAll(bench: Bench): Promise<void> {
  const { scratchDir, registry, tasks, report } = bench;
  const [home, folder, list] = [join(scratchDir, 'all'), join(scratchDir, 'podman'), join(scratchDir, 'list')];
  const repo = join(home, 'repo');
  writeFileSync(list, tasks.map((task) => `${imageOf(registry, task)} ${task.tag}\n`).join(''));
  const images = tasks.map((task) => imageOf(registry, task));
  const [ours, theirs] = await inTurns(RUNS, [
    () => clearAway(home).then(() => runSnapyard(home, ['build', '--list', list, '--no-boot', '--repo', repo])),
    () => clearAway(folder).then(() => pullWithPodman(images, folder)),
  ]);
  await clearAway(folder);
  report({
    measure: `\`build --list --no-boot\` of all ${tasks.length}`,
    unit: 's',
    ours: medianSeconds(ours),
    peer: { name: 'podman pull', value: medianSeconds(theirs) },
    target: { atMost: 1 },
  });
  const layers = new Map(tasks.flatMap((task) => task.layers).map(({ digest, size }) => [digest, size]));
  const peer = { name: 'their layers in a registry', value: [...layers.values()].reduce((a, b) => a + b) / MB };
  report({ measure: `Stored for all ${tasks.length}`, unit: 'MB', ours: (await storedBytes(repo)) / MB, peer });
}

export async function run(context: BenchContext): Promise<void> {
  const tasks = await readTasks(context);
  if (tasks.length === 0) return;
  await using registry = await startDockerRegistry();
  await using front = await startFront(registry.host);
  for (const { source, tag } of tasks) await registry.fill(source, `tasks:${tag}`);
  const bench = { ...context, registry, front, tasks };
  await measureFirstBuild(bench);
  for (const [first, ...others] of familiesOf(bench.tasks)) {
    const later = others.at(-1);
    if (first && later) await measureLaterBuild(bench, first, later);
  }
  await measureAll(bench);
}
