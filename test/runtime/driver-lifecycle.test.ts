import { execFileSync } from 'node:child_process';
import { createHash } from 'node:crypto';
import { closeSync, existsSync, openSync, readdirSync, readFileSync, statSync, truncateSync } from 'node:fs';
import { setTimeout as delay } from 'node:timers/promises';
import { afterAll, beforeAll, describe, expect, it, onTestFinished } from 'vitest';
import { GiB, loadSettings, MiB, type Settings } from '../../core/index.js';
import type { RestoreFiles } from '../../runtime/drivers/driver.js';
import { whyNoFirecracker } from '../../runtime/drivers/open-driver.js';
import { testKernel } from '../support/kernel.js';
import { hasPrograms } from '../support/requirements.js';
import { type GuestBench, openGuestBench, VM_PROGRAMS } from './guest-bench.js';
import { enterOwnHost } from './own-host.js';
import { isRunning, startOwner } from './owner-process.js';

const noFirecracker = whyNoFirecracker(loadSettings());
if (noFirecracker) process.stderr.write(`Skipping the lifecycle on Firecracker: ${noFirecracker.reason}.\n`);

const DRIVERS: Array<[string, Partial<Settings>, boolean]> = [
  ['QEMU', { vmm: 'qemu' }, true],
  ['Firecracker', { vmm: 'firecracker', jailer: false }, !noFirecracker],
  ['Firecracker in its jail', { vmm: 'firecracker', jailer: true }, !noFirecracker],
];
const WAIT = { timeout: 60_000, interval: 100 };
const isRoot = process.getuid?.() === 0;

const digestOf = (path: string) => createHash('sha1').update(readFileSync(path)).digest('hex');
const statusOf = (pid: number, field: string) =>
  Number(new RegExp(`^${field}:\\s+(\\d+)`, 'm').exec(readFileSync(`/proc/${pid}/status`, 'utf8'))?.[1]);

