// What near-duplicates cost as deltas, against a repository of format 1, where none is written.
import { mkdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { loadSettings, present } from '../../core/index.js';
import { openRepository, type Repository } from '../../repository/index.js';
import { wholeKernel } from '../../test/support/kernel.js';
import { CORPUS, storedBytes } from '../disks.js';
import {
  type BenchContext,
  clearAway,
  type Finished,
  inSequence,
  inTurns,
  median,
  medianSeconds,
  runSnapyard,
  runTimed,
} from '../measure.js';
import { obtainRestic } from '../peers.js';
import { type Counted, DELAY_MS, GIGABIT_BYTES_PER_SECOND, RemoteStore } from '../remote-store.js';
import { familiesOf, readTasks, runOf, type Task } from '../task-set.js';

const MB = 1e6;
const RUNS = 3;
const WITHOUT = 'without deltas';

type Format = 1 | 2;

async function create(opening: Promise<Repository>, format: Format): Promise<void> {
  await using repository = await opening;
  if (format === 1) await repository.backend.put('config', repository.newConfig(format));
}

async function newFolder({ scratchDir }: BenchContext, name: string, format: Format): Promise<string> {
  const repo = join(scratchDir, `${name}-${format}`);
  await clearAway(repo);
  await create(openRepository(loadSettings({ repo }, {})), format);
  // Both then have the reserve.
  await runSnapyard(scratchDir, ['prune', '--repo', repo]);
  return repo;
}

/** On a builder that has never run. */
async function build({ scratchDir }: BenchContext, repo: string, source: string, name: string): Promise<Finished> {
  const home = join(scratchDir, 'builder');
  await clearAway(home);
  return runSnapyard(home, ['build', source, '--name', name, '--no-boot', '--repo', repo]);
}

const gzipBytes = (tasks: readonly Task[]): number =>
  [...new Map(tasks.flatMap(({ layers }) => layers).map(({ digest, size }) => [digest, size])).values()].reduce(
    (a, b) => a + b,
  );

/** Gives the repository with deltas. */
async function measureLaterTasks(context: BenchContext, families: Task[][]): Promise<string> {
  const repos = [await newFolder(context, 'tasks', 2), await newFolder(context, 'tasks', 1)] as const;
  const firsts = families.map((family) => present(family[0]));
  const laters = families.flatMap((family) => family.slice(1));
  for (const repo of repos) for (const { source, tag } of firsts) await build(context, repo, source, tag);
  const before = await Promise.all(repos.map(storedBytes));
  const queues = repos.map(() => [...laters]);
  const buildNext = (at: 0 | 1) => (): Promise<Finished> => {
    const { source, tag } = present(queues[at]?.shift());
    return build(context, repos[at], source, tag);
  };
  const [ours, theirs] = await inTurns(laters.length, [buildNext(0), buildNext(1)]);
  const [added, addedWithout] = await Promise.all(
    repos.map(async (repo, at) => ((await storedBytes(repo)) - present(before[at])) / MB),
  );

  const row = { measure: `Stored for the ${laters.length} later tasks`, unit: 'MB', ours: present(added) };
  const layers = { name: 'their gzip layers', value: (gzipBytes(families.flat()) - gzipBytes(firsts)) / MB };
  context.report({ ...row, peer: layers, target: { atMost: 0.2 } });
  context.report({ ...row, peer: { name: WITHOUT, value: present(addedWithout) } });
  const mean = (runs: Finished[]): number => runs.reduce((sum, { seconds }) => sum + seconds, 0) / runs.length;
  context.report({
    measure: 'Building a later task, on average',
    unit: 's',
    ours: mean(ours),
    peer: { name: WITHOUT, value: mean(theirs) },
    target: { atMost: 1.5 },
  });
  return repos[0];
}

async function measureWholeSet(context: BenchContext, tasks: Task[], repo: string): Promise<void> {
  const { scratchDir, report } = context;
  const registry = { name: "the registry's blobs", value: gzipBytes(tasks) / MB };
  const row = { measure: `Stored for all ${tasks.length}`, unit: 'MB', ours: (await storedBytes(repo)) / MB };
  report({ ...row, peer: registry, target: { atMost: 0.55 } });

  const [listed, list] = [await newFolder(context, 'listed', 2), join(scratchDir, 'list')];
  writeFileSync(list, tasks.map(({ source, tag }) => `${source} ${tag}\n`).join(''));
  await runSnapyard(scratchDir, ['build', '--list', list, '--no-boot', '--repo', listed]);
  report({
    measure: 'The same by `build --list`, four at a time',
    unit: 'MB',
    ours: (await storedBytes(listed)) / MB,
    peer: registry,
    target: { atMost: 0.55 },
  });

  // Each distinct layer once, as files, which suits both better than a disk or a tar does.
  const [restic, casync, trees] = [
    await obtainRestic(join(scratchDir, 'restic')),
    join(scratchDir, 'casync'),
    join(scratchDir, 'trees'),
  ];
  for (const digest of new Set(tasks.flatMap(({ layers }) => layers.map((layer) => layer.digest)))) {
    const tree = join(trees, digest.slice(-12));
    mkdirSync(tree, { recursive: true });
    await runTimed('tar', [
      '-xf',
      join(present(context.tasksDir), 'tasks.oci/blobs', ...digest.split(':')),
      '-C',
      tree,
    ]);
  }
  mkdirSync(casync);
  await runTimed('casync', ['make', join(casync, 'all.caidx'), trees]);
  report({ ...row, peer: { name: 'casync', value: (await storedBytes(casync)) / MB } });
  await restic.startAfresh();
  await restic.run('backup', trees);
  report({ ...row, peer: { name: restic.name, value: (await storedBytes(join(restic.folder, 'repository'))) / MB } });
  await clearAway(trees, casync, restic.folder, listed);
}

async function measurePruned(context: BenchContext, families: Task[][], repo: string): Promise<void> {
  const { scratchDir, report } = context;
  const alone = await newFolder(context, 'alone', 2);
  for (const { source, tag } of families.map((family) => present(family.at(-1))))
    await build(context, alone, source, tag);
  await runSnapyard(scratchDir, [
    'rm',
    ...families.flatMap((family) => family.slice(0, -1).map(({ tag }) => tag)),
    '--repo',
    repo,
  ]);
  await runSnapyard(scratchDir, ['prune', '--grace', '0s', '--repo', repo]);
  await runSnapyard(scratchDir, ['check', '--read-data', '--repo', repo]);
  const peer = { name: 'those built alone', value: (await storedBytes(alone)) / MB };
  const measure = 'Stored once all but the last of each family are removed and pruned';
  report({ measure, unit: 'MB', ours: (await storedBytes(repo)) / MB, peer, target: { atMost: 1.25 } });
}

async function measureCorpus(context: BenchContext): Promise<void> {
  const { corpusDir, scratchDir, report } = context;
  const ways = {
    imported: (repo: string, name: string): Promise<Finished> =>
      runSnapyard(scratchDir, [
        'import',
        '--name',
        name,
        '--disk-file',
        join(corpusDir, `${name}.ext4`),
        '--repo',
        repo,
      ]),
    built: (repo: string, name: string): Promise<Finished> =>
      build(context, repo, join(corpusDir, `${name}.oci`), name),
  };
  for (const [way, store] of Object.entries(ways)) {
    const storeAll = (format: Format) => async (): Promise<Finished & { megabytes: number }> => {
      const repo = await newFolder(context, 'corpus', format);
      const finished = await inSequence(CORPUS.map((name) => () => store(repo, name)));
      // To 10 kB, since the round's cell and random ids differ by some bytes.
      return { ...finished, megabytes: Math.round((await storedBytes(repo)) / 1e4) / 100 };
    };
    const [ours, theirs] = await inTurns(RUNS, [storeAll(2), storeAll(1)]);
    const [size, sizeWithout] = [ours, theirs].map((runs) => median(runs.map(({ megabytes }) => megabytes)));
    report({
      measure: `The reference corpus, ${way}`,
      unit: 'MB',
      ours: present(size),
      peer: { name: WITHOUT, value: present(sizeWithout) },
      target: { atMost: 1 },
    });
    report({
      measure: 'Time for that',
      unit: 's',
      ours: medianSeconds(ours),
      peer: { name: WITHOUT, value: medianSeconds(theirs) },
      target: { atMost: 1.1 },
    });
  }
}

/** For each family, its last task on a cold node, and then the one before on that node. Nothing is learnt. */
async function startCold(
  context: BenchContext,
  families: Task[][],
  format: Format,
): Promise<Array<[Counted, Counted]>> {
  const home = join(context.scratchDir, `node-${format}`);
  mkdirSync(home);
  await using store = await RemoteStore.start(home, { SNAPYARD_KERNEL: await wholeKernel() });
  await create(store.openRepository(), format);
  const list = join(home, 'list');
  for (const part of [families.map((family) => family.slice(0, 1)), families.map((family) => family.slice(1))]) {
    writeFileSync(
      list,
      part
        .flat()
        .map(({ source, tag }) => `${source} ${tag}\n`)
        .join(''),
    );
    await store.prepare(['build', '--list', list, '--no-boot', '--jobs', '1']);
  }
  // The first start makes the blank.
  await store.prepare(['run', present(families[0]?.[0]).tag, '--', 'true']);
  store.proxy.delayMs = DELAY_MS;
  store.proxy.bytesPerSecond = GIGABIT_BYTES_PER_SECOND;
  const counts: Array<[Counted, Counted]> = [];
  for (const family of families) {
    const cacheDir = store.newCacheDir();
    const first = await store.measure(runOf(present(family.at(-1))), cacheDir);
    counts.push([first, await store.measure(runOf(present(family.at(-2))), cacheDir)]);
  }
  return counts;
}

async function measureStarts(context: BenchContext, families: Task[][]): Promise<void> {
  const [ours, theirs] = [await startCold(context, families, 2), await startCold(context, families, 1)];
  for (const [at, family] of families.entries()) {
    const compare = (
      measure: string,
      unit: string,
      start: 0 | 1,
      field: 'inARow' | 'fetchedMiB',
      atMost: number,
    ): void => {
      const peer = { name: WITHOUT, value: present(theirs[at])[start][field] };
      context.report({ measure, unit, ours: present(ours[at])[start][field], peer, target: { atMost } });
    };
    compare(`${family.at(-1)?.tag} on a cold node: requests in a row`, '', 0, 'inARow', 1.3);
    compare('Fetched for that', 'MiB', 0, 'fetchedMiB', 1.3);
    compare(`Fetched when that node then starts ${family.at(-2)?.tag}`, 'MiB', 1, 'fetchedMiB', 0.6);
  }
  const total = (counts: typeof ours): number => counts.reduce((sum, [, second]) => sum + second.fetchedMiB, 0);
  const peer = { name: WITHOUT, value: total(theirs) };
  context.report({ measure: 'Those siblings together', unit: 'MiB', ours: total(ours), peer, target: { atMost: 0.6 } });
}

export async function run(context: BenchContext): Promise<void> {
  const tasks = await readTasks(context);
  const families = familiesOf(tasks).filter((family) => family.length > 1);
  if (families.length > 0) {
    const repo = await measureLaterTasks(context, families);
    await measureWholeSet(context, families.flat(), repo);
    await measurePruned(context, families, repo);
    await measureStarts(context, families);
  }
  await measureCorpus(context);
}
