// What a guest has of a real machine: its kernel's modules, an init of its own, and a disk that forgets what is deleted.
import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { afterAll, beforeAll, describe, expect, it } from 'vitest';
import { MiB } from '../../core/index.js';
import { writeFiles } from '../builder/build-recipe.js';
import { enterOwnHost } from '../runtime/own-host.js';
import { commandLine } from '../support/cli.js';
import { wholeKernel } from '../support/kernel.js';
import { hasPrograms, hasRoot } from '../support/requirements.js';
import { bytesUnder } from '../support/stored-files.js';
import { writeRootFileSystem } from './base-template.js';
import { startDaemon, type TestDaemon } from './daemon.js';

describe.runIf(hasRoot() && hasPrograms('qemu-system-x86_64', 'busybox'))('a guest', { timeout: 280_000 }, () => {
  let home: string;
  let daemon: TestDaemon;
  const sandbox = async (...args: string[]) => (await daemon.cli.ok('sandbox', ...args)).stdout.trim();
  const sh = (id: string, script: string) => sandbox('exec', id, '--', 'sh', '-ec', script);

  beforeAll(async () => {
    home = mkdtempSync(join(tmpdir(), 'snapyard-test-'));
    const variables = { SNAPYARD_KERNEL: await wholeKernel() };
    enterOwnHost();
    writeRootFileSystem(join(home, 'context/tree'), []);
    writeFiles(join(home, 'context'), {
      'tree/etc/inittab': '::respawn:/bin/sh -c "echo $PPID >> /started; exec sleep 9999"\n',
      Dockerfile: 'FROM scratch\nCOPY tree /\nENTRYPOINT ["sh", "-c"]\nCMD ["touch /entered; exec sleep 8888"]\n',
    });
    const source = ['-f', join(home, 'context/Dockerfile'), join(home, 'context')];
    await commandLine(home).ok('build', ...source, '--name', 'box', '--no-boot', '--memory', '256M');
    daemon = await startDaemon(home, variables);
  });
  afterAll(async () => {
    await daemon?.stop();
    rmSync(home, { recursive: true, force: true });
  });

  it('loads modules on demand, also from a snapshot on a node with no kernel, and stores no deleted data', async () => {
    const id = await sandbox('create', 'box');
    const script = `if grep overlay /proc/filesystems; then exit 1; fi
      mkdir /l /u /w /m; mount -t overlay none -o lowerdir=/l,upperdir=/u,workdir=/w /m; umount /m
      stat -c %a /dev/fuse /dev/net/tun; : < /dev/fuse; tunctl > /dev/null
      /dev/.snapyard/modprobe -q br-netfilter; /dev/.snapyard/modprobe absent 2>&1 || :
      cut -d' ' -f1 /proc/modules`;
    expect((await sh(id, script)).split('\n')).toEqual(
      expect.arrayContaining([
        '666',
        'overlay',
        'fuse',
        'tun',
        'bridge',
        'br_netfilter',
        'modprobe: cannot load absent: No such file or directory',
      ]),
    );

    const before = bytesUnder(join(home, 'repository'));
    await sh(id, 'dd if=/dev/urandom of=/kept bs=1M count=1; md5sum /kept > /sum; sync');
    await sh(id, 'dd if=/dev/urandom of=/gone bs=1M count=16; sync; rm /gone');
    await sandbox('snapshot', id, '--name', 'disk', '--no-memory');
    expect(bytesUnder(join(home, 'repository')) - before).toBeLessThan(2 * MiB);
    await sh(id, 'echo 3 > /proc/sys/vm/drop_caches; md5sum -c /sum; ip link add type veth');
    await sandbox('snapshot', id, '--name', 'later');
    await sandbox('rm', id);

    const other = commandLine(join(home, 'other'), { SNAPYARD_REPO: join(home, 'repository') });
    const { stdout } = await other.ok('run', 'later', '--', 'sh', '-ec', 'md5sum -c /sum; losetup -f');
    expect(stdout).toBe('/kept: OK\n/dev/loop0\n');
  });

  it('runs its own init and entrypoint, through a fork and a pause of the disk alone', async () => {
    const id = await sandbox('create', 'box', '--init', '/bin/init', '--start-entrypoint', '-e', 'SAID="é"');
    const waitFor = (starts: number) =>
      `until [ "$(cat /started | wc -l)" = ${starts} -a -e /entered ]; do sleep 0.2; done`;
    const seen = 'cat /proc/1/comm /started /proc/self/oom_score_adj; : < /dev/fuse';
    expect(await sh(id, `${waitFor(1)}; ${seen}`)).toBe('init\n1\n0');
    const child = await sandbox('fork', id);
    await sandbox('rm', id);
    expect(await sh(child, 'ps | grep -c "[s]leep [89]"; echo unsynced > /note; rm /entered')).toBe('2');
    const variables = JSON.parse(await sh(child, 'wget -qO- localhost:49983/envs'));
    expect(variables).toEqual({ E2B_SANDBOX: 'true', E2B_SANDBOX_ID: child, SAID: '"é"' });
    await sandbox('pause', child, '--no-memory');
    await sandbox('resume', child);
    expect(await sh(child, `${waitFor(2)}; cat /note`)).toBe('unsynced');
    await sandbox('rm', child);
  });

  it.each([
    ['/sbin/absent', /run the init "\/sbin\/absent"/],
    ['init', /cannot be an init/],
  ])('refuses the init %s', async (init, message) => {
    const { status, body } = await daemon.call('POST', '/v2/sandboxes', { templateID: 'box', init });
    expect([status, body]).toMatchObject([400, { error_code: 'bad-init', message: expect.stringMatching(message) }]);
  });
});
