// A cold restore of a sandbox's 100th snapshot beside one of its first, from MinIO with 30 ms added to each request.
import { buildPythonTemplate } from '../guests.js';
import { type BenchContext, inTurns, median, medianSeconds } from '../measure.js';
import { type Counted, DELAY_MS, RemoteStore } from '../remote-store.js';
import { ServedNode } from '../served-node.js';

const GENERATIONS = 100;
const RUNS = 5;

async function makeGenerations(context: BenchContext, store: RemoteStore): Promise<void> {
  const template = await buildPythonTemplate(context, { ...store.server.environment(), SNAPYARD_REPO: store.location });
  await using node = await ServedNode.start(template);
  const id = await node.create();
  for (let generation = 1; generation <= GENERATIONS; generation++) {
    await node.exec(id, 'dd', 'if=/dev/urandom', `of=/data-${generation}`, 'bs=64k', 'count=1', 'conv=fsync');
    await node.client.snapshot(id, { name: `generation:${generation}` });
  }
}

export async function run(context: BenchContext): Promise<void> {
  await using store = await RemoteStore.start(context.scratchDir);
  await makeGenerations(context, store);

  store.proxy.delayMs = DELAY_MS;
  const restore = (generation: number) => (): Promise<Counted> =>
    store.measure(['run', `generation:${generation}`, '--', 'true']);
  const [first, last] = await inTurns(RUNS, [restore(1), restore(GENERATIONS)]);
  const measure = `Cold restore of generation ${GENERATIONS}`;
  const peer = { name: 'the first', value: medianSeconds(first) };
  context.report({ measure, unit: 's', ours: medianSeconds(last), peer, target: { atMost: 1.2 } });
  const requestsOf = (runs: Counted[]): number => median(runs.map(({ requests }) => requests.length));
  context.report({
    measure: `${measure}: requests`,
    unit: '',
    ours: requestsOf(last),
    peer: { ...peer, value: requestsOf(first) },
    target: { atMost: 2 },
  });
}
