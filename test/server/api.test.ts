import { execFileSync } from 'node:child_process';
import { once } from 'node:events';
import { mkdtempSync, readdirSync, readFileSync, rmSync, statSync, writeFileSync } from 'node:fs';
import { request } from 'node:http';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { json } from 'node:stream/consumers';
import { gzipSync } from 'node:zlib';
import { afterAll, beforeAll, describe, expect, it } from 'vitest';
import { MiB } from '../../core/index.js';
import { enterOwnHost } from '../runtime/own-host.js';
import { commandLine } from '../support/cli.js';
import { file, symlink, tar } from '../support/images.js';
import { hasPrograms, hasRoot } from '../support/requirements.js';
import { scratchDir, seededBytes } from '../support/scratch.js';
import { startDaemon, type TestDaemon } from './daemon.js';
import { readDocument } from './openapi.js';

const DISK = seededBytes('disk', 5 * MiB);
const HASH = 'ab'.repeat(32);
const PATIENCE = { timeout: 60_000, interval: 100 };

describe.runIf(hasRoot() && hasPrograms('qemu-system-x86_64', 'openssl'))('the HTTP API', () => {
  let home: string;
  let daemon: TestDaemon;
  const keys: Record<string, string> = {};
  const as = (role: string) => ({ 'x-api-key': String(keys[role]) });

  async function finish(started: Promise<{ body: { id: string } }>) {
    const read = async () => (await daemon.call('GET', `/jobs/${(await started).body.id}`)).body;
    await expect.poll(async () => (await read()).endedAt, PATIENCE).toBeDefined();
    return read();
  }

  async function build(recipe: object) {
    const { templateID, buildID } = (await daemon.call('POST', '/v3/templates', { name: 'built' })).body;
    const started = await daemon.call('POST', `/v2/templates/${templateID}/builds/${buildID}`, recipe);
    if (started.status !== 202) return started.body;
    await finish(Promise.resolve({ body: { id: buildID } }));
    return (await daemon.call('GET', `/templates/${templateID}/builds/${buildID}/status`)).body;
  }

  beforeAll(async () => {
    enterOwnHost();
    home = mkdtempSync(join(tmpdir(), 'snapyard-test-'));
    writeFileSync(join(home, 'disk'), DISK);
    daemon = await startDaemon(home, { SNAPYARD_MAX_UPLOAD_SIZE: '1K', SNAPYARD_MAX_BUILDS: '1' });
    await daemon.cli.ok('import', '--name', 'team/app', '--disk-file', join(home, 'disk'));
    for (const role of ['read-only', 'user'])
      keys[role] = (await daemon.cli.json('key', 'add', role, '--role', role)).key;
  });
  afterAll(async () => {
    await daemon?.stop();
    rmSync(home, { recursive: true, force: true });
  });

  it('refuses a missing or wrong key, and too low a role, on every route but health', async () => {
    const { operations } = await readDocument(daemon);
    expect(operations.length).toBeGreaterThan(40);
    for (const { method, path, 'x-role': role } of operations) {
      const send = async (headers: Record<string, string>) => {
        const response = await fetch(daemon.url + path.replace(/\{\w+\}/g, 'x'), { method, headers });
        return [method, path, ((await response.json()) as { code?: number }).code];
      };
      const refusal = path.startsWith('/health') ? undefined : 401;
      for (const key of [undefined, '', `e2b_${'0'.repeat(40)}`, daemon.key.slice(0, -1)]) {
        expect(await send(key === undefined ? {} : { 'x-api-key': key })).toEqual([method, path, refusal]);
      }
      const lower = { user: 'read-only', admin: 'user' }[String(role)];
      if (lower) expect(await send(as(lower))).toEqual([method, path, 403]);
      if (role === 'read-only') expect(method).toBe('GET');
    }
    expect((await fetch(`${daemon.url}/no-such-route`)).status).toBe(401);
  });

  it('stores only hashes of added keys, and follows a revocation at once', async () => {
    const { key } = await daemon.cli.json('key', 'add', 'brief');
    expect(key).toMatch(/^e2b_[0-9a-f]{40}$/);
    const stored = readdirSync(join(home, 'keys')).map((file) => readFileSync(join(home, 'keys', file), 'utf8'));
    expect(stored.join()).not.toMatch(/e2b_/);
    expect(statSync(join(home, 'api-key')).mode & 0o777).toBe(0o600);
    expect((await daemon.cli.run('key', 'add', 'brief')).status).toBe(4);
    expect((await daemon.cli.run('key', 'add', '../brief')).status).toBe(2);

    const ask = async () => (await fetch(`${daemon.url}/jobs`, { headers: { authorization: `Bearer ${key}` } })).status;
    expect(await ask()).toBe(200);
    await daemon.cli.ok('key', 'revoke', 'brief');
    expect(await ask()).toBe(401);
    expect(await daemon.cli.json('key', 'ls')).toMatchObject([
      { name: 'local' },
      { name: 'read-only' },
      { name: 'user' },
    ]);
  });

  it.each([
    ['/v2/sandboxes', { templateID: 'base', mcp: {} }, 'mcp'],
    ['/sandboxes', { templateID: 'base', volumeMounts: [{ name: 'v', path: '/v' }] }, 'volumeMounts'],
    ['/v2/sandboxes', { templateID: 'base', network: { httpsPorts: [443], rules: {} } }, 'network.httpsPorts'],
    ['/volumes', { name: 'v' }, 'volumes'],
    ['/secrets', {}, 'secrets'],
  ])('refuses by name what it lacks: %s %j', async (path, body, feature) => {
    const { message, code } = (await daemon.call('POST', path, body)).body;
    expect([code, message]).toEqual([400, expect.stringContaining(`does not support ${feature}.`)]);
  });

  it('refuses bodies that are too long or not JSON', async () => {
    expect((await daemon.call('POST', '/v2/sandboxes', Buffer.alloc(MiB + 1))).status).toBe(413);
    expect((await daemon.call('POST', '/sandboxes/x/pause', Buffer.from('memory=false'))).status).toBe(400);
  });

  it('serves a request that offers HTTP/2 as a plain one', async () => {
    const headers = { connection: 'Upgrade, HTTP2-Settings', upgrade: 'h2c', 'x-api-key': daemon.key };
    for (const name of ['first', 'second']) {
      const sent = request(`${daemon.url}/v3/templates`, { method: 'POST', headers });
      const [response] = await once(sent.end(JSON.stringify({ name: `${name}:latest`, tags: ['v1'] })), 'response');
      expect(await json(response)).toMatchObject({ templateID: name, tags: ['latest', 'v1'] });
    }
  });

  it('lists, pages, tags, inspects and removes names', async () => {
    for (const tag of ['v1', 'v2'])
      await daemon.call('PUT', `/repository/refs/team%2Fapp:${tag}`, { target: 'team/app' });
    const first = await daemon.call('GET', '/repository/refs?pattern=team/*&limit=2');
    const rest = await daemon.call(
      'GET',
      `/repository/refs?pattern=team/*&nextToken=${first.headers.get('x-next-token')}`,
    );
    expect([first.body, rest.body]).toMatchObject([[{ tag: 'latest' }, { tag: 'v1' }], [{ tag: 'v2' }]]);
    expect(rest.headers.has('x-next-token')).toBe(false);
    expect((await daemon.call('GET', '/repository/refs/team%2Fapp:v1')).body.parts.disk.size).toBe(DISK.length);
    expect((await daemon.call('DELETE', '/repository/refs/team%2Fapp:v1')).status).toBe(204);
    expect((await daemon.call('DELETE', '/templates/Team%2FApp%3Av2')).status).toBe(204);
    expect((await daemon.call('GET', '/templates/team%2Fapp/tags')).body).toMatchObject([{ tag: 'default' }]);
    const intoCache = await daemon.call('PUT', '/repository/refs/build-cache%2Fx', { target: 'team/app' });
    expect(intoCache.body.error_code).toBe('reserved-name');
  });

  it('reads a part whole or by range', async () => {
    const read = (headers = {}, method = 'GET') =>
      daemon.call(method, '/repository/refs/team%2Fapp/parts/disk', undefined, headers);
    expect((await read()).bytes.equals(DISK)).toBe(true);
    const ranges = { '4095-4100': [4095, 4101], '-10': [-10], '5242000-': [5242000], '5242000-9999999': [5242000] };
    for (const [range, slice] of Object.entries(ranges)) {
      const { status, bytes } = await read({ range: `bytes=${range}` });
      expect([status, bytes]).toEqual([206, DISK.subarray(...slice)]);
    }
    for (const range of ['5242880-', '9-1', '0-1,5-6', '-', '-0']) {
      expect((await read({ range: `bytes=${range}` })).status).toBe(416);
    }
    const { status, headers } = await read({ range: 'bytes=0-1', 'if-range': '"another"' }, 'HEAD');
    expect([status, headers.get('content-length')]).toEqual([200, `${DISK.length}`]);
  });

  it('pulls, checks and prunes as jobs, and counts usage', async () => {
    writeFileSync(join(home, 'doomed'), seededBytes('doomed', MiB));
    await daemon.cli.ok('import', '--name', 'doomed', '--disk-file', join(home, 'doomed'));
    const pulled = await finish(daemon.call('POST', '/repository/pull', { ref: 'doomed' }));
    expect(pulled).toMatchObject({ state: 'done', progress: { phase: 'Pulling' }, result: { complete: true } });
    await daemon.call('DELETE', '/repository/refs/doomed');
    expect((await daemon.call('GET', '/repository/usage')).body.reclaimableBytes).toBeGreaterThan(MiB);

    const [pruned, checked] = await Promise.all([
      finish(daemon.call('POST', '/repository/prune', { grace: '0s' })),
      finish(daemon.call('POST', '/repository/check', { readShare: 1 })),
    ]);
    expect(pruned.result.reclaimedBytes).toBeGreaterThan(MiB);
    expect(checked).toMatchObject({ state: 'done', result: { damaged: [] } });
    const { body: metrics } = await daemon.call('GET', '/metrics');
    expect(metrics).toContain(`snapyard_prune_reclaimed_bytes_total ${pruned.result.reclaimedBytes}`);
  });

  it('runs only so many builds at once, and cancels the one that waits', async () => {
    const start = async () => {
      const { buildID } = (await daemon.call('POST', '/v3/templates', { name: 'queued' })).body;
      await daemon.call('POST', `/v2/templates/queued/builds/${buildID}`, { fromTemplate: 'absent' });
      return buildID;
    };
    const [first, second] = [await start(), await start()];
    expect((await daemon.call('GET', `/jobs/${second}`)).body.state).toBe('waiting');
    expect((await daemon.call('DELETE', `/jobs/${second}`)).body.state).toBe('cancelled');
    expect((await finish(Promise.resolve({ body: { id: first } }))).error).toMatchObject({ kind: 'not-found' });
  });

  it('never takes a source for a path on the host', async () => {
    expect(await build({ fromImage: home })).toMatchObject({
      status: 'error',
      reason: { step: 'base', message: expect.stringMatching(/not a valid image name|not an image/i) },
    });
    const steps = [{ type: 'COPY', args: [join(home, 'disk'), '/disk'] }];
    expect(await build({ fromTemplate: 'team/app', steps })).toMatchObject({ code: 400, error_code: 'bad-step' });

    const filesHash = 'cd'.repeat(32);
    const { url } = (await daemon.call('GET', `/templates/built/files/${filesHash}`)).body;
    await fetch(url, { method: 'PUT', body: gzipSync(tar([symlink('out', home), file('../../escaped', 'x')])) });
    const throughLink = [{ type: 'COPY', args: ['out/disk', '/disk'], filesHash }];
    expect(await build({ fromTemplate: 'team/app', steps: throughLink })).toMatchObject({
      reason: { step: '1', message: expect.stringContaining('out/disk') },
    });
    expect(readdirSync(home, { recursive: true }).join()).not.toContain('escaped');
  });

  it("lets only an admin build from a registry on the host's own ports", async () => {
    const { buildID } = (await daemon.call('POST', '/v3/templates', { name: 'local' })).body;
    const recipe = { fromImage: `${new URL(daemon.url).host}/app` };
    const start = (headers?: Record<string, string>) =>
      daemon.call('POST', `/v2/templates/local/builds/${buildID}`, recipe, headers);
    expect([(await start(as('user'))).status, (await start()).status]).toEqual([403, 202]);
    await daemon.call('DELETE', `/jobs/${buildID}`);
  });

  it('takes an upload only by its link, within its limit, and for its own key', async () => {
    const link = async (role = 'user') =>
      (await daemon.call('GET', `/templates/t/files/${HASH}`, undefined, as(role))).body;
    const { url } = await link();
    const put = async (to: string, bytes: number) =>
      (await fetch(to, { method: 'PUT', body: Buffer.alloc(bytes) })).status;
    expect(await put(url.replace(/\.\d{13}\./, '.9999999999999.'), 10)).toBe(401);
    expect(await put(url, 1025)).toBe(413);
    expect((await link()).present).toBe(false);
    expect(await put(url, 1024)).toBe(204);
    keys.admin = daemon.key;
    expect([(await link()).present, (await link('admin')).present]).toEqual([true, false]);
  });

  it('logs each request as JSON with its id, and no secret', async () => {
    const { headers } = await daemon.call('GET', '/jobs?password=hunter2', undefined, { 'x-request-id': 'find-me' });
    expect(headers.get('x-request-id')).toBe('find-me');
    await expect.poll(daemon.log).toContain('find-me');
    const lines = daemon
      .log()
      .trim()
      .split('\n')
      .map((line) => JSON.parse(line));
    expect(lines.at(-1)).toMatchObject({ requestId: 'find-me', route: 'GET /jobs', key: 'local', status: 200 });
    expect(daemon.log()).not.toMatch(/e2b_|hunter2|grant=/);
  });

  it("gives a command the server's exit status, and says when there is no server", async () => {
    expect(await daemon.cli.run('sandbox', 'create', 'absent')).toMatchObject({
      status: 3,
      stderr: expect.stringMatching(/^error: There is no absent:latest in \S+\nRun snapyard ls to see the names.\n$/),
    });
    const stranger = commandLine(scratchDir(), { SNAPYARD_API_KEY: 'wrong' });
    expect((await stranger.run('sandbox', 'ls')).status).toBe(6);
    expect((await stranger.run('sandbox', 'ls', '--server', daemon.url)).stderr).toContain('key is wrong');
    expect((await stranger.run('serve', '--listen', new URL(daemon.url).host)).status).toBe(6);
    expect((await daemon.cli.run('serve')).status).toBe(4);
  });

  it('limits the rate of each key, and prunes on a schedule', async () => {
    await using other = await startDaemon(scratchDir(), {
      SNAPYARD_RATE_LIMIT: '2',
      SNAPYARD_PRUNE_INTERVAL: '1s',
      SNAPYARD_PRUNE_KEEP_LAST: '1',
    });
    const replies = await Promise.all(Array.from({ length: 20 }, () => other.call('GET', '/v2/sandboxes')));
    expect(replies.filter(({ status }) => status === 200).length).toBeGreaterThanOrEqual(2);
    expect(replies.find(({ status }) => status === 429)?.headers.get('retry-after')).toBe('1');
    expect((await other.call('GET', '/health')).status).toBe(200);

    for (const name of ['app:1', 'app:2'])
      await other.cli.ok('import', '--name', name, '--disk-file', join(home, 'disk'));
    await expect.poll(() => other.cli.json('ls'), { ...PATIENCE, interval: 1000 }).toMatchObject([{ tag: '2' }]);
  });

  it('serves TLS, which its own commands trust and others must be told to', async () => {
    const folder = scratchDir();
    const [cert, key] = [join(folder, 'cert.pem'), join(folder, 'key.pem')];
    const flags = 'req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1'.split(' ');
    execFileSync('openssl', [...flags, '-out', cert, '-keyout', key], { stdio: 'ignore' });
    await using secure = await startDaemon(folder, { SNAPYARD_TLS_CERT: cert, SNAPYARD_TLS_KEY: key });
    expect([secure.url.slice(0, 6), await secure.cli.json('sandbox', 'ls')]).toEqual(['https:', []]);
    const stranger = commandLine(scratchDir(), { SNAPYARD_SERVER: secure.url, SNAPYARD_API_KEY: secure.key });
    expect((await stranger.run('sandbox', 'ls')).stderr).toContain('self-signed');
    expect(await stranger.json('sandbox', 'ls', '--server-ca', cert)).toEqual([]);
  });
});
