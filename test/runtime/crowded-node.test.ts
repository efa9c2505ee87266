// What keeps one guest from harming the others, and all of them from the loss of one process.
import { spawnSync } from 'node:child_process';
import { existsSync, readdirSync, readFileSync, readlinkSync, statSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { afterAll, beforeAll, describe, expect, it } from 'vitest';
import { KiB, MiB, parseRefName, type Settings, TiB } from '../../core/index.js';
import { openNode } from '../../node/index.js';
import { type CreateOptions, Orchestrator } from '../../runtime/index.js';
import { groupsOf, readGroupNumber } from '../../runtime/system/own-groups.js';
import { readProcessUse } from '../../runtime/system/process-use.js';
import { testKernel } from '../support/kernel.js';
import { hasControlGroups, hasPrograms, hasRoot } from '../support/requirements.js';
import { seededBytes } from '../support/scratch.js';
import { VM_PROGRAMS } from './guest-bench.js';
import { enterOwnHost } from './own-host.js';
import { buildTestTemplate, childrenOf, sh, testHomes } from './test-template.js';

const WAIT = { timeout: 90_000, interval: 200 };
const DATA_BYTES = 40 * MiB;

const servingPids = () =>
  childrenOf(process.pid).filter((pid) => readFileSync(`/proc/${pid}/cmdline`, 'utf8').includes('mount.process'));

function groupOf(pid: number, controller: 'cpu' | 'memory' | 'pids') {
  return groupsOf({ text: readFileSync(`/proc/${pid}/cgroup`, 'latin1'), root: '/sys/fs/cgroup' }, controller);
}

describe.runIf(hasRoot() && hasPrograms(...VM_PROGRAMS))('a node with many guests', () => {
  let homes: Awaited<ReturnType<typeof testHomes>>;
  let node: Orchestrator;
  const open = async (changes: Partial<Settings>) =>
    Orchestrator.open(await openNode(homes.newSettings({ warmPool: 0, ...changes })));

  async function start(options: Partial<CreateOptions> = {}, on = node) {
    const { id } = await on.create({ template: 'base', ...options });
    const inside = (script: string) => sh(on.reach(id), script);
    return { id, inside, pid: (await on.reach(id)).vmmPid, [Symbol.asyncDispose]: () => on.remove(id) };
  }

  async function secondsOf(work: Promise<unknown>) {
    const startedMs = performance.now();
    await work;
    return (performance.now() - startedMs) / 1000;
  }

  beforeAll(async () => {
    await testKernel();
    enterOwnHost();
    homes = await testHomes();
    const data = Buffer.alloc(DATA_BYTES, seededBytes('data', 64 * KiB));
    await buildTestTemplate(homes.newSettings(), {}, { data });
    node = await open({ sandboxDiskRate: 2 * MiB });
  });
  afterAll(async () => {
    await node?.[Symbol.asyncDispose]();
    homes?.remove();
  });

  it('runs its guests on when the process that serves their pages is killed, and captures them whole', async () => {
    await using parent = await start({ limits: { diskBytesPerSecond: 0 } });
    await parent.inside('echo before >/note');
    // The child lies on a capture, or on its commit, and its parent on that and an upper.
    const [forked] = await node.fork(parent.id, {});
    const child = 'sandbox' in forked ? forked.sandbox.id : expect.unreachable();
    const write = 'for n in 1 2 3 4 5 6; do dd if=/bin/busybox of=/copy-$n bs=64k conv=fsync 2>/dev/null || exit; done';
    const writing = Promise.all([parent.inside(write), sh(node.reach(child), write)]);
    for (const kills of [1, 2]) {
      const { servedBytes } = await node.readStats();
      await expect
        .poll(async () => (await node.readStats()).servedBytes, { ...WAIT, interval: 5 })
        .toBeGreaterThan(servedBytes);
      process.kill(servingPids()[0], 'SIGKILL');
      await expect.poll(async () => (await node.readStats()).takeovers, WAIT).toBe(kills);
      void parent.inside(`dd if=/data of=/dev/null bs=1M skip=${kills * 10} count=4 2>/dev/null`).catch(() => {});
    }
    await writing;
    await node.pause(child, { memory: false });
    await node.resume(child);
    const check =
      'echo 3 >/proc/sys/vm/drop_caches; for f in /copy-*; do cmp $f /bin/busybox || exit; done; ls /copy-* | wc -l; cat /note';
    expect([await parent.inside(check), await sh(node.reach(child), check)]).toEqual(['6\nbefore', '6\nbefore']);
    expect(node.list().map(({ loss }) => loss)).toEqual([undefined, undefined]);
    await node.remove(child);
  });

  it('runs each QEMU as a user of its own, who can neither list the mount nor reach the node’s files', async () => {
    await using first = await start();
    await using second = await start();
    const [uid, otherUid] = [first, second].map(({ pid }) => statSync(`/proc/${pid}`).uid);
    expect([uid > 65_535, otherUid > 65_535, uid === otherUid]).toEqual([true, true, false]);
    expect(readFileSync(`/proc/${first.pid}/status`, 'latin1')).toMatch(/^CapEff:\s0+$/m);
    const cwd = readlinkSync(`/proc/${first.pid}/cwd`);
    const asQemu = (script: string) => spawnSync('sh', ['-c', script], { cwd, uid, gid: uid }).status;
    const tries = ['test -d ../mount/.', 'ls ../mount', 'ls ..', 'cd ../machine-*', 'cd ../..', 'touch file'];
    const machine = readdirSync(dirname(cwd)).find((name) => name.startsWith('machine-'))!;
    expect(tries.filter((script) => asQemu(script.replace('machine-*', machine)) === 0)).toEqual([tries[0]]);
  });

  it.runIf(hasControlGroups())(
    'holds a guest that floods its CPU to its share, in a group that goes with it',
    async () => {
      const guest = await start({ limits: { cpuCores: 0.25 } });
      await guest.inside('yes >/dev/null 2>&1 &');
      const cpuSeconds = () => readProcessUse(guest.pid)!.cpuMs / 1000;
      const before = cpuSeconds();
      const seconds = await secondsOf(
        (async () => await expect.poll(cpuSeconds, WAIT).toBeGreaterThan(before + 0.5))(),
      );
      expect(cpuSeconds() - before).toBeLessThan(0.25 * seconds + 0.1);

      const [memory, pids] = [groupOf(guest.pid, 'memory'), groupOf(guest.pid, 'pids')];
      const mostBytes = readGroupNumber(
        memory.folders[0],
        memory.version === 1 ? 'memory.limit_in_bytes' : 'memory.max',
      );
      expect([mostBytes / MiB, readGroupNumber(pids.folders[0], 'pids.max')]).toEqual([192 + 3 + 384, 256]);
      await node.remove(guest.id);
      expect([memory, pids].filter(({ folders }) => existsSync(folders[0]))).toEqual([]);
    },
  );

  it('holds a guest that floods its disk to the node’s rate and its own upper, and still captures it', async () => {
    const limits = { upperBytes: 6 * MiB };
    await using guest = await start({ limits });
    const flood = (count: number) => guest.inside(`dd if=/dev/zero of=/flood bs=1M count=${count} oflag=direct 2>&1`);
    expect(await secondsOf(flood(3))).toBeGreaterThan(1.35);
    const cutOff = flood(40).catch(() => 'cut off');
    await expect.poll(async () => (await node.readStats()).fullUppers, WAIT).toBe(1);
    const workspace = dirname(readlinkSync(`/proc/${guest.pid}/cwd`));
    const uppers = readdirSync(workspace)
      .filter((name) => name.startsWith('machine-'))
      .map((name) => statSync(join(workspace, name, 'upper-1')).blocks * 512);
    expect(Math.max(...uppers)).toBeLessThan(limits.upperBytes + 64 * KiB);
    expect(node.usage().isDiskFull).toBe(false);

    const { labels } = await node.snapshot(guest.id, { name: parseRefName('full'), memory: false });
    expect(labels ?? {}).toEqual({});
    await node.pause(guest.id, { wait: true });
    expect(await cutOff).toBe('cut off');
    expect((await node.resume(guest.id)).sandbox.limits).toEqual(limits);
  });

  it('reads no more of a console that is flooded than its rate', async () => {
    await using guest = await start({ limits: { consoleBytesPerSecond: 2 * KiB } });
    const written = async () => Number(/tx:(\d+)/.exec(await guest.inside('cat /proc/tty/driver/serial'))?.[1]);
    const before = await written();
    const startedMs = performance.now();
    await guest.inside('cat /data >/dev/console 2>&1 &');
    await expect.poll(written, WAIT).toBeGreaterThan(before + 3 * KiB);
    // The socket holds some.
    expect((await written()) - before).toBeLessThan((2 * KiB * (performance.now() - startedMs)) / 1000 + 2 * KiB);
  });

  it('takes cold cache back when the host is short, and pauses only what its next call wakes', async () => {
    await using short = await open({ memoryReserve: TiB, reclaimAfter: 0 });
    await using _toBeRemoved = await start({ autoResume: true, onTimeout: 'remove' }, short);
    await using wakeable = await start({ autoResume: true }, short);
    await wakeable.inside('echo remembered >/dev/shm/note');
    await using kept = await start({}, short);
    await expect.poll(() => short.usage().usedMemoryBytes, WAIT).toBeGreaterThan(0);
    await kept.inside('sleep 1; cat /data >/dev/null');
    await expect.poll(() => short.usage().reclaimedBytes, WAIT).toBeGreaterThan(DATA_BYTES / 4);
    await expect.poll(() => short.usage().memoryPauses, WAIT).toBe(1);
    expect(short.list().map(({ state }) => state)).toEqual(['running', 'paused', 'running']);
    expect(await wakeable.inside('cat /dev/shm/note')).toBe('remembered');
  });
});
