import { once } from 'node:events';
import { mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { createServer } from 'node:http';
import type { AddressInfo } from 'node:net';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { setTimeout as delay } from 'node:timers/promises';
import { afterAll, beforeAll, describe, expect, it, onTestFinished, vi } from 'vitest';
import { enterOwnHost } from '../runtime/own-host.js';
import { FaultProxy, type ProxiedRequest } from '../support/fault-proxy.js';
import { pagesOf } from '../support/histories.js';
import { hasMinio, type S3Server, startMinio } from '../support/minio.js';
import { hasPrograms, hasRoot } from '../support/requirements.js';
import { startDaemon, type TestDaemon } from './daemon.js';

const PATIENCE = { timeout: 60_000, interval: 50 };

function ignoreConditions({ headers }: ProxiedRequest) {
  return 'if-match' in headers || 'if-none-match' in headers ? { status: 200, code: '' } : undefined;
}

describe.runIf(hasRoot() && hasPrograms('qemu-system-x86_64') && hasMinio())(
  'a daemon that is the single writer',
  () => {
    let home: string;
    let server: S3Server;
    let proxy: FaultProxy;
    let daemon: TestDaemon;

    async function ended(id: string) {
      const read = async () => (await daemon.call('GET', `/jobs/${id}`)).body;
      await expect.poll(async () => (await read()).endedAt, PATIENCE).toBeDefined();
      return read();
    }

    beforeAll(async () => {
      enterOwnHost();
      home = mkdtempSync(join(tmpdir(), 'snapyard-test-'));
      server = await startMinio();
      proxy = await FaultProxy.start(server.endpoint);
      proxy.faultFor = ignoreConditions;
      writeFileSync(join(home, 'warn.cjs'), "process.on('SIGUSR2', () => process.emitWarning('Asked for.'));");
      daemon = await startDaemon(home, {
        ...server.environment(proxy.endpoint),
        SNAPYARD_REPO: server.newLocation(),
        SNAPYARD_SINGLE_WRITER: 'on',
        SNAPYARD_MAX_BUILD_TIME: '1s',
        NODE_OPTIONS: `--require ${JSON.stringify(join(home, 'warn.cjs'))}`,
        NODE_REDIRECT_WARNINGS: '',
      });
      writeFileSync(join(home, 'disk'), pagesOf([1, 2]));
      for (const name of ['kept', 'gone'])
        await daemon.cli.ok('import', '--name', name, '--disk-file', join(home, 'disk'));
      await daemon.cli.ok('rm', 'gone');
    });
    afterAll(async () => {
      await daemon?.stop();
      await proxy?.[Symbol.asyncDispose]();
      await server?.[Symbol.asyncDispose]();
      rmSync(home, { recursive: true, force: true });
    });

    it("has its jobs' writes take turns with its own", async () => {
      const writes: string[] = [];
      proxy.faultFor = ({ method, path, headers }) => {
        if (method !== 'PUT' || !('x-amz-meta-write' in headers)) return undefined;
        if (writes.length > 0 || path.endsWith('/round.cell')) writes.push(path);
        return writes.length === 1 ? 'hang' : undefined;
      };
      const prune = (await daemon.call('POST', '/repository/prune', { grace: '0s' })).body;
      await vi.waitUntil(() => writes.length > 0, PATIENCE);
      const tagging = daemon.call('PUT', '/repository/refs/other', { target: 'kept' });
      await Promise.race([tagging, delay(1500)]);
      expect(writes).toHaveLength(1);

      expect((await daemon.call('DELETE', `/jobs/${prune.id}`)).body.state).toBe('cancelled');
      // The write keeps its turn for as long as it may land, so its connection is dropped.
      proxy.setOutage(true);
      proxy.setOutage(false);
      expect((await tagging).status).toBe(200);
      const again = (await daemon.call('POST', '/repository/prune', { grace: '0s' })).body;
      expect(await ended(again.id)).toMatchObject({ state: 'done', result: { snapshots: 1 } });
      await daemon.cli.ok('check', '--read-data');
    });

    it('stops a build that takes too long', async () => {
      const silent = createServer(() => {});
      await once(silent.listen(0, '127.0.0.1'), 'listening');
      onTestFinished(() => silent.close().closeAllConnections());
      const { buildID } = (await daemon.call('POST', '/v3/templates', { name: 'slow' })).body;
      const fromImage = `127.0.0.1:${(silent.address() as AddressInfo).port}/app`;
      await daemon.call('POST', `/v2/templates/slow/builds/${buildID}`, { fromImage });
      expect(await ended(buildID)).toMatchObject({ state: 'failed', error: { error_code: 'build-too-long' } });
    });

    it("logs Node's warnings as JSON", async () => {
      process.kill(daemon.pid, 'SIGUSR2');
      await vi.waitUntil(() => daemon.log().includes('Asked for.'), PATIENCE);
      const lines = daemon.log().trim().split('\n');
      const warnings = lines.map((line) => JSON.parse(line)).filter((entry) => 'warning' in entry);
      expect(warnings).toMatchObject([{ level: 'warn', warning: 'Warning', msg: 'Asked for.' }]);
    });
  },
);
