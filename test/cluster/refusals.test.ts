import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { afterAll, beforeAll, expect, it } from 'vitest';
import { CallServer } from '../../cluster/calls.js';
import { runGateway, runScheduler } from '../../cluster/index.js';
import { Link } from '../../cluster/link.js';
import { NODE_CALLS, SCHEDULER_CALLS } from '../../cluster/protocol.js';
import { badInput, Cleanup, GiB, loadSettings, unavailable } from '../../core/index.js';
import { createApi, HttpMetrics, Listener } from '../../server/index.js';
import { idleNode } from './idle-node.js';
import { callApi, KEY, SECRET } from './test-cluster.js';

const home = mkdtempSync(join(tmpdir(), 'snapyard-test-'));
const cleanup = new Cleanup();
let gatewayUrl: string;
/** What every node answers a create with, and how many were asked. */
const failure = { code: '', asked: 0 };
let lastBody: unknown;

async function run(service: typeof runGateway, flags = {}): Promise<{ url: string }> {
  const variables = { SNAPYARD_HOME: home, SNAPYARD_CLUSTER_SECRET: SECRET, SNAPYARD_API_KEY: KEY };
  const settings = loadSettings({ listen: '127.0.0.1:0', logLevel: 'silent', ...flags }, variables);
  const stopping = new AbortController();
  cleanup.defer(() => stopping.abort());
  return new Promise((onReady, reject) => void service(settings, { signal: stopping.signal, onReady }).catch(reject));
}

beforeAll(async () => {
  const scheduler = await run(runScheduler, { nodeTimeout: '1h' });
  const link = cleanup.use(new Link({ clusterSecret: SECRET }));
  for (const id of ['a', 'b', 'c']) {
    const api = createApi({
      keys: { identify: () => undefined },
      metrics: new HttpMetrics(),
      whyNotReady: () => undefined,
    });
    api.post('/sandboxes', async (c) => {
      lastBody = await c.req.json();
      if (failure.asked++ % 3 !== 1 && failure.code === 'too small or full')
        throw badInput('too-large-for-node', '', '');
      if (failure.code === 'too small or full') throw unavailable('node-full', 'It is full.', 'Wait.');
      throw unavailable(failure.code, 'It did not start.', 'Look.');
    });
    const listener = cleanup.use(await Listener.open({ api, address: { host: '127.0.0.1', port: 0 } }));
    const calls = new CallServer(link.secret, id);
    calls.on(NODE_CALLS.ping, () => ({}));
    calls.on(NODE_CALLS.needs, () => ({ snapshotId: 'a', memoryBytes: 1 }));
    listener.traffic.push(calls);
    await link.call(scheduler, SCHEDULER_CALLS.heartbeat, { facts: { ...idleNode(id, GiB), url: listener.url } });
  }
  gatewayUrl = (await run(runGateway, { schedulers: scheduler.url, imageMetadataKey: 'task' })).url;
});
afterAll(async () => {
  await cleanup[Symbol.asyncDispose]();
  rmSync(home, { recursive: true, force: true });
});

it.each([
  ['vm-ended', 1],
  ['agent-timeout', 1],
  ['s3-unreachable', 1],
  ['too-many-connections', 3],
  ['node-draining', 3],
  ['node-starting', 3],
])('offers a create that fails with %s to %i of three nodes', async (code, asked) => {
  Object.assign(failure, { code, asked: 0 });
  const { body } = await callApi(gatewayUrl, KEY, 'POST', '/sandboxes', { templateID: 'base' });
  expect([body.code, body.error_code, failure.asked]).toEqual([503, code, asked]);
});

it('waits briefly for room in a full cluster, and then answers as E2B does', async () => {
  Object.assign(failure, { code: 'node-full', asked: 0 });
  const { body } = await callApi(gatewayUrl, KEY, 'POST', '/sandboxes', { templateID: 'base' });
  const message = 'The maximum number of concurrent sandboxes is reached. It did not start. Look.';
  expect(body).toMatchObject({ code: 429, error_code: 'node-full', kind: 'unavailable', message });
  expect(failure.asked).toBeGreaterThan(3);
});

it('passes an image on, and tells of a full node before one that is too small', async () => {
  Object.assign(failure, { code: 'too small or full', asked: 0 });
  const request = { metadata: { task: 'python:3' }, memoryMB: 2048 };
  const { body } = await callApi(gatewayUrl, KEY, 'POST', '/sandboxes', { templateID: 'base', ...request });
  expect(body.error_code).toBe('node-full');
  expect(lastBody).toEqual({ image: 'python:3', ...request });
});
