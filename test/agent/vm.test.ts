import { execFileSync } from 'node:child_process';
import { afterAll, beforeAll, describe, expect, it, vi } from 'vitest';
import { findProgram } from '../../core/index.js';
import { AGENT_PORT, connectAgent } from '../../runtime/index.js';
import { type GuestBench, openGuestBench, VM_PROGRAMS } from '../runtime/guest-bench.js';
import { enterOwnHost } from '../runtime/own-host.js';
import { startTrafficFront } from '../server/traffic-front.js';
import { testKernel } from '../support/kernel.js';
import { hasPrograms, hasRoot } from '../support/requirements.js';

describe.runIf(hasRoot() && hasPrograms(...VM_PROGRAMS, 'e2fsck', 'debugfs'))('the agent as the init of a VM', () => {
  let bench: GuestBench;
  let guest: Awaited<ReturnType<GuestBench['boot']>>;

  beforeAll(async () => {
    const kernel = await testKernel();
    enterOwnHost();
    bench = await openGuestBench({ vmm: 'qemu' });
    guest = await bench.boot(kernel);
  });
  afterAll(async () => {
    await guest?.[Symbol.asyncDispose]();
    await bench?.[Symbol.asyncDispose]();
  });

  it('hangs up on a process in the guest', async () => {
    const hello = (address: string) => `printf '\\1\\0\\0\\0\\1' | nc ${address} ${AGENT_PORT} 2>/dev/null | wc -c`;
    expect(await guest.sh(`${hello('127.0.0.1')}; ${hello('10.0.2.15')}`)).toBe('0\n0');
  });

  it("serves envd's metadata on ext4, and proxies to the guest's address and to its loopback", async () => {
    const connect = (port: number, signal: AbortSignal) => guest.network.connect(port, signal);
    const front = await startTrafficFront({ agent: guest.agent, connect, defaults: {} });
    try {
      const call = async (path: string, body: string, headers: object) =>
        (await fetch(front.url + path, { method: 'POST', body, headers: { ...front.headers, ...headers } })).json();
      const stat = () =>
        call('/filesystem.Filesystem/Stat', '{"path":"/www/a"}', { 'content-type': 'application/json' });
      await call('/files?path=/www/a', 'old', { 'x-metadata-Old': '1' });
      await call('/files?path=/www/a', 'page', { 'x-metadata-Owner': 'me' });
      expect(await stat()).toEqual({ entry: expect.objectContaining({ metadata: { owner: 'me' } }) });

      await guest.sh('httpd -h /www -p 80; httpd -h /www -p 127.0.0.1:81');
      for (const port of ['80', '81']) {
        const response = await fetch(`${front.url}/a`, { headers: { ...front.headers, 'e2b-sandbox-port': port } });
        expect(await response.text()).toBe('page');
      }
    } finally {
      front.stop();
    }
  });

  it('after a restore has the time, new randomness and a name, and frees a process from a stale watcher', async () => {
    const script = 'read a; dd if=/dev/zero bs=1M count=16; echo $a >> /etc/hosts';
    const { pid } = await guest.agent.spawn({ argv: ['sh', '-c', script], stdin: true });
    await guest.sh('date -s 2001-01-01');
    const snapshot = await guest.capture();
    await using first = await bench.restore(snapshot);
    await using second = await bench.restore(snapshot);
    const draw = 'head -c 16 /dev/urandom | md5sum';
    expect(await first.sh(draw)).not.toBe(await second.sh(draw));
    expect(Math.abs(Number(await first.sh('date +%s')) - Date.now() / 1000)).toBeLessThan(60);

    await first.agent.process(pid).write(Buffer.from('added\n'));
    await vi.waitFor(async () => expect(await first.agent.listProcesses()).toEqual([]), {
      timeout: 60_000,
      interval: 200,
    });
    await using named = await connectAgent((signal) => first.network.connect(AGENT_PORT, signal), {
      hostname: 'clone',
    });
    const { stdout } = await named.run({ argv: ['sh', '-c', 'hostname; cat /etc/hostname; tail -n +3 /etc/hosts'] });
    expect(stdout).toBe('clone\nclone\nadded\n10.0.2.15\tclone\n');
  });

  it('reports metrics', async () => {
    await guest.sh('dd if=/dev/zero of=/www/cached bs=1M count=4');
    const before = await guest.agent.metrics();
    await guest.sh('sync; echo 3 >/proc/sys/vm/drop_caches');
    expect(before.memoryCacheBytes - (await guest.agent.metrics()).memoryCacheBytes).toBeGreaterThan(3e6);
    expect([before.cpuCount, before.diskUsedBytes > 4e6, before.cpuBusyTicks > 0]).toEqual([1, true, true]);
  });

  it('quiesces to a clean disk with nothing of its own, and goes on, also over a dangling resolv.conf', async () => {
    await guest.agent.quiesce();
    const { disk } = await guest.capture();
    execFileSync(findProgram('e2fsck')!, ['-fn', disk], { stdio: 'pipe' });
    const listing = execFileSync(findProgram('debugfs')!, ['-R', 'ls -p /', disk], { stdio: 'pipe', encoding: 'utf8' });
    const names = listing
      .trim()
      .split('\n')
      .map((line) => line.split('/'))
      .filter(([, inode]) => inode !== '0');
    expect(names.map((fields) => fields[5]).sort()).toEqual(['.', '..', 'bin', 'lost+found', 'www']);

    await guest.agent.reopen({ bare: true });
    await using files = await guest.agent.files();
    await Promise.all([files.mkdir('/etc'), files.symlink('/run/nowhere', '/etc/resolv.conf')]);
    await guest.agent.reopen();
    expect(await guest.sh('cat /etc/resolv.conf; pidof httpd')).toBe('nameserver 10.0.2.3');
    await guest.agent.quiesce();
    expect(String((await files.lstat('/etc/resolv.conf')).linkTarget)).toBe('/run/nowhere');
    await expect(files.lstat('/etc/hosts')).rejects.toMatchObject({ code: 'ENOENT' });
  });
});
