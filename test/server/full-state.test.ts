import { execFileSync } from 'node:child_process';
import { appendFileSync, mkdirSync, rmSync, statfsSync } from 'node:fs';
import { join } from 'node:path';
import { beforeAll, describe, expect, it, onTestFinished } from 'vitest';
import { loadSettings, MiB, parseReference } from '../../core/index.js';
import { openNode } from '../../node/index.js';
import { resolveSnapshot } from '../../repository/index.js';
import { Host } from '../../runtime/index.js';
import { enterOwnHost } from '../runtime/own-host.js';
import { testKernel } from '../support/kernel.js';
import { hasPrograms, hasRoot } from '../support/requirements.js';
import { scratchDir } from '../support/scratch.js';
import { withBaseTemplate } from './base-template.js';
import { startDaemon } from './daemon.js';

const PATIENCE = { timeout: 90_000, interval: 250 };

/** Writes random bytes past the guest's page cache, and keeps their sum in its memory. */
const writing = (mebibytes: number) =>
  `mkfifo /dev/copy; md5sum </dev/copy >/dev/sum & head -c ${mebibytes * MiB} /dev/urandom | tee /dev/copy |
   dd of=/data bs=1M iflag=fullblock oflag=direct && sync && wait && touch /dev/done`;
const CHECK = `until [ -e /dev/done ]; do sleep 0.2; done; echo 3 >/proc/sys/vm/drop_caches
  md5sum </data | cmp - /dev/sum && ! dmesg | grep -iE 'I/O error|EXT4-fs error' && echo whole`;

async function crampedHome(size: string) {
  const home = scratchDir();
  const variables = await withBaseTemplate(home);
  const state = join(home, 'state');
  mkdirSync(state);
  execFileSync('mount', ['-t', 'tmpfs', '-o', `size=${size}`, 'state', state], { timeout: 10_000 });
  onTestFinished(() => void execFileSync('umount', ['--lazy', state], { timeout: 10_000 }));
  return { home, variables, state };
}

describe.runIf(hasRoot() && hasPrograms('qemu-system-x86_64', 'busybox'))(
  'a full state directory',
  { timeout: 280_000 },
  () => {
    beforeAll(async () => {
      await testKernel();
      enterOwnHost();
    });

    it('stalls guests and says so, refuses starts, still pauses, and corrupts nothing', async () => {
      const { home, variables, state } = await crampedHome('192M');
      await using daemon = await startDaemon(home, variables);
      const sh = async (id: string, script: string) =>
        (await daemon.cli.run('sandbox', 'exec', id, '--', 'sh', '-c', script)).stdout.trim();
      const create = () => daemon.call('POST', '/v2/sandboxes', { templateID: 'base', timeout: 600 });
      const metric = async (name: string) =>
        Number(new RegExp(`^snapyard_${name} (.*)`, 'm').exec((await daemon.call('GET', '/metrics')).body)?.[1]);
      const [greedy, neighbour] = (await Promise.all([create(), create()])).map(({ body }) => body.sandboxID);
      const filler = join(state, 'filler');
      const { bavail, bsize } = statfsSync(state);
      appendFileSync(filler, Buffer.alloc(bavail * bsize - 24 * MiB));

      await sh(greedy, `(${writing(28)}) >/dev/null 2>&1 &`);
      await expect.poll(() => metric('stalled_writes'), PATIENCE).toBe(1);
      // Another program takes the rest, as a build's staging would.
      expect(() => appendFileSync(filler, Buffer.alloc(24 * MiB))).toThrow(/ENOSPC/);
      await sh(neighbour, `(${writing(2)}) >/dev/null 2>&1 &`);
      await expect.poll(() => metric('stalled_writes'), PATIENCE).toBe(2);

      const named = (code: string) => ({
        status: code === 'node-full' ? 429 : 503,
        body: { error_code: code, message: expect.stringContaining(state) },
      });
      expect(await daemon.call('GET', '/health')).toMatchObject(named('disk-full'));
      expect((await daemon.call('GET', '/health/live')).status).toBe(200);
      expect([await metric('state_full'), await metric('state_spare_bytes')]).toEqual([1, 0]);
      expect(await create()).toMatchObject(named('node-full'));
      expect(await daemon.call('POST', `/sandboxes/${neighbour}/snapshots`, { name: 'no' })).toMatchObject(
        named('disk-full'),
      );
      await expect.poll(daemon.log).toContain(`${state} is full`);

      // Its commit frees what it had written, and so the neighbour goes on.
      await daemon.cli.ok('sandbox', 'pause', greedy);
      expect(await sh(neighbour, CHECK)).toBe('whole');
      rmSync(filler);
      await expect.poll(async () => (await daemon.call('GET', '/health')).status, PATIENCE).toBe(200);
      await daemon.cli.ok('sandbox', 'resume', greedy);
      expect(await sh(greedy, CHECK)).toBe('whole');
      expect(daemon.log()).toContain(`${state} has space again`);
      for (const id of [greedy, neighbour]) await daemon.call('DELETE', `/sandboxes/${id}`);
    });

    it('ends the VM of a build that has filled it, and names the cause', async () => {
      const { home, variables, state } = await crampedHome('10M');
      await using node = await openNode(loadSettings({}, { ...variables, SNAPYARD_HOME: home }));
      await using host = await Host.open(node, { whenFull: 'end-machines' });
      await using machine = await host.restore(await resolveSnapshot(node.repository, parseReference('base')));
      await expect(
        machine.explainingDeath(() => machine.run({ argv: ['sh', '-c', writing(4)] })),
      ).rejects.toMatchObject({
        code: 'disk-full',
        message: expect.stringContaining(state),
      });
    });
  },
);
