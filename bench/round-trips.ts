// How many requests to the store each call of the API waits for, one after the other. A test and a benchmark share it.
import { setTimeout as delay } from 'node:timers/promises';
import { workingSetName } from '../formats/index.js';
import type { FaultProxy, ProxiedRequest } from '../test/support/fault-proxy.js';
import { median } from './measure.js';
import type { ServedNode } from './served-node.js';

/** So long that all which is sent side by side has gone out before the first reply. */
const DELAY_MS = 100;
const MAX_RUNS = 3;

export const ROUND_TRIP_TARGETS = {
  'Create, of a template that the node has started before': 1,
  'Resume, on the node that paused it': 1,
  'Fork, into 4': 1,
  Kill: 1,
  'Pause with `wait`': 12,
  Snapshot: 12,
  // The guest faults in the code that syncs its disk.
  'The first snapshot on a cold node, with nothing learnt': Infinity,
  'Create on a cold node': 4,
  'Resume on another, cold node': 5,
  'That resume, without what its guest reads from packs': 5,
};
type Call = keyof typeof ROUND_TRIP_TARGETS;

/** What a resumed guest reads past its hot set differs from run to run. So this one is a median, which no test can hold. */
export const VARYING_CALL: Call = 'Resume on another, cold node';

const longestChain = (requests: readonly ProxiedRequest[]): number =>
  Math.max(0, ...requests.map(({ placeInRow }) => placeInRow));

/** One that is over is counted again, since the proxy cannot tell a call's requests from those of the node's upkeep beside it. */
export async function countRoundTrips(
  proxy: FaultProxy,
  startColdNode: () => Promise<ServedNode>,
  leastRuns = 1,
): Promise<Map<Call, number>> {
  const counts = new Map<Call, number>();
  const varying: number[] = [];
  let answered: ProxiedRequest[] = [];
  const note = (call: Call, trips: number): void => void counts.set(call, Math.min(trips, counts.get(call) ?? trips));
  async function count<T>(call: Call, node: ServedNode, work: () => Promise<T>): Promise<T> {
    await node.settle();
    for (let seen = -1; seen !== proxy.requests.length; await delay(DELAY_MS)) seen = proxy.requests.length;
    proxy.resetCounts();
    proxy.delayMs = DELAY_MS;
    const result = await work();
    answered = proxy.requests.filter(({ status }) => status !== undefined);
    proxy.delayMs = 0;
    if (call === VARYING_CALL) varying.push(longestChain(answered));
    else note(call, longestChain(answered));
    return result;
  }

  const isOver = (): boolean => [...counts].some(([call, trips]) => trips > ROUND_TRIP_TARGETS[call]);
  for (let run = 0; run < leastRuns || (run < MAX_RUNS && isOver()); run++) {
    await using node = await startColdNode();
    const { client } = node;
    const first = await count('Create on a cold node', node, () => node.create());
    await count('Kill', node, () => client.remove(first));
    const id = await count('Create, of a template that the node has started before', node, () => node.create());
    const change = (): Promise<string> => node.exec(id, 'dd', 'if=/dev/urandom', 'of=/data', 'bs=64k', 'count=4');
    await change();
    const snapshot = (): Promise<unknown> => client.snapshot(id, { name: 'counted' });
    await count('The first snapshot on a cold node, with nothing learnt', node, snapshot);
    await change();
    await count('Snapshot', node, snapshot);
    await change();
    await count('Pause with `wait`', node, () => client.pause(id, { wait: true }));
    await count('Resume, on the node that paused it', node, () => client.resume(id, {}));
    const { children } = await count('Fork, into 4', node, () => client.fork(id, { count: 4 }));
    await Promise.all(children.map(({ sandboxID }) => client.remove(sandboxID)));
    await client.pause(id, { wait: true });
    await using other = await startColdNode();
    await count('Resume on another, cold node', other, () => other.client.resume(id, {}));
    const isOfGuest = ({ path }: ProxiedRequest): boolean =>
      path.includes('/packs/') || path.includes(workingSetName('').nonce);
    note(
      'That resume, without what its guest reads from packs',
      longestChain(answered.filter((request) => !isOfGuest(request))),
    );
  }
  return counts.set(VARYING_CALL, median(varying));
}
