import { execFileSync } from 'node:child_process';
import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { afterAll, afterEach, describe, expect, it, vi } from 'vitest';
import { runScheduler } from '../../cluster/index.js';
import { Link } from '../../cluster/link.js';
import { SCHEDULER_CALLS } from '../../cluster/protocol.js';
import { ClusterSecret } from '../../cluster/secret.js';
import { loadSettings, responseTo } from '../../core/index.js';
import { commandLine } from '../support/cli.js';
import { hasPrograms } from '../support/requirements.js';

const clusterSecret = 'the secret of the test cluster';
const home = mkdtempSync(join(tmpdir(), 'snapyard-test-'));
afterAll(() => rmSync(home, { recursive: true, force: true }));
afterEach(() => void vi.useRealTimers());

describe('trust between members', () => {
  it('takes a voucher only for its node, method and target, and only for a minute', () => {
    const secret = new ClusterSecret({ clusterSecret });
    const request = {
      method: 'GET',
      url: '/jobs',
      headers: { 'snapyard-cluster': secret.vouch('GET', '/jobs', { to: 'a' }) },
    };
    expect(secret.voucherOf(request, 'a')).toMatchObject({ to: 'a' });
    expect(secret.voucherOf(request, 'b')).toBeUndefined();
    expect(secret.voucherOf({ ...request, method: 'DELETE' }, 'a')).toBeUndefined();
    expect(secret.voucherOf({ ...request, url: '/jobs?x' }, 'a')).toBeUndefined();
    vi.setSystemTime(Date.now() + 61_000);
    expect(secret.voucherOf(request, 'a')).toBeUndefined();
  });

  it('starts no member without a good secret', async () => {
    const cli = commandLine(home, { SNAPYARD_CLUSTER_SECRET: 'short', SNAPYARD_SCHEDULERS: 'http://127.0.0.1:1' });
    for (const command of ['serve', 'gateway', 'scheduler']) {
      const outcome = await cli.run(command, '--listen', '127.0.0.1:0');
      expect(outcome).toMatchObject({ status: 2, stderr: expect.stringContaining('SNAPYARD_CLUSTER_SECRET') });
    }
  });

  it.runIf(hasPrograms('openssl'))(
    "checks a member's certificate against its address, not the caller's Host",
    async () => {
      const [tlsCert, tlsKey] = [join(home, 'cert.pem'), join(home, 'key.pem')];
      const flags = 'req -x509 -newkey ed25519 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1'.split(' ');
      execFileSync('openssl', [...flags, '-out', tlsCert, '-keyout', tlsKey], { stdio: 'ignore' });
      const variables = { SNAPYARD_HOME: home, SNAPYARD_CLUSTER_SECRET: clusterSecret };
      const settings = loadSettings({ tlsCert, tlsKey, listen: '127.0.0.1:0', logLevel: 'silent' }, variables);
      const stopping = new AbortController();
      const scheduler = await new Promise<{ url: string }>((onReady, reject) => {
        runScheduler(settings, { signal: stopping.signal, onReady }).catch(reject);
      });
      try {
        await using trusting = new Link({ clusterSecret, clusterCa: tlsCert });
        await using wary = new Link({ clusterSecret });
        expect((await trusting.call(scheduler, SCHEDULER_CALLS.nodes, {})).nodes).toEqual([]);
        await expect(wary.call(scheduler, SCHEDULER_CALLS.nodes, {})).rejects.toThrow('self-signed');
        const passedOn = trusting.open(scheduler, { path: '/health', headers: ['Host', 'gateway.example.test'] });
        expect((await responseTo(passedOn.end())).resume().statusCode).toBe(200);
      } finally {
        stopping.abort();
      }
    },
  );
});
