import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdtempSync, readdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { text } from 'node:stream/consumers';
import fc from 'fast-check';
import { afterAll, beforeAll, describe, expect, it } from 'vitest';
import { WebSocket } from 'ws';
import { descendantsOf } from '../../bench/processes.js';
import { packagePath } from '../../core/index.js';
import { expectKept, fieldsOf } from '../release/surface.js';
import { enterOwnHost } from '../runtime/own-host.js';
import { childrenOf, mountsUnder } from '../runtime/test-template.js';
import { commandLine } from '../support/cli.js';
import { hasPrograms, hasRoot } from '../support/requirements.js';
import { scratchDir } from '../support/scratch.js';
import { withBaseTemplate } from './base-template.js';
import { startDaemon, type TestDaemon } from './daemon.js';
import { readDocument, requestsFor } from './openapi.js';

const PATIENCE = { timeout: 60_000, interval: 250 };
const FUZZ_RUNS = Number(process.env.FUZZ_RUNS ?? 12);

describe.runIf(hasRoot() && hasPrograms('qemu-system-x86_64', 'busybox', 'strace'))(
  'sandboxes through the daemon',
  { timeout: 280_000 },
  () => {
    let home: string;
    let variables: Record<string, string>;
    let daemon: TestDaemon;
    let id: string;
    const sandbox = (...args: string[]) => daemon.cli.json('sandbox', ...args);
    const sh = async (target: string, script: string) =>
      (await daemon.cli.ok('sandbox', 'exec', target, '--', 'sh', '-c', script)).stdout.trim();
    const detailOf = async (target: string) => (await daemon.call('GET', `/sandboxes/${target}`)).body;
    const create = async (options: object = {}, headers = {}) =>
      (await daemon.call('POST', '/v2/sandboxes', { templateID: 'base', ...options }, headers)).body;
    const remove = (...ids: string[]) => Promise.all(ids.map((each) => daemon.call('DELETE', `/sandboxes/${each}`)));

    beforeAll(async () => {
      home = mkdtempSync(join(tmpdir(), 'snapyard-test-'));
      variables = { ...(await withBaseTemplate(home)), SNAPYARD_MAX_SANDBOXES: '3' };
      enterOwnHost();
      daemon = await startDaemon(home, variables);
      ({ id } = await sandbox('create', 'base', '--ttl', '1h', '-e', 'GREETING=hello', '--metadata', 'a b=c&%d'));
    });
    afterAll(async () => {
      await daemon?.stop();
      rmSync(home, { recursive: true, force: true });
    });

    it('runs commands with input, a terminal and their own exit status', async () => {
      const child = daemon.cli.start('sandbox', 'exec', '-i', id, '--', 'sh', '-c', 'echo $GREETING $(cat); exit 7');
      child.stdin.end('there');
      expect(await Promise.all([text(child.stdout), once(child, 'close')])).toEqual(['hello there\n', [7, null]]);
      expect((await daemon.cli.ok('sandbox', 'exec', '-t', id, '--', 'tty')).stdout).toContain('/dev/pts/');
      expect((await daemon.cli.run('sandbox', 'exec', id, '--', 'no-such-program')).status).toBe(127);
      expect(await sandbox('ls', '--metadata', 'a b=c&%d')).toMatchObject([{ id, state: 'running' }]);
    });

    it('gives a sandbox limits of its own, refuses one that it could not live with, and shows memory', async () => {
      const flags = ['--cpu-limit', '1.5', '--disk-rate', '50M', '--connections', '0', '--deny-out', '203.0.113.7'];
      const { id: limited } = await sandbox('create', 'base', ...flags);
      expect(await detailOf(limited)).toMatchObject({
        limits: { cpuCores: 1.5, diskBytesPerSecond: 50 * 2 ** 20, connections: 0 },
        network: { denyOut: ['203.0.113.7'] },
      });
      await remove(limited);
      expect(await create({ limits: { diskBytesPerSecond: 5 } })).toMatchObject({ code: 400, error_code: 'bad-limit' });
      expect(await create({ limits: { disk: 5 } })).toMatchObject({ code: 400 });
      const metrics = async () => (await daemon.call('GET', '/metrics')).body;
      await expect.poll(metrics, PATIENCE).toMatch(/^snapyard_guest_memory_used_bytes [1-9]/m);
    });

    it('copies a file in and out', async () => {
      writeFileSync(join(home, 'in'), 'carried');
      await sandbox('cp', join(home, 'in'), `${id}:/tmp/file`);
      await sandbox('cp', `${id}:/tmp/file`, join(home, 'out'));
      expect(readFileSync(join(home, 'out'), 'utf8')).toBe('carried');
    });

    it('carries a WebSocket to an echo server in the guest', async () => {
      await sandbox('cp', packagePath('test/server/websocket-echo.sh'), `${id}:/tmp/echo`);
      const listen = 'nc -ll -p 8000 -e bash /tmp/echo >/dev/null 2>&1 &';
      await sh(id, `${listen} until netstat -ltn | grep -q :8000; do sleep 0.1; done`);
      const socket = new WebSocket(daemon.url, { headers: { host: `8000-${id}.${(await detailOf(id)).domain}` } });
      await once(socket, 'open');
      for (const message of ['ping', 'and é again']) {
        socket.send(message);
        expect(String((await once(socket, 'message'))[0])).toBe(message);
      }
      socket.close();
      await once(socket, 'close');
    });

    it('forks, snapshots and removes, and says which children a full node refused', async () => {
      const forked = await daemon.cli.run('--json', 'sandbox', 'fork', id, '--count', '3');
      expect(forked).toMatchObject({ status: 6, stderr: expect.stringContaining('1 of 3 children did not start') });
      const [first, second] = JSON.parse(forked.stdout).map((child: { id: string }) => child.id);
      expect(await sh(first, 'cat /tmp/file; echo child > /tmp/file')).toBe('carried');
      const snapshot = await sandbox('snapshot', first, '--name', 'taken:default');
      expect(await daemon.cli.json('ls', 'taken')).toMatchObject([{ ...snapshot, name: 'taken', tag: 'default' }]);
      expect((await daemon.call('POST', `/sandboxes/${first}/snapshots`, { memory: false })).body.diskSynced).toBe(
        true,
      );

      const removal = await daemon.cli.run('sandbox', 'rm', first, 'absent', second);
      expect([removal.status, await sandbox('ls')]).toMatchObject([3, [{ id }]]);
      const restored = await sandbox('create', 'taken:default');
      expect(await sh(restored.id, 'cat /tmp/file')).toBe('child');
      await remove(restored.id);
      expectKept('branching-json', [
        ['sandbox create', fieldsOf(restored)],
        ['sandbox fork', fieldsOf(JSON.parse(forked.stdout)).filter((field) => !field.includes('.metadata.'))],
        ['sandbox snapshot', fieldsOf(snapshot)],
      ]);
    });

    it("says where each call's time went, and syncs at most three times for a create", async () => {
      const phasesOf = ({ headers }) => headers.get('server-timing').match(/\w+(?=;dur=[\d.]+)/g);
      // The commits of earlier tests sync too, and the first create after one renews the node's permit.
      await expect.poll(async () => (await daemon.call('GET', '/metrics')).body, PATIENCE).toMatch(/pending_commits 0/);
      await remove((await create()).sandboxID);
      const trace = join(home, 'syncs');
      const helpers = descendantsOf(daemon.pid).filter(({ command }) => command.includes('folder-writer'));
      const pids = [daemon.pid, ...childrenOf(daemon.pid).filter((pid) => helpers.some((each) => each.pid === pid))];
      const flags = ['-f', '-y', '-e', 'trace=fsync,fdatasync,syncfs', '-o', trace, '-p', pids.join()];
      const tracer = spawn('strace', flags, { timeout: 120_000 });
      let said = '';
      tracer.stderr.on('data', (chunk) => {
        said += chunk;
      });
      await expect.poll(() => pids.every((pid) => said.includes(`${pid} attached`)), PATIENCE).toBe(true);
      const created = await daemon.call('POST', '/v2/sandboxes', { templateID: 'base' });
      tracer.kill();
      await once(tracer, 'close');
      // The node renews its claim every few seconds.
      const all = readFileSync(trace, 'utf8').match(/sync\w*\(.*/g) ?? [];
      const syncs = all.filter((line) => !line.includes('/nodes/'));
      expect(syncs.length, syncs.join('\n')).toBeOneOf([1, 2, 3]);

      const path = `/sandboxes/${created.body.sandboxID}`;
      const ofStart = expect.arrayContaining(['store', 'vmm', 'faults', 'agent', 'total']);
      expect(phasesOf(created)).toEqual(ofStart);
      expect(phasesOf(await daemon.call('POST', `${path}/pause`, { wait: true }))).toContain('store');
      expect(phasesOf(await daemon.call('POST', `${path}/resume`, {}))).toEqual(ofStart);
      expect(phasesOf(await daemon.call('DELETE', path))).toContain('store');
    });

    it('learns what a sandbox read once it has ended, and warms the node for many refs', async () => {
      const { sandboxID } = await create();
      await sh(sandboxID, 'cat /bin/* >/dev/null');
      await remove(sandboxID);
      const sets = async () => (await daemon.call('GET', '/repository/refs/base')).body.workingSets;
      await expect.poll(sets, PATIENCE).toContainEqual(expect.objectContaining({ kind: 'template' }));
      const { body: job } = await daemon.call('POST', '/repository/pull', { refs: ['base', 'base:latest'], hot: true });
      const pulled = { hasWorkingSet: true };
      await expect
        .poll(async () => (await daemon.call('GET', `/jobs/${job.id}`)).body.result, PATIENCE)
        .toMatchObject({ snapshots: [pulled, pulled] });
      expect((await daemon.call('POST', '/repository/pull', { ref: 'base', refs: ['base'] })).status).toBe(400);
      expect((await daemon.call('GET', '/metrics')).body).toMatch(/^snapyard_guest_wait_seconds_total [\d.]+$/m);
    });

    it('opens a sandbox to its own token only, and shows a read-only key none', async () => {
      const again = { 'idempotency-key': 'once' };
      const [other, same] = await Promise.all([create({}, again), create({}, again)]);
      expect(same.sandboxID).toBe(other.sandboxID);
      const read = async (token: string) =>
        (
          await daemon.call('GET', '/files?path=/etc/passwd', undefined, {
            'e2b-sandbox-id': id,
            'x-access-token': token,
          })
        ).status;
      expect([await read(other.envdAccessToken), await read((await detailOf(id)).envdAccessToken)]).toEqual([401, 200]);
      await remove(other.sandboxID);

      const { key } = await daemon.cli.json('key', 'add', 'viewer', '--role', 'read-only');
      expect(
        JSON.stringify((await daemon.call('GET', `/sandboxes/${id}`, undefined, { 'x-api-key': key })).body),
      ).not.toMatch(/token/i);
      const viewer = commandLine(home, { SNAPYARD_API_KEY: key });
      expect((await viewer.run('sandbox', 'exec', id, '--', 'true')).status).toBe(2);
    });

    it('pauses or removes a sandbox when its time ends, and wakes one that asked for it', async () => {
      const [waking, doomed] = await Promise.all([
        create({ timeout: 1, autoResume: { enabled: true } }),
        create({ timeout: 1, autoPause: false }),
      ]);
      await expect.poll(async () => (await detailOf(doomed.sandboxID)).code, PATIENCE).toBe(404);
      await expect.poll(async () => (await detailOf(waking.sandboxID)).state, PATIENCE).toBe('paused');
      expect(await sh(waking.sandboxID, 'echo awake')).toBe('awake');
      await remove(waking.sandboxID);
    });

    it('keeps a process and an unsynced file through a pause, and through a stop of the daemon', async () => {
      const pid = await sh(id, 'echo kept > /tmp/unsynced; sleep 1000 >/dev/null 2>&1 & echo $!');
      expect(await sandbox('pause', id)).toMatchObject({ state: 'paused' });
      expect(await sandbox('pause', id, '--wait')).toMatchObject({ checkpoint: { state: 'committed' } });
      expect((await daemon.cli.run('sandbox', 'exec', id, '--', 'true')).status).toBe(4);
      expect(await sandbox('resume', id)).toMatchObject({ state: 'running' });

      const { body: metrics } = await daemon.call('GET', '/metrics');
      expect(metrics).toMatch(
        /^snapyard_operation_phase_duration_seconds_count\{operation="resume",phase="vmm"\} [1-9]/m,
      );
      expect(metrics).toMatch(/^snapyard_read_bytes_total\{source="store"\} [1-9]/m);
      expect(metrics).toMatch(/^snapyard_cache_reads_total\{result="hit"\} [1-9]/m);
      expect(metrics).toMatch(/^snapyard_pending_commits \d/m);

      expect([await daemon.stop(), mountsUnder(home)]).toEqual([0, []]);
      daemon = await startDaemon(home, variables);
      expect(await sandbox('ls')).toMatchObject([{ id, state: 'paused' }]);
      await sandbox('resume', id);
      expect(await sh(id, `kill -0 ${pid} && cat /tmp/unsynced`)).toBe('kept');
    });

    it('reports a sandbox that ran when the daemon was killed as lost', async () => {
      await daemon.stop('SIGKILL');
      daemon = await startDaemon(home, { ...variables, SNAPYARD_MAX_SANDBOXES: '1', SNAPYARD_RATE_LIMIT: '0' });
      expect(await sandbox('inspect', id)).toMatchObject({ state: 'lost', loss: { reason: expect.any(String) } });
      expect(await detailOf(id)).toMatchObject({ code: 409, error_code: 'sandbox-lost' });
      expect((await daemon.call('GET', '/v2/sandboxes')).body).toEqual([]);
    });

    it('gives no sandbox of one request to another with the same idempotency key', async () => {
      const key = { 'idempotency-key': 'reused' };
      const first = await create({ metadata: { task: 'a' } }, key);
      await remove(first.sandboxID);
      const second = await create({ metadata: { task: 'b' } }, key);
      await remove(second.sandboxID);
      expect(second.metadata).toEqual({ task: 'b' });
    });

    it('exits 6 and names the sandbox when a stop cannot pause it', async () => {
      const ownHome = scratchDir();
      const own = { ...variables, SNAPYARD_REPO: join(home, 'repository'), SNAPYARD_STOP_WAIT: '1s' };
      await using doomed = await startDaemon(ownHome, own);
      const { sandboxID } = (await doomed.call('POST', '/v2/sandboxes', { templateID: 'base' })).body;
      const captures = join(ownHome, 'state/node', readdirSync(join(ownHome, 'state/node'))[0], 'captures');
      rmSync(captures, { recursive: true });
      writeFileSync(captures, '');
      expect(await doomed.stop()).toBe(6);
      expect(doomed.log()).toMatch(new RegExp(`^error: .*could not be paused.*${sandboxID}`, 'm'));
    });

    it('answers no request that its schemas suggest with a 500', async () => {
      const { operations, schemas } = await readDocument(daemon);
      const { sandboxID } = await create({ timeout: 3600 });
      const { buildID } = (await daemon.call('POST', '/v3/templates', { name: 'base' })).body;
      const names = ['base', 'base:default', 'taken', 'fuzzed:x'];
      const known = {
        ...Object.fromEntries(
          ['templateID', 'ref', 'target', 'name', 'pattern', 'template'].map((field) => [field, names]),
        ),
        sandboxID: [sandboxID, id],
        sandbox_ids: [`${sandboxID},${id}`],
        buildID: [buildID],
        jobID: [buildID],
        part: ['state'],
        hash: ['ab'.repeat(32)],
        allowOut: ['192.0.2.1', '*.example.test'],
        denyOut: ['192.0.2.0/24'],
      };
      const statuses = new Set<number>();
      // Removals come last, so that the rest find something.
      for (const operation of operations.toSorted(
        (a, b) => Number(a.method === 'DELETE') - Number(b.method === 'DELETE'),
      )) {
        const isSlow = /\/(usage|pull|prune|check|snapshots|fork)$/.test(operation.path);
        const isAnswered = fc.asyncProperty(requestsFor(operation, schemas, known), async ({ path, body, headers }) => {
          const reply = await daemon.call(operation.method, path, body, headers);
          statuses.add(reply.status);
          expect(reply.status, `${operation.method} ${path}: ${reply.bytes.subarray(0, 300)}`).not.toBe(500);
          if (reply.status >= 400) expect(reply.body.code).toBe(reply.status);
        });
        await fc.assert(isAnswered, { seed: 7, numRuns: Math.ceil(FUZZ_RUNS / (isSlow ? 4 : 1)), endOnFailure: true });
      }
      expect([...statuses]).toEqual(expect.arrayContaining([200, 201, 202, 204, 400, 404, 409]));
      expect((await daemon.call('GET', '/health')).status).toBe(200);
    });
  },
);
