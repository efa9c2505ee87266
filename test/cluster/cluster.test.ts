import { createHash, randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { request } from 'node:http';
import { text } from 'node:stream/consumers';
import { setTimeout as delay } from 'node:timers/promises';
import { afterAll, afterEach, beforeAll, describe, expect, it } from 'vitest';
import { Link } from '../../cluster/link.js';
import { NODE_CALLS, SCHEDULER_CALLS } from '../../cluster/protocol.js';
import { MiB } from '../../core/index.js';
import { openRepository, readSandboxRecord } from '../../repository/index.js';
import { enterOwnHost } from '../runtime/own-host.js';
import { testHomes } from '../runtime/test-template.js';
import { withBaseTemplate } from '../server/base-template.js';
import { runSdkFlow, SDK_FLOWS } from '../server/sdk/flows.js';
import { pythonWithSdk } from '../server/sdk/python-sdk.js';
import { commandLine } from '../support/cli.js';
import { hasPrograms, hasRoot } from '../support/requirements.js';
import {
  callApi,
  KEY,
  NODE_KEY,
  PATIENCE,
  SECRET,
  shell,
  startCluster,
  type TestCluster,
  type TestSandbox,
} from './test-cluster.js';

type NodeId = keyof TestCluster['nodes'];

describe.runIf(hasRoot() && hasPrograms('qemu-system-x86_64', 'busybox', 'ip', 'python3'))('a cluster', () => {
  let homes: Awaited<ReturnType<typeof testHomes>>;
  let python: string;
  let cluster: TestCluster;
  let api: TestCluster['api'];

  const NEW = { templateID: 'base', timeout: 900 };
  const sh = (sandbox: TestSandbox, script: string, gateway: 0 | 1 = 0) =>
    shell(cluster.gateways[gateway].url, sandbox, script);
  const pathOf = ({ sandboxID }: TestSandbox, action = '') => `/sandboxes/${sandboxID}${action}`;
  const show = async (sandbox: TestSandbox) => (await api('GET', pathOf(sandbox, '?lost=true'))).body;
  const listed = async (query = '') => (await api('GET', `/v2/sandboxes?state=running,paused,lost${query}`)).body;

  async function createOn(node: NodeId, options = {}): Promise<TestSandbox> {
    const { status, body } = await cluster.onNode(node, 'POST', '/v2/sandboxes', { ...NEW, ...options });
    expect(status, body.message).toBe(201);
    return body;
  }

  async function pause(sandbox: TestSandbox) {
    expect(await api('POST', pathOf(sandbox, '/pause'), { wait: true })).toMatchObject({ status: 204 });
  }

  /** Gives the check that this very process still runs. */
  async function startProcess(sandbox: TestSandbox) {
    const pid = await sh(sandbox, 'setsid sleep 9999 </dev/null >/dev/null 2>&1 & echo $!');
    return async () => expect(await sh(sandbox, `tr '\\0' ' ' </proc/${pid}/cmdline`, 1)).toContain('sleep 9999');
  }

  async function recordOf({ sandboxID }: TestSandbox) {
    await using repository = await openRepository(homes.newSettings());
    return await readSandboxRecord(repository, sandboxID);
  }

  const runningOn = async (node: NodeId) =>
    (await cluster.onNode(node, 'GET', '/sandboxes')).body.map(({ sandboxID }: TestSandbox) => sandboxID);

  beforeAll(async () => {
    homes = await testHomes();
    [python] = await Promise.all([pythonWithSdk(), withBaseTemplate(homes.folder)]);
    enterOwnHost();
    cluster = await startCluster(homes);
    ({ api } = cluster);
  });
  afterEach(async ({ task }) => {
    if (task.result?.state === 'fail')
      for (const { url, log } of cluster.all)
        console.error(
          url,
          log
            .split('\n')
            .filter((line) => !/"status":2/.test(line))
            .slice(-8)
            .join('\n'),
        );
    await cluster.untilReady();
    for (const sandbox of await listed()) await api('DELETE', pathOf(sandbox));
    expect(await listed()).toEqual([]);
  });
  afterAll(async () => {
    await cluster?.stop();
    homes?.remove();
  });

  it('offers every route of a node', async () => {
    const routesOf = ({ body }: { body: { paths: Record<string, object> } }) =>
      Object.entries(body.paths).flatMap(([path, methods]) =>
        Object.keys(methods).map((method) => `${method} ${path}`),
      );
    const own = routesOf(await cluster.onNode('a', 'GET', '/openapi.json'));
    expect(routesOf(await api('GET', '/openapi.json'))).toEqual(expect.arrayContaining([...own, 'get /nodes']));
    for (const { url } of cluster.all) expect((await fetch(`${url}/health`)).status).toBe(200);
  });

  it('gives nothing to a caller without the secret or a key', async () => {
    const [{ url: gateway }, scheduler, node] = [
      cluster.gateways[0],
      cluster.schedulers[0],
      { id: 'a', url: cluster.nodes.a.url },
    ];
    await using member = new Link({ clusterSecret: SECRET });
    await using stranger = new Link({ clusterSecret: 'the secret of another cluster' });
    expect(await member.call(node, NODE_CALLS.ping, {})).toEqual({});
    await expect(member.call({ ...node, id: 'b' }, NODE_CALLS.drain, {})).rejects.toThrow('differs');
    await expect(stranger.call(node, NODE_CALLS.drain, {})).rejects.toThrow('differs');
    await expect(stranger.call({ url: scheduler.url }, SCHEDULER_CALLS.nodes, {})).rejects.toThrow('differs');
    for (const [url, calls] of [
      [node.url, NODE_CALLS],
      [scheduler.url, SCHEDULER_CALLS],
    ] as const) {
      for (const { name } of Object.values(calls))
        expect((await callApi(url, NODE_KEY, 'POST', `/cluster/v1/${name}`, {})).status).toBe(401);
    }

    const caller = { name: 'someone', role: 'admin' } as const;
    const statusWith = async ({ secret }: Link, target: string) => {
      const voucher = { 'snapyard-cluster': secret.vouch('GET', target, { to: 'a', caller }) };
      return (await callApi(node.url, '', 'GET', '/jobs', undefined, voucher)).status;
    };
    expect(await statusWith(member, '/jobs')).toBe(200);
    expect(await statusWith(member, '/snapshots')).toBe(401);
    expect(await statusWith(stranger, '/jobs')).toBe(401);

    for (const path of ['/nodes', '/v2/sandboxes', '/jobs'])
      expect((await callApi(gateway, NODE_KEY, 'GET', path)).status).toBe(401);
    const { key } = await cluster.gateways[0].cli.json('key', 'add', 'watcher', '--role', 'read-only');
    expect((await callApi(gateway, key, 'GET', '/repository/refs')).status).toBe(200);
    expect((await callApi(gateway, key, 'POST', '/nodes/a/drain')).status).toBe(403);
    expect((await callApi(gateway, key, 'POST', '/v2/sandboxes', NEW)).status).toBe(403);
  });

  it('passes over a full node, and lists and pages across nodes', async () => {
    const made = [await createOn('c'), await createOn('a'), await createOn('b', { metadata: { kind: 'odd' } })];
    // A key fixes the order in which nodes are tried, and this one puts c first.
    const create = (gateway: 0 | 1) =>
      callApi(cluster.gateways[gateway].url, KEY, 'POST', '/v2/sandboxes', NEW, { 'idempotency-key': 'key-3' });
    const { status, body } = await create(0);
    expect(status).toBe(201);
    expect(cluster.nodes.c.log).toContain('node-full');
    expect((await create(1)).body.sandboxID).toBe(body.sandboxID);

    const first = await api('GET', '/v2/sandboxes?limit=3&order=asc');
    const second = await api(
      'GET',
      `/v2/sandboxes?limit=3&order=asc&nextToken=${first.headers.get('x-next-token')}`,
      undefined,
      1,
    );
    const idsOf = (sandboxes: TestSandbox[]) => sandboxes.map(({ sandboxID }) => sandboxID);
    expect(idsOf([...first.body, ...second.body])).toEqual(idsOf([...made, body]));
    expect(second.headers.get('x-next-token')).toBeNull();
    expect(await listed('&metadata=kind%3Dodd')).toMatchObject([{ clientID: 'b' }]);
    expect((await api('GET', '/v2/sandboxes?nextToken=x')).status).toBe(400);
    const { body: metrics } = await api('GET', `/sandboxes/metrics?sandbox_ids=${idsOf(made)}`);
    expect(Object.keys(metrics.sandboxes).sort()).toEqual(idsOf(made).sort());
    const facts = { id: 'c', usage: { running: 1 }, starts: { count: 1 }, cache: { hits: expect.any(Number) } };
    await expect.poll(async () => (await api('GET', '/nodes')).body[2], PATIENCE).toMatchObject(facts);
    const [{ usage, cache }] = (await api('GET', '/nodes')).body;
    expect(usage).not.toHaveProperty('isDraining');
    expect(Object.keys(cache)).toEqual(['hits', 'misses', 'cacheBytes', 'storeBytes', 'peerBytes']);
  });

  it('carries signed URLs, guest ports and upgrades', async () => {
    const sandbox = await createOn('a');
    const { url } = cluster.gateways[1];
    const signed = (operation: string, token = sandbox.envdAccessToken) => {
      const digest = createHash('sha256').update(`/tmp/big:${operation}:root:${token}`).digest('base64');
      return `${url}/files?${new URLSearchParams({ path: '/tmp/big', username: 'root', signature: `v1_${digest.replace(/=+$/, '')}` })}`;
    };
    const bytes = randomBytes(4 * MiB);
    const upload = { method: 'POST', body: bytes, headers: { 'content-type': 'application/octet-stream' } };
    expect((await fetch(signed('write'), upload)).status).toBe(200);
    expect(bytes.equals(Buffer.from(await (await fetch(signed('read'))).arrayBuffer()))).toBe(true);
    expect((await fetch(signed('read', 'another token'))).status).toBe(401);

    const echo =
      'while read -r l && [ "$l" != "$(printf "\\r")" ]; do :; done; printf "HTTP/1.1 101 OK\\r\\nConnection: Upgrade\\r\\nUpgrade: websocket\\r\\n\\r\\n"; dd bs=14 count=1 2>/dev/null; exec sleep 600';
    await sh(
      sandbox,
      `cd /tmp; echo hello >page; busybox httpd -p 80; printf '#!/bin/sh\\n%s\\n' '${echo}' >echo; chmod +x echo`,
    );
    await sh(
      sandbox,
      'setsid busybox nc -l -p 81 -e /tmp/echo </dev/null >/dev/null 2>&1 & until busybox netstat -ltn | grep -q :81; do :; done',
    );
    const to = (port: number, id = sandbox.sandboxID) => ({ host: `${port}-${id}.example.test` });
    const [page] = await once(request(`${url}/page`, { headers: to(80) }).end(), 'response');
    expect(await text(page)).toBe('hello\n');
    const [missing] = await once(request(url, { headers: to(80, 'x'.repeat(20)) }).end(), 'response');
    expect(JSON.parse(await text(missing))).toMatchObject({ code: 502, message: 'The sandbox was not found' });
    const headers = { ...to(81), connection: 'upgrade', upgrade: 'websocket' };
    const [, socket] = await once(request(url, { headers }).end(), 'upgrade');
    socket.write('there and back');
    expect(String((await once(socket, 'data'))[0])).toBe('there and back');
    // The guest reads no more. The kernel holds up to 36 MiB at each of two hops, and only a relay that buffers without
    // bound could take the rest.
    socket.pause().write(Buffer.alloc(128 * MiB));
    await delay(1500);
    expect(socket.writableLength).toBeGreaterThan(0);
    socket.destroy();
  });

  it('finds jobs and builds through either gateway', async () => {
    const { body: job } = await api('POST', '/repository/pull?node=c', { ref: 'base', hot: true });
    expect((await cluster.onNode('c', 'GET', `/jobs/${job.id}`)).status).toBe(200);
    await expect
      .poll(async () => (await api('GET', `/jobs/${job.id}`, undefined, 1)).body.state, PATIENCE)
      .toBe('done');
    expect((await api('GET', '/jobs', undefined, 1)).body).toContainEqual(expect.objectContaining({ id: job.id }));
    const { body: list } = await api('POST', '/repository/builds', {
      images: [{ source: 'a', name: 'base' }],
      boot: false,
      skipExisting: true,
    });
    await expect
      .poll(async () => (await api('GET', `/jobs/${list.id}`, undefined, 1)).body.result, PATIENCE)
      .toMatchObject({ images: [{ name: 'base', unchanged: true }] });
    expect((await api('GET', '/jobs/none')).body.error_code).toBe('job-not-found');

    for (const node of ['a', 'b', 'c'] as const) {
      const { body: build } = await cluster.onNode(node, 'POST', '/v3/templates', { name: `on-${node}` });
      const files = `/templates/on-${node}/files/${'0'.repeat(64)}`;
      const link = new URL((await api('GET', files)).body.url);
      expect([link.origin, link.searchParams.get('node')]).toEqual([cluster.gateways[0].url, node]);
      const sent = await fetch(cluster.gateways[1].url + link.pathname + link.search, { method: 'PUT', body: 'tar' });
      expect([sent.status, (await api('GET', files)).body.present]).toEqual([204, true]);
      const status = await api('GET', `/templates/on-${node}/builds/${build.buildID}/status`, undefined, 1);
      expect(status.body.status).toBe('waiting');
    }
  });

  it.each(SDK_FLOWS)('serves the official E2B SDK (%s) unchanged', { timeout: 280_000 }, async (flow) => {
    const server = { url: cluster.gateways[0].url, key: KEY };
    expect(await runSdkFlow(flow, { ...server, python, scratchDir: homes.folder })).toBe('passed');
  });

  it('lets one of many racing resumes win', async () => {
    const sandbox = await createOn('a');
    const expectAlive = await startProcess(sandbox);
    await pause(sandbox);
    const path = pathOf(sandbox, '/resume');
    const ids = ['a', 'b', 'c'] as const;
    const answers = await Promise.all([
      ...ids.map((id) => cluster.onNode(id, 'POST', path)),
      api('POST', path),
      api('POST', path, {}, 1),
    ]);
    expect(answers.map(({ status }) => status).sort()).toEqual([201, 409, 409, 409, 409]);
    const holders = [];
    for (const id of ids) if ((await runningOn(id)).length > 0) holders.push(id);
    expect(holders).toEqual([(await recordOf(sandbox))?.owner]);
    expect(await listed()).toMatchObject([{ state: 'running', clientID: holders[0] }]);
    await expectAlive();
  });

  it('resumes a pause elsewhere after its node is killed, and treats running sandboxes as their creators chose', async () => {
    const [paused, reported, rolled] = [
      await createOn('a'),
      await createOn('a'),
      await createOn('a', { onLoss: 'roll-back' }),
    ];
    const expectAlive = await startProcess(paused);
    await pause(paused);
    await sh(rolled, 'echo committed >/mark');
    expect((await api('POST', pathOf(rolled, '/snapshots'))).status).toBe(201);
    await sh(rolled, 'echo later >/mark');
    await cluster.nodes.a.stop('SIGKILL');

    expect(await listed()).toHaveLength(3);
    const resumed = await api('POST', pathOf(paused, '/connect'), {}, 1);
    expect(resumed).toMatchObject({ status: 201, body: { clientID: expect.stringMatching(/b|c/) } });
    await expectAlive();
    const loss = { reason: expect.stringContaining('given up for dead') };
    await expect.poll(() => show(reported), PATIENCE).toMatchObject({ state: 'lost', loss });
    expect((await api('POST', pathOf(reported, '/connect'))).body.error_code).toBe('sandbox-lost');
    await expect.poll(() => show(rolled), PATIENCE).toMatchObject({ state: 'running', loss });
    await expect.poll(() => sh(rolled, 'cat /mark'), PATIENCE).toBe('committed');

    await cluster.nodes.a.start();
    expect((await cluster.onNode('a', 'GET', '/v2/sandboxes?state=running,paused,lost')).body).toEqual([]);
  });

  /** Node b is away until its sandbox has gone on elsewhere and been paused. Then it tries to commit its own copy. */
  async function expectFenced(leave: () => void, comeBack: () => void) {
    const sandbox = await createOn('b', { onLoss: 'roll-back' });
    await sh(sandbox, 'echo stale >/mark');
    leave();
    await expect.poll(async () => (await recordOf(sandbox))?.owner, PATIENCE).not.toBe('b');
    await expect.poll(() => sh(sandbox, 'cat /mark 2>/dev/null; echo heir | tee /mark'), PATIENCE).toBe('heir');
    await pause(sandbox);
    const committed = await recordOf(sandbox);

    const late = cluster.onNode('b', 'POST', pathOf(sandbox, '/pause'), { wait: true });
    comeBack();
    expect((await late).status).toBe(409);
    await expect.poll(() => runningOn('b'), PATIENCE).toEqual([]);
    expect(await recordOf(sandbox)).toEqual(committed);
    expect((await api('POST', pathOf(sandbox, '/connect'))).status).toBe(201);
    expect(await sh(sandbox, 'cat /mark', 1)).toBe('heir');
  }

  it('keeps a frozen owner that wakes late from committing', () =>
    expectFenced(
      () => cluster.nodes.b.signal('SIGSTOP'),
      () => cluster.nodes.b.signal('SIGCONT'),
    ));

  it('keeps an owner behind a partition from committing', () =>
    expectFenced(
      () => cluster.wires.cut(),
      () => cluster.wires.mend(),
    ));

  it('works on without schedulers, and loses nothing when they and the gateways restart', async () => {
    const [running, paused] = [await createOn('a'), await createOn('b')];
    const checks = [await startProcess(running), await startProcess(paused)];
    await pause(paused);
    await Promise.all(cluster.schedulers.map((scheduler) => scheduler.stop()));
    expect((await api('POST', '/v2/sandboxes', NEW)).status).toBe(201);
    await Promise.all(cluster.gateways.map((gateway) => gateway.stop()));
    await Promise.all([...cluster.gateways, ...cluster.schedulers].map((service) => service.start()));
    await cluster.untilReady();

    expect((await listed()).map(({ state }: { state: string }) => state)).toEqual(['running', 'paused', 'running']);
    expect((await api('POST', pathOf(paused, '/connect'))).status).toBe(201);
    for (const expectAlive of checks) await expectAlive();
    expect(await show(running)).not.toHaveProperty('loss');
  });

  it('never takes a sandbox from a node that lives, or from a daemon outside the cluster', async () => {
    const outsider = cluster.newNode('outsider', 8004, []);
    await outsider.start();
    try {
      const foreign = (await callApi(outsider.url, NODE_KEY, 'POST', '/v2/sandboxes', NEW)).body;
      const own = await createOn('b');
      await using link = new Link({ clusterSecret: SECRET });
      const adopt = ({ sandboxID: id }: TestSandbox, from: string | null) =>
        link.call({ id: 'a', url: cluster.nodes.a.url }, NODE_CALLS.adopt, { id, from });
      expect(await adopt(foreign, 'outsider')).toBe('owner-foreign');
      expect(await adopt(own, 'b')).toBe('owner-alive');
      expect(await adopt(own, null)).toBe('moved-on');
    } finally {
      await outsider.stop('SIGTERM');
    }
  });

  it('drains a node on command and on SIGTERM, and its sandboxes go on elsewhere', async () => {
    const [resumed, woken] = [await createOn('a'), await createOn('b', { autoResume: { enabled: true } })];
    const [expectResumed, expectWoken] = [await startProcess(resumed), await startProcess(woken)];
    const cli = commandLine(homes.newHome(), { SNAPYARD_SERVER: cluster.gateways[0].url, SNAPYARD_API_KEY: KEY });
    await cli.ok('nodes', 'drain', 'a');
    expect((await cli.ok('nodes')).stdout).toMatch(/^a +draining +0 +0 /m);
    expect((await cli.run('nodes', 'drain', 'z')).status).toBe(3);
    expect(await show(resumed)).toMatchObject({ state: 'paused', checkpoint: { state: 'committed' } });
    expect((await api('POST', pathOf(resumed, '/connect'))).body.clientID).toMatch(/b|c/);
    await expectResumed();

    await cluster.nodes.a.stop('SIGTERM');
    await cluster.nodes.a.start();
    await cluster.untilReady();
    expect(await cluster.nodes.b.stop('SIGTERM')).toBe(0);
    await expectWoken();
    await cluster.nodes.b.start();
  });
});
