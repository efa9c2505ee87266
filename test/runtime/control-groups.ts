import { execFileSync, spawn } from 'node:child_process';
import { once } from 'node:events';
import { existsSync, mkdirSync, readFileSync, writeFileSync } from 'node:fs';
import { basename, dirname, join } from 'node:path';
import { afterEach, describe, expect, it, onTestFinished, vi } from 'vitest';
import { log, MiB } from '../../core/index.js';
import { openControlGroups } from '../../runtime/machine/control-groups.js';
import { readHostMemory } from '../../runtime/system/host-memory.js';
import { groupsOf, readGroupNumber } from '../../runtime/system/own-groups.js';
import { hasControlGroups, hasRoot } from '../support/requirements.js';
import { scratchDir } from '../support/scratch.js';

const SIZE = { cpus: 1, memoryBytes: 128 * MiB };

const membershipOf = (pid: number) => ({ text: readFileSync(`/proc/${pid}/cgroup`, 'latin1'), root: '/sys/fs/cgroup' });

function startSleeper() {
  const child = spawn('sleep', ['600']);
  const exited = once(child, 'exit');
  const end = () => child.kill() && exited;
  onTestFinished(async () => void (await end()));
  return { pid: child.pid!, end };
}

export function describeControlGroups() {
  describe('control groups', () => {
    afterEach(() => void vi.restoreAllMocks());

    it('says once that the host has none to give, and lets a VMM run without', async () => {
      const warn = vi.spyOn(log, 'warn').mockImplementation(() => {});
      await using groups = openControlGroups({ text: '0::/\n', root: scratchDir() });
      const { pid } = startSleeper();
      const before = membershipOf(pid);
      for (const name of ['first', 'second']) {
        await using group = groups.newGroup(name);
        await group.add(pid, SIZE, 1);
        await group.limitCpu(1);
      }
      expect(warn.mock.calls).toEqual([[expect.stringMatching(/no control group for cpu, memory, pids.*Delegate/)]]);
      expect(membershipOf(pid)).toEqual(before);
    });

    it.runIf(hasRoot() && hasControlGroups())('limits a process, and clears what a dead daemon left', async () => {
      await using groups = openControlGroups();
      const { pid, end } = startSleeper();
      const group = groups.newGroup('vmm');
      await group.add(pid, SIZE, 2);
      await group.limitCpu(0.5);
      const [cpu, pids] = (['cpu', 'pids'] as const).map((controller) => groupsOf(membershipOf(pid), controller));
      const quota = readFileSync(join(cpu.folders[0], cpu.version === 1 ? 'cpu.cfs_quota_us' : 'cpu.max'), 'latin1');
      expect([Number.parseInt(quota, 10), readGroupNumber(pids.folders[0], 'pids.max')]).toEqual([50_000, 256]);
      expect(readHostMemory(membershipOf(pid)).totalBytes).toBe((2 * 128 + 2 + 384) * MiB);
      await end();
      await group[Symbol.asyncDispose]();
      expect(existsSync(pids.folders[0])).toBe(false);

      const [live, dead] = [pids.folders[1], join(dirname(pids.folders[1]), 'snapyard-vms-dead')];
      // Another test's daemon may be the one to clear it.
      execFileSync('sh', ['-c', 'mkdir -p "$0/vmm-1" || true', dead]);
      await using _next = openControlGroups();
      expect([basename(live).startsWith('snapyard-vms-'), existsSync(live), existsSync(dead)]).toEqual([
        true,
        true,
        false,
      ]);
    });

    it.each([
      ['0::/a/b\n', '', 'memory.max', 'memory.current', ''],
      ['4:memory:/a/b\n0::/\n', 'memory', 'memory.limit_in_bytes', 'memory.usage_in_bytes', 'total_'],
    ])('counts the page cache as available under the tightest limit of %j', (text, top, limit, used, prefix) => {
      const root = scratchDir();
      mkdirSync(join(root, top, 'a/b'), { recursive: true });
      const stat = `${prefix}inactive_file ${3 * MiB}\n${prefix}active_file ${MiB}\n${prefix}anon ${50 * MiB}\n`;
      for (const [name, value] of Object.entries({ [limit]: 64 * MiB, [used]: 60 * MiB, 'memory.stat': stat }))
        writeFileSync(join(root, top, 'a', name), `${value}\n`);
      expect(readHostMemory({ text, root })).toEqual({ totalBytes: 64 * MiB, availableBytes: 8 * MiB });
    });
  });
}
