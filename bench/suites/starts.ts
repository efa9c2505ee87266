// What a start waits for at the store, how many a node can make, and that other nodes' sandboxes cost it nothing.
import { mkdirSync, mkdtempSync, readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { forEachConcurrent, present } from '../../core/index.js';
import { CELL, decodeDocument, encodeDocument } from '../../formats/index.js';
import { sandboxKey } from '../../repository/keys.js';
import { newSandboxId } from '../../runtime/sandbox/new-sandbox.js';
import { buildPythonTemplate, exportLocally, prespawnBare, runInGuest, type Template } from '../guests.js';
import { bundleInstantProgram } from '../instant-vm/bundle.js';
import { type BenchContext, clearAway, inTurns, median, medianOf, millisecondsOf, percentile } from '../measure.js';
import { DELAY_MS, RemoteStore } from '../remote-store.js';
import { countRoundTrips, ROUND_TRIP_TARGETS } from '../round-trips.js';
import { ServedNode } from '../served-node.js';

const [START_RUNS, DAEMON_RUNS, PAGE_RUNS] = [11, 5, 21];
const [CREATES, CALLERS] = [1000, 12];
const FOREIGN_SANDBOXES = 100_000;
const HEADLINE_MS = 50;

/** The same template, for a node that has nothing. */
function onNewNode({ scratchDir }: BenchContext, template: Template, variables: Record<string, string> = {}): Template {
  const home = mkdtempSync(join(scratchDir, 'node-'));
  return { ...template, home, environment: { ...template.environment, SNAPYARD_HOME: home, ...variables } };
}

async function measureWarmCreate({ report }: BenchContext, template: Template): Promise<void> {
  await using node = await ServedNode.start(template);
  const files = await exportLocally(template);
  const replies: number[] = [];
  const contenders = [
    async (): Promise<number> => {
      await using bare = await prespawnBare(template);
      await node.settle();
      return await millisecondsOf(async () => runInGuest(await bare.restore(files), 'echo', 'hello'));
    },
    async (): Promise<number> => {
      const startedMs = performance.now();
      const id = await node.create();
      replies.push(performance.now() - startedMs);
      await node.exec(id, 'echo', 'hello');
      const tookMs = performance.now() - startedMs;
      await node.removeAll();
      return tookMs;
    },
  ] as const;
  await inTurns(1, contenders);
  replies.length = 0;
  const [bare, creates] = await inTurns(START_RUNS, contenders);
  const peer = { name: 'a bare VMM on local files', value: median(bare) };
  const measure = `Warm create with ${DELAY_MS} ms at the store, to a command's output`;
  report({ measure, unit: 'ms', ours: median(creates), peer, target: { atMost: 1.1 } });
  const { accelerator } = (await node.daemon.cli.json('inspect', template.name)).machine;
  const target = accelerator === 'kvm' ? { atMost: HEADLINE_MS } : undefined;
  report({ measure: `Of that, to the create's reply (${accelerator})`, unit: 'ms', ours: median(replies), target });
}

async function measureRate(context: BenchContext, template: Template): Promise<void> {
  using program = await bundleInstantProgram();
  const limits = { SNAPYARD_MAX_SANDBOXES: String(4 * CREATES), SNAPYARD_MAX_MEMORY: '16T' };
  await using node = await ServedNode.start(onNewNode(context, template, limits), program.path);
  const createAll = async (count: number): Promise<number[]> => {
    const times: number[] = [];
    await forEachConcurrent(
      new Array(count).fill(0),
      CALLERS,
      async () => void times.push(await millisecondsOf(() => node.create())),
    );
    return times;
  };
  // A node that is this busy has compiled its code.
  await createAll(CREATES / 2);
  await node.removeAll();
  const startedMs = performance.now();
  const times = await createAll(CREATES);
  const ours = CREATES / ((performance.now() - startedMs) / 1000);
  context.report({
    measure: `Creates by ${CALLERS} callers, of a VM that starts in no time`,
    unit: 'a second',
    ours,
    target: { atLeast: 200 },
  });
  const peer = { name: 'one round trip', value: DELAY_MS };
  context.report({
    measure: 'Their 99th percentile',
    unit: 'ms',
    ours: percentile(times, 0.99),
    peer,
    target: { atMost: 3 },
  });
}

/** As a folder's cells, but with no sync. */
function copyRecord(repo: string, id: string, count: number): void {
  const source = join(repo, sandboxKey(id));
  const version = present(readdirSync(source).find((name) => name.startsWith('head.'))).slice('head.'.length);
  const cell = decodeDocument(CELL, readFileSync(join(source, `value.${version}`)));
  for (let copy = 0; copy < count; copy++) {
    const key = sandboxKey(newSandboxId());
    mkdirSync(join(repo, key));
    writeFileSync(join(repo, key, `value.${version}`), encodeDocument(CELL, { ...cell, key }));
    writeFileSync(join(repo, key, `head.${version}`), '');
  }
}

async function measureAmongOthers(context: BenchContext): Promise<void> {
  const repositories = ['alone', 'crowded'].map((name) => join(context.scratchDir, name));
  const nodes: Template[] = [];
  for (const repo of repositories) {
    const template = await buildPythonTemplate(context, { SNAPYARD_REPO: repo });
    for (const isOther of repo.endsWith('crowded') ? [false, true] : [false]) {
      const own = onNewNode(context, template);
      const node = await ServedNode.start(own);
      await using _stopped = node.daemon;
      const id = await node.create();
      await node.client.pause(id, { wait: true });
      await node.daemon.stop();
      if (isOther) copyRecord(repo, id, FOREIGN_SANDBOXES - 1);
      else nodes.push(own);
    }
  }
  await clearAway();
  const contenders = nodes.map((template) => async (): Promise<[number, number]> => {
    const startedMs = performance.now();
    const { daemon } = await ServedNode.start(template);
    const startMs = performance.now() - startedMs;
    await using _stopped = daemon;
    return [startMs, await medianOf(PAGE_RUNS, () => millisecondsOf(() => daemon.call('GET', '/v2/sandboxes')))];
  });
  const [alone = [], crowded = []] = await inTurns(DAEMON_RUNS, contenders);
  for (const [at, subject] of ["The daemon's start", 'A page of its list'].entries()) {
    const figureOf = (runs: number[][]): number => median(runs.map((run) => run[at] ?? Number.NaN));
    const measure = `${subject}, beside ${FOREIGN_SANDBOXES} paused sandboxes of another node`;
    const peer = { name: 'beside none', value: figureOf(alone) };
    context.report({ measure, unit: 'ms', ours: figureOf(crowded), peer, target: { atMost: 1.5 } });
  }
}

async function measureOnS3(context: BenchContext): Promise<void> {
  await using store = await RemoteStore.start(context.scratchDir);
  const template = await buildPythonTemplate(context, {
    ...store.server.environment(store.proxy.endpoint),
    SNAPYARD_REPO: store.location,
  });
  const counts = await countRoundTrips(
    store.proxy,
    () => ServedNode.start(onNewNode(context, template, { SNAPYARD_LEARN: 'off' })),
    5,
  );
  for (const [call, ours] of counts) {
    const atMost = ROUND_TRIP_TARGETS[call];
    context.report({
      measure: `Round trips: ${call}`,
      unit: '',
      ours,
      target: atMost < Infinity ? { atMost } : undefined,
    });
  }
  store.proxy.delayMs = DELAY_MS;
  await measureWarmCreate(context, template);
  await measureRate(context, template);
}

export async function run(context: BenchContext): Promise<void> {
  await measureOnS3(context);
  await measureAmongOthers(context);
}