describe.runIf(hasPrograms(...VM_PROGRAMS))('the lifecycle', () => {
  let kernel: string;
  beforeAll(async () => {
    kernel = await testKernel();
    if (isRoot) enterOwnHost();
  });

  describe.each(DRIVERS.filter(([, , canRun]) => canRun))('on %s', (_name, overrides) => {
    let bench: GuestBench;
    let blank: RestoreFiles;
    let template: RestoreFiles;

    beforeAll(async () => {
      bench = await openGuestBench(overrides);
      await using booted = await bench.boot(kernel, { isBlank: true });
      blank = await booted.capture({ stayPaused: true });
      await using guest = await bench.restore({ ...blank, disk: bench.newDisk() });
      await guest.sh('echo unsynced > /file; mkdir /ram; mount -t tmpfs -o size=90% ram /ram');
      (await guest.agent.spawn({ argv: ['/bin/sleep', '12345'] })).detach();
      template = await guest.capture({ stayPaused: true });
    });
    afterAll(() => bench?.[Symbol.asyncDispose]());

    it('starts disks of any size behind one blank, each with the time, its own randomness and a boot id', async () => {
      const seen: string[] = [];
      for (const sizeMiB of [8, 48]) {
        await using guest = await bench.restore({ ...blank, disk: bench.newDisk(`${sizeMiB}M`) });
        const [sectors, seconds, ...unique] = (
          await guest.sh(
            'cat /sys/block/vda/vda1/size; date +%s; cat /proc/sys/kernel/random/boot_id; head -c 16 /dev/urandom | md5sum',
          )
        ).split('\n');
        expect(Number(sectors)).toBe(sizeMiB * 2048);
        expect(Math.abs(Number(seconds) - Date.now() / 1000)).toBeLessThan(30);
        seen.push(...unique);
      }
      expect(new Set(seen).size).toBe(4);
      await expect(bench.restore({ ...blank, disk: blank.state })).rejects.toMatchObject({ code: 'not-ext4' });
    });

    it('lets an idle guest stop its timer tick', async () => {
      await using guest = await bench.restore({ ...blank, disk: bench.newDisk('8M') });
      expect(await guest.sh('grep -m1 nohz_mode /proc/timer_list')).toMatch(/: 2$/);
    });

    it('holds the CPUs of a restored guest until it may run', async () => {
      let letRun = () => {};
      const mayRun = new Promise<void>((resolve) => (letRun = resolve));
      const restoring = bench.restore(template, undefined, undefined, mayRun);
      expect(await Promise.race([restoring, delay(1000, 'held')])).toBe('held');
      letRun();
      await using guest = await restoring;
      expect(await guest.sh('cat /file')).toBe('unsynced');
    });

    it('restores a process and an unsynced file into clones that share nothing they write', async () => {
      await using first = await bench.restore(template);
      await using second = await bench.restore(template);
      await first.sh('echo first >> /file; sync');
      expect(await second.sh('cat /file; ps | grep -c "[s]leep 1234[5]"')).toBe('unsynced\n1');
      expect(await first.sh('cat /file')).toBe('unsynced\nfirst');
      expect(Object.keys(first.vm.phaseMs)).toEqual(['spawn', 'restore']);
    });

    it('captures only what changed, over generations and twice from one VM', async () => {
      let files = template;
      let digests = '';
      for (const generation of [1, 2, 3]) {
        await using guest = await bench.restore(files);
        await guest.sh(`head -c 300000 /dev/urandom > /ram/${generation}a`);
        await guest.capture();
        digests = await guest.sh(`head -c 300000 /dev/urandom > /ram/${generation}b; md5sum /ram/*`);
        const capture = await guest.capture();
        expect(capture.dirtyBytes).toBeGreaterThan(300_000);
        expect(capture.dirtyBytes).toBeLessThan(32 * MiB);
        expect(statSync(capture.diff).size).toBe(256 * MiB);
        files = capture;
      }
      await using last = await bench.restore(files);
      expect(digests.split('\n')).toHaveLength(6);
      expect(await last.sh('md5sum /ram/*')).toBe(digests);
    });

    it('runs on after a failed capture, and the next one misses nothing', async () => {
      await using guest = await bench.restore(template);
      const digest = await guest.sh('head -c 300000 /dev/urandom > /ram/kept; md5sum /ram/kept');
      const stateFile = bench.newPath('state');
      const whileStopped = () => Promise.reject(new Error('no seal'));
      await expect(guest.capture({ stateFile, whileStopped })).rejects.toThrow('no seal');
      await expect(guest.capture({ memoryFile: `${stateFile}/missing/memory` })).rejects.toThrow();
      expect(existsSync(stateFile)).toBe(false);
      expect(await guest.sh('echo alive')).toBe('alive');
      await using child = await bench.restore(await guest.capture());
      expect(await child.sh('md5sum /ram/kept')).toBe(digest);
    });

    it('answers nothing while paused, and goes on when resumed', async () => {
      await using guest = await bench.restore(template);
      await guest.vm.pause();
      const answer = guest.sh('echo late');
      expect(await Promise.race([answer, delay(500, 'silent')])).toBe('silent');
      await guest.vm.resume();
      expect(await answer).toBe('late');
    });

    it('gives freed memory back to the host, and leaves the shared file alone', async () => {
      const before = digestOf(template.memory);
      await using guest = await bench.restore(template);
      await guest.sh('dd if=/dev/zero of=/ram/large bs=1M count=96');
      const heldKiB = statusOf(guest.vm.pid, 'RssAnon');
      await guest.sh('rm /ram/large');
      await expect.poll(() => heldKiB - statusOf(guest.vm.pid, 'RssAnon'), WAIT).toBeGreaterThan(48 * 1024);
      await using child = await bench.restore(await guest.capture());
      expect(await child.sh('cat /file')).toBe('unsynced');
      expect(digestOf(template.memory)).toBe(before);
    });

    it('lets a restore be interrupted while its state does not arrive', async () => {
      const state = bench.newPath('state');
      execFileSync('mkfifo', ['-m', '666', state]);
      const writer = openSync(state, 'r+');
      onTestFinished(() => closeSync(writer));
      const options = await bench.spawnOptions();
      await using _network = options.network;
      await using waiting = await bench.driver.prespawn(options);
      const restoring = waiting.restore(
        { ...template, state, disk: bench.copyOf(template.disk) },
        AbortSignal.timeout(300),
      );
      await expect(restoring).rejects.toThrow();
    });

    it('says why the VMM ended when the guest panics', async () => {
      await using guest = await bench.restore(template);
      guest.sh('echo c > /proc/sysrq-trigger').catch(() => {});
      expect(await guest.vm.exited).toEqual({ wasKilled: false, description: expect.stringContaining('Kernel panic') });
      await expect(guest.vm.pause()).rejects.toMatchObject({ code: 'vmm-failed' });
      await expect(guest.capture()).rejects.toMatchObject({ code: 'vmm-failed' });
    });

    it.each([
      ['state', 'vmm-failed'],
      ['memory', 'wrong-memory-size'],
    ] as const)('refuses a cut-off %s file, and ends the process', async (part, code) => {
      const files = { ...template, disk: bench.copyOf(template.disk), [part]: bench.copyOf(template[part]) };
      truncateSync(files[part], 4096);
      const options = await bench.spawnOptions();
      await using _network = options.network;
      const waiting = await bench.driver.prespawn(options);
      await expect(waiting.restore(files)).rejects.toMatchObject({ code });
      expect(isRunning(waiting.pid)).toBe(false);
    });

    it('leaves no descriptor open', async () => {
      const countOpen = () => readdirSync('/proc/self/fd').length;
      const cycle = async () => {
        await using guest = await bench.restore(template);
        await guest.capture();
      };
      await cycle();
      await delay(100);
      const before = countOpen();
      for (let round = 0; round < 3; round++) await cycle();
      await expect.poll(countOpen).toBeLessThanOrEqual(before);
    });

    it('dies with an owner that is killed', async () => {
      const { owner, vmmPid } = await startOwner(bench.settings);
      expect(isRunning(vmmPid)).toBe(true);
      owner.kill('SIGKILL');
      await expect.poll(() => isRunning(vmmPid), WAIT).toBe(false);
    });

    it('keeps memory above 3 GiB', async () => {
      await using large = await openGuestBench(overrides, 3.5 * GiB);
      await using parent = await large.boot(kernel);
      await using child = await large.restore(await parent.capture({ stayPaused: true }));
      const digest = await child.sh('head -c 2000000 /dev/urandom > /dev/high; md5sum /dev/high');
      const capture = await child.capture();
      const high = capture.ranges.filter(({ offset }) => offset >= 3 * GiB);
      expect(high.reduce((sum, { length }) => sum + length, 0)).toBeGreaterThan(2_000_000);
      await using grandchild = await large.restore(capture);
      expect(await grandchild.sh('md5sum /dev/high')).toBe(digest);
    }, 300_000);

    it.runIf(overrides.jailer)('runs as a user of its own, who sees only its files', async () => {
      await using first = await bench.restore(template);
      await using second = await bench.restore(template);
      expect(new Set([0, statusOf(first.vm.pid, 'Uid'), statusOf(second.vm.pid, 'Uid')]).size).toBe(3);
      expect(readdirSync(`/proc/${first.vm.pid}/root`)).not.toContain('etc');
      expect(readFileSync('/proc/self/mountinfo', 'utf8')).not.toContain('/vm/root');
    });

    it.runIf(overrides.vmm === 'qemu')('restores the same snapshot with user networking, under seccomp', async () => {
      await using guest = await bench.restore(template, { internet: false }, { network: 'user' });
      expect(await guest.sh('cat /file')).toBe('unsynced');
      // One is the launcher's, and one QEMU's own sandbox.
      expect(statusOf(guest.vm.pid, 'Seccomp_filters') - statusOf(process.pid, 'Seccomp_filters')).toBe(2);
      await expect(guest.network.setRules({})).rejects.toMatchObject({ code: 'rules-need-root' });
    });
  });
});
