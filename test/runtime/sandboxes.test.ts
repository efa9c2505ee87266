import { execFileSync } from 'node:child_process';
import {
  appendFileSync,
  existsSync,
  mkdirSync,
  readdirSync,
  readFileSync,
  renameSync,
  rmSync,
  statfsSync,
  statSync,
  truncateSync,
  writeFileSync,
} from 'node:fs';
import { setTimeout as delay } from 'node:timers/promises';
import { afterAll, afterEach, beforeAll, describe, expect, it, onTestFinished, vi } from 'vitest';
import { heldDescriptorsOf } from '../../bench/processes.js';
import { toExitEvent } from '../../client/index.js';
import {
  collect,
  ignoreKinds,
  MiB,
  packagePath,
  parseRefName,
  type Settings,
  systemCall,
  unavailable,
} from '../../core/index.js';
import { openNode } from '../../node/index.js';
import { findRecord, listSandboxIds, readSandboxRecord } from '../../repository/index.js';
import { compileGuestProgram } from '../../runtime/compiled-program.js';
import { type CreateOptions, Orchestrator, type TimingEvent } from '../../runtime/index.js';
import { CaptureStore } from '../../runtime/machine/capture-store.js';
import { awaitGuest } from '../../runtime/machine/guest-wait.js';
import { totalBytes } from '../../runtime/system/write-ranges.js';
import { commandLine } from '../support/cli.js';
import { freezableFolder } from '../support/freezable-folder.js';
import { hasPrograms, hasRoot } from '../support/requirements.js';
import { VM_PROGRAMS } from './guest-bench.js';
import { enterOwnHost } from './own-host.js';
import { buildTestTemplate, childrenOf, isAlive, mountsUnder, sh, testHomes } from './test-template.js';

vi.mock('../../runtime/machine/guest-wait.js', { spy: true });

const LIFECYCLES = Number(process.env.TEST_LIFECYCLES ?? 5);
const RLIMIT_NOFILE = 7;
const START_SLEEPER = 'sleep 1000 >/dev/null 2>&1 & echo $! >/sleeper';
const SLEEPER_LIVES = 'kill -0 $(cat /sleeper) 2>/dev/null && echo alive || echo gone';

function failWritesOf({ repository: { backend } }: Orchestrator, id: string) {
  const replaceCell = backend.replaceCell.bind(backend);
  return vi
    .spyOn(backend, 'replaceCell')
    .mockImplementation((key, ...rest) =>
      key.includes(id) ? Promise.reject(new Error('A fault.')) : replaceCell(key, ...rest),
    );
}

/** Leaves this process about `count` free descriptors, until the result is disposed of. */
function leaveDescriptors(count: number) {
  const setLimit = systemCall<[number, number, BigUint64Array | null, BigUint64Array | null]>(
    'int prlimit(int, int, void *, void *)',
  );
  const limits = new BigUint64Array(2);
  setLimit(0, RLIMIT_NOFILE, null, limits);
  const used = new Set(
    readdirSync('/proc/self/fd')
      .map(Number)
      .filter((fd) => existsSync(`/proc/self/fd/${fd}`)),
  );
  let end = 0;
  for (let free = 0; free < count; end++) if (!used.has(end)) free++;
  setLimit(0, RLIMIT_NOFILE, BigUint64Array.of(BigInt(end), limits[1]), null);
  return { [Symbol.dispose]: () => void setLimit(0, RLIMIT_NOFILE, limits, null) };
}

describe.runIf(hasRoot() && hasPrograms(...VM_PROGRAMS))('sandboxes', () => {
  let homes: Awaited<ReturnType<typeof testHomes>>;
  let settings: Settings;
  let node: Orchestrator;
  const buildLog: string[] = [];
  const timings: TimingEvent[] = [];
  const open = async (chosen: Settings) =>
    Orchestrator.open(await openNode(chosen), { onTiming: (event) => timings.push(event) });
  const create = async (options: Partial<CreateOptions> = {}, on = node) =>
    (await on.create({ template: 'base', ...options })).id;
  const inside = (id: string, script: string, on = node) => sh(on.reach(id), script);
  const stateOf = async (id: string) => (await node.get(id)).state;
  const cli = () => commandLine(settings.dataDir, homes.variables);
  const failure = (code: string) => expect.objectContaining({ code });

  const openWith = async (chosen: Settings, stopWaitMs: number) =>
    Orchestrator.open(await openNode(chosen), { stopWaitMs });

  /** Settings whose repository is a file system of its own, and holds `base`. */
  function onOwnFileSystem() {
    const folder = freezableFolder(256 * MiB);
    execFileSync('cp', ['-a', settings.repo, folder.path]);
    return { own: homes.newSettings({ warmPool: 0, repo: folder.path }), folder };
  }

  beforeAll(async () => {
    enterOwnHost();
    homes = await testHomes();
    settings = homes.newSettings({ warmPool: 1, maxSandboxes: 17 });
    const readyCommand = 'test -e /dev/shm/tried || { touch /dev/shm/tried; ss; }';
    await buildTestTemplate(settings, { readyCommand, onOutput: ({ data }) => buildLog.push(String(data)) });
    node = await open(settings);
  });

  afterEach(async () => {
    for (const id of await collect(listSandboxIds(node.repository)))
      await node.remove(id).catch(ignoreKinds('not-found'));
    await vi.waitFor(() => expect(node.usage()).toMatchObject({ pendingCommits: 0, memoryBytes: 0 }), 30_000);
  });

  afterAll(async () => {
    await node?.[Symbol.asyncDispose]();
    expect(mountsUnder(homes.folder)).toEqual([]);
    homes.remove();
  });

  it('keeps a process and an unsynced file through a pause, a restart and a resume', async () => {
    const metadata = JSON.parse('{"__proto__": "kept", "team": "a"}');
    const [paused, running] = await Promise.all([create({ metadata, env: { COLOUR: 'red' } }), create()]);
    for (const id of [paused, running]) await inside(id, `${START_SLEEPER}; echo ${id} >/note`);
    const { vmmPid } = await node.reach(paused);
    expect((await node.pause(paused)).sandbox).toMatchObject({ state: 'paused', checkpoint: { state: 'captured' } });
    expect(isAlive(vmmPid)).toBe(false);
    await expect(node.reach(paused)).rejects.toEqual(failure('sandbox-paused'));
    expect(await node.pause(paused, { wait: true })).toMatchObject({
      changed: false,
      sandbox: { checkpoint: { state: 'committed' } },
    });
    await expect(open(settings)).rejects.toEqual(failure('node-in-use'));

    await node[Symbol.asyncDispose]();
    node = await open(settings);
    expect(node.list().map(({ state, loss }) => [state, loss])).toEqual(Array(2).fill(['paused', undefined]));
    expect(Object.entries((await node.get(paused)).metadata)).toEqual(Object.entries(metadata));
    for (const id of [paused, running]) {
      expect((await node.resume(id)).changed).toBe(true);
      const beforeMs = Date.now();
      const [seconds, ...rest] = (await inside(id, `date +%s; cat /note; ${SLEEPER_LIVES}`)).split('\n');
      expect(rest).toEqual([id, 'alive']);
      expect(Number(seconds)).toBeGreaterThanOrEqual(Math.floor(beforeMs / 1000) - 1);
    }
    expect(await inside(paused, 'echo $COLOUR')).toBe('red');
    expect(new Set(timings.map(({ operation }) => operation))).toEqual(
      new Set(['create', 'capture', 'commit', 'resume']),
    );
  });

  it("forks 16 children that see the parent's state, none of each other's, and their own randomness", async () => {
    const parent = await create({ metadata: { run: '1' } });
    await inside(parent, `${START_SLEEPER}; echo parent >/note`);
    await expect(node.fork(parent, { count: 101 })).rejects.toEqual(failure('bad-fork-count'));
    const children = (await node.fork(parent, { count: 16 })).map(
      (result) => result.sandbox ?? expect.fail(result.error.message),
    );
    expect(children[0]).toMatchObject({ forkedFrom: parent, metadata: { run: '1' }, memoryBytes: 192 * MiB });
    expect(new Set(children.map(({ tokens }) => tokens.access)).size).toBe(16);
    await expect(create()).rejects.toEqual(failure('node-full'));

    const draw = ({ id }) => inside(id, 'head -c 16 /dev/urandom | md5sum; hostname >>/note; sync');
    expect(new Set(await Promise.all(children.map(draw))).size).toBe(16);
    const look = ({ id }) => inside(id, `echo 3 >/proc/sys/vm/drop_caches; cat /note; ${SLEEPER_LIVES}`);
    expect(await Promise.all(children.map(look))).toEqual(children.map(({ id }) => `parent\n${id}\nalive`));
    expect(await look({ id: parent })).toBe('parent\nalive');
  });

  it('pauses or removes at the end of the TTL, and wakes on request one that asked for it', async () => {
    const [pausing, removing] = await Promise.all([
      create({ autoResume: true }),
      create({ onTimeout: 'remove', ttlMs: 300 }),
    ]);
    await inside(pausing, START_SLEEPER);
    const { endMs } = (await node.resume(pausing, { ttlMs: 1 })).sandbox;
    expect(endMs).toBeGreaterThan(Date.now() + 100_000);
    await node.setTtl(pausing, 1000);
    await vi.waitFor(async () => expect(await stateOf(pausing)).toBe('paused'), 20_000);
    await expect(node.get(removing)).rejects.toEqual(failure('sandbox-not-found'));
    expect(await inside(pausing, SLEEPER_LIVES)).toBe('alive');
    expect((await node.metrics(pausing))[0]).toMatchObject({ cpuCount: 1, memoryTotal: expect.any(Number) });
    await expect(node.setTtl(pausing, -1)).rejects.toEqual(failure('bad-ttl'));
  });

  it('takes snapshots that build on each other, with or without memory, and survives a prune', async () => {
    const id = await create();
    const write = (name: string) =>
      inside(id, `dd if=/dev/urandom of=/${name} bs=64k count=16 2>/dev/null; md5sum /${name}`);
    const sums = [await write('one')];
    await inside(id, START_SLEEPER);
    const first = await node.snapshot(id, { name: parseRefName('first'), labels: { step: '1' } });
    sums.push(await write('two'));
    const diskOnly = await node.snapshot(id, { name: parseRefName('files'), memory: false });
    sums.push(await write('three'));
    const second = await node.snapshot(id, { name: parseRefName('second') });
    expect([first.labels, second.labels, second.parent]).toEqual([{ step: '1' }, undefined, first.id]);
    expect(Object.keys(diskOnly.parts).sort()).toEqual(['disk', 'initrd', 'kernel']);
    const booting = create({ template: 'files' });
    const paused = await create({ template: 'second' });
    await node.pause(paused, { wait: true });
    const named = await node.snapshot(paused, { name: parseRefName('at-rest') });
    expect(named.id).toBe((await node.get(paused)).checkpoint.id);
    const booted = await booting;

    const template = await cli().json('inspect', 'base');
    await cli().ok('rm', 'base', 'first', 'second', 'files', 'at-rest');
    await cli().ok('prune', '--grace', '0s');
    await node.resume(paused);
    const check = `echo 3 >/proc/sys/vm/drop_caches; md5sum /one /two /three 2>/dev/null; ${SLEEPER_LIVES}`;
    for (const each of [id, paused]) expect(await inside(each, check)).toBe([...sums, 'alive'].join('\n'));
    expect(await inside(booted, 'md5sum /one /two; ls /three 2>/dev/null; pidof sleep; true')).toBe(
      sums.slice(0, 2).join('\n'),
    );
    await cli().ok('tag', template.id, 'base');
  });

  it('reports a sandbox whose VM dies as lost, or rolls it back, as it chose', async () => {
    const [reported, rolled] = await Promise.all([create(), create({ onLoss: 'roll-back' })]);
    await inside(rolled, 'echo saved >/note');
    await node.snapshot(rolled, { name: parseRefName('saved') });
    await inside(rolled, 'echo later >/note');
    for (const id of [reported, rolled]) process.kill((await node.reach(id)).vmmPid, 'SIGKILL');
    await vi.waitFor(() => expect(node.usage()).toMatchObject({ running: 0, paused: 1, lost: 1 }), 10_000);
    await expect(node.resume(reported)).rejects.toEqual(failure('sandbox-lost'));
    expect((await node.resume(rolled)).sandbox.loss?.reason).toContain('The VM has ended');
    expect(await inside(rolled, 'cat /note')).toBe('saved');
  });

  it('ends racing calls in a valid state', async () => {
    const id = await create();
    await inside(id, 'echo kept >/note');
    const [paused, [child]] = await Promise.all([node.pause(id), node.fork(id, {}), node.pause(id)]);
    expect([paused.changed, await stateOf(id)]).toEqual([true, 'paused']);
    expect(await inside(child.sandbox.id, 'cat /note')).toBe('kept');

    const resumes = await Promise.all([node.resume(id), node.resume(id)]);
    expect(resumes.map(({ changed }) => changed).sort()).toEqual([false, true]);
    await node.pause(id, { wait: true });
    const calls = [
      node.resume(id),
      delay(30).then(() => node.remove(id)),
      node.pause(child.sandbox.id),
      node.remove(child.sandbox.id),
    ];
    for (const outcome of await Promise.allSettled(calls)) {
      if (outcome.status === 'rejected') expect(outcome.reason).toEqual(failure('sandbox-not-found'));
    }
    expect([node.list(), await collect(listSandboxIds(node.repository))]).toEqual([[], []]);
  });

  it('lets exactly one node take a committed pause, and drains to another', async () => {
    await using other = await open(homes.newSettings({ warmPool: 0 }));
    const id = await create();
    await inside(id, START_SLEEPER);
    await expect(other.resume(id)).rejects.toEqual(failure('sandbox-elsewhere'));
    await node.pause(id, { wait: true });
    const outcomes = await Promise.allSettled([node.resume(id), other.resume(id)]);
    expect(outcomes.map(({ status }) => status).sort()).toEqual(['fulfilled', 'rejected']);
    expect(outcomes.find(({ status }) => status === 'rejected').reason).toEqual(failure('sandbox-elsewhere'));
    expect(node.usage().running + other.usage().running).toBe(1);

    if (outcomes[0].status === 'fulfilled') await node.pause(id, { wait: true });
    await other.resume(id);
    expect(await node.get(id)).toMatchObject({ node: other.id, state: 'running' });
    await other.drain();
    expect([other.list(), (await node.get(id)).node]).toEqual([[], null]);
    await expect(create({}, other)).rejects.toEqual(failure('node-draining'));
    await node.resume(id);
    expect(await inside(id, SLEEPER_LIVES)).toBe('alive');

    await using third = await open(homes.newSettings({ warmPool: 0 }));
    await node.pause(id, { wait: true });
    await third.remove(id);
    await expect(node.remove(id)).rejects.toEqual(failure('sandbox-not-found'));
  });

  it('lets no node commit for a sandbox that was taken from it', async () => {
    await using frozen = await open(homes.newSettings({ warmPool: 0, logLevel: 'silent' }));
    const id = await create({ onLoss: 'roll-back' }, frozen);
    await inside(id, 'echo stale >/note', frozen);
    const adopted = await node.adopt(id);
    expect(adopted).toMatchObject({
      state: 'paused',
      node: node.id,
      loss: { reason: expect.stringContaining(frozen.id) },
    });
    const calls = [
      frozen.snapshot(id, { name: parseRefName('stale'), memory: false }),
      frozen.pause(id),
      frozen.pause(id, { wait: true }),
    ];
    const [named, , waited] = await Promise.allSettled(calls);
    expect([named.reason, waited.reason]).toEqual(Array(2).fill(failure('sandbox-elsewhere')));
    await vi.waitFor(() => expect(frozen.usage()).toMatchObject({ running: 0, memoryBytes: 0 }), 10_000);
    expect((await cli().run('inspect', 'stale')).status).toBe(3);
    expect((await node.get(id)).checkpoint).toEqual(adopted.checkpoint);
  });

  it('costs each snapshot of the disk only its own writes, and keeps the memory that a later pause lies over', async () => {
    const own = homes.newSettings({ warmPool: 0, logLevel: 'silent' });
    const first = await Orchestrator.open(await openNode(own), { stopWaitMs: 1 });
    onTestFinished(() => first[Symbol.asyncDispose]());
    const id = await create({}, first);
    await inside(id, `${START_SLEEPER}; dd if=/dev/urandom of=/big bs=1M count=8; sync`, first);
    await first.snapshot(id, { name: parseRefName('step') });
    using commit = vi.spyOn(CaptureStore.prototype, 'commit');
    for (const mebibytes of [6, 1, 1]) {
      await inside(id, `dd if=/dev/urandom of=/big bs=1M count=${mebibytes} conv=notrunc`, first);
      await first.snapshot(id, { name: parseRefName('step'), memory: false });
    }
    const diskBytes = commit.mock.calls.map(([{ parts }]) => totalBytes(parts.disk.layers.flatMap((l) => l.ranges)));
    expect(diskBytes.map((bytes) => Math.floor(bytes / MiB))).toEqual([6, 1, 1]);
    expect(
      Number.parseInt(execFileSync('du', ['-sxk', '--exclude=reserve', own.stateDir], { encoding: 'utf8' }), 10),
    ).toBeLessThan(1024);

    const sum = await inside(id, 'md5sum /big', first);
    commit.mockRejectedValue(unavailable('away', 'Away.', ''));
    await first[Symbol.asyncDispose]();
    commit.mockRestore();
    await cli().ok('rm', 'step');
    await cli().ok('prune', '--grace', '0s');
    {
      await using restarted = await open(own);
      await restarted.pause(id, { wait: true });
    }
    await node.resume(id);
    expect(await inside(id, `echo 3 >/proc/sys/vm/drop_caches; md5sum /big; ${SLEEPER_LIVES}`)).toBe(`${sum}\nalive`);
  });

  it('lets a guest run on when its pause finds the state directory full and no reserve, and misses nothing afterwards', async () => {
    const cramped = homes.newSettings({ warmPool: 0, stateReserve: 0 });
    mkdirSync(cramped.stateDir, { recursive: true });
    execFileSync('mount', ['-t', 'tmpfs', '-o', 'size=64M', 'state', cramped.stateDir]);
    onTestFinished(() => void execFileSync('umount', ['--lazy', cramped.stateDir]));
    await using small = await open(cramped);
    const id = await create({}, small);
    await inside(id, `${START_SLEEPER}; echo one >/note; sync`, small);
    const { bavail, bsize } = statfsSync(cramped.stateDir);
    writeFileSync(`${cramped.stateDir}/filler`, Buffer.alloc(bavail * bsize - MiB / 4));
    await expect(small.pause(id)).rejects.toThrow(/space/);
    // With no block left, it is the VMM that fails to write.
    expect(() => appendFileSync(`${cramped.stateDir}/filler`, Buffer.alloc(MiB))).toThrow(/ENOSPC/);
    await expect(small.pause(id)).rejects.toMatchObject({
      code: 'disk-full',
      message: expect.stringContaining(cramped.stateDir),
    });
    rmSync(`${cramped.stateDir}/filler`);
    await inside(id, 'echo two >/other; sync', small);
    await small.pause(id, { wait: true });
    await node.resume(id);
    expect(await inside(id, `echo 3 >/proc/sys/vm/drop_caches; cat /note /other; ${SLEEPER_LIVES}`)).toBe(
      'one\ntwo\nalive',
    );
  });

  it('does not take a repository folder that has vanished for the removal of its sandboxes', async () => {
    const id = await create();
    await node.pause(id, { wait: true });
    renameSync(settings.repo, `${settings.repo}.away`);
    const state = await stateOf(id).finally(() => renameSync(`${settings.repo}.away`, settings.repo));
    expect([state, node.list().length]).toEqual(['paused', 1]);
  });

  it('keeps a captured pause through a start that finds its repository folder not mounted', async () => {
    const own = homes.newSettings({ warmPool: 0, logLevel: 'silent' });
    const first = await Orchestrator.open(await openNode(own), { stopWaitMs: 1 });
    const id = await create({}, first);
    await inside(id, 'echo kept >/note', first);
    {
      using _outage = vi.spyOn(CaptureStore.prototype, 'commit').mockRejectedValue(unavailable('away', 'Away.', ''));
      await first[Symbol.asyncDispose]();
    }
    renameSync(own.repo, `${own.repo}.away`);
    await expect(open(own).finally(() => renameSync(`${own.repo}.away`, own.repo))).rejects.toEqual(
      failure('store-away'),
    );

    await using restarted = await open(own);
    await restarted.resume(id);
    expect(await inside(id, 'cat /note', restarted)).toBe('kept');
  });

  it('never names a snapshot whose caller was told that it failed', async () => {
    const id = await create();
    using _fault = vi.spyOn(CaptureStore.prototype, 'commit').mockRejectedValueOnce(new Error('A fault.'));
    await expect(node.snapshot(id, { name: parseRefName('failed') })).rejects.toThrow('A fault.');
    await vi.waitFor(() => expect(node.usage().pendingCommits).toBe(0), 60_000);
    expect([(await node.get(id)).checkpoint.state, (await cli().run('inspect', 'failed')).status]).toEqual([
      'committed',
      3,
    ]);
  });

  it('ends the TTL of a guest that cannot close its disk', async () => {
    const id = await create({ onTimeout: 'pause-disk' });
    vi.spyOn((await node.reach(id)).agent, 'quiesce').mockRejectedValue(new Error('The disk is busy.'));
    await node.setTtl(id, 0);
    await vi.waitFor(async () => expect(await stateOf(id)).toBe('paused'), 30_000);
  });

  it('drains the others while guests hang', async () => {
    await using own = await open(homes.newSettings({ warmPool: 0 }));
    await Promise.all(Array.from({ length: 4 }, () => create({}, own)));
    const hung = await Promise.all(own.list().map(async ({ id }) => (await own.reach(id)).vmmPid));
    const healthy = await create({}, own);
    for (const pid of hung) process.kill(pid, 'SIGSTOP');
    const draining = own.drain();
    await vi
      .waitFor(async () => expect((await own.get(healthy)).state).toBe('paused'), 30_000)
      .finally(() => hung.map((pid) => process.kill(pid, 'SIGCONT')));
    await draining;
  });

  it.each([
    ['commit', () => vi.spyOn(CaptureStore.prototype, 'commit').mockRejectedValue(new Error('A fault.'))],
    ['record', failWritesOf],
  ])('ends a drain with the cause when a %s keeps failing, and releases the other sandboxes', async (_, fail) => {
    await using own = await open(homes.newSettings({ warmPool: 0 }));
    const [stuck, healthy] = await Promise.all([create({}, own), create({}, own)]);
    await own.pause(healthy, { wait: true });
    {
      using _fault = fail(own, stuck);
      await expect(own.drain()).rejects.toThrow('A fault.');
      await expect(own.pause(stuck, { wait: true })).rejects.toThrow('A fault.');
      expect([(await node.get(stuck)).node, (await node.get(healthy)).node]).toEqual([own.id, null]);
    }
    await vi.waitFor(() => own.drain(), 90_000);
    expect(await node.get(stuck)).toMatchObject({ node: null, state: 'paused', checkpoint: { state: 'committed' } });
  });

  it('shows in the log of a build why its ready command fails', () => {
    expect(buildLog).toEqual([expect.stringMatching(/^The ready command exits with 127.*ss: not found\n$/)]);
  });

  it('gives the disk of a named snapshot all that was written, whether the sandbox runs or is paused', async () => {
    const id = await create();
    await inside(id, 'echo running >/answer');
    const ofRunning = await node.snapshot(id, { name: parseRefName('of-running') });
    await inside(id, 'echo paused >/answer');
    const { checkpoint } = (await node.pause(id)).sandbox;
    const ofPaused = await node.snapshot(id, { name: parseRefName('of-paused') });
    const answerOn = async (template: string) => inside(await create({ template, memory: false }), 'cat /answer; true');
    expect(await Promise.all(['of-running', 'of-paused'].map(answerOn))).toEqual(['running', 'paused']);
    expect([ofRunning.labels, ofPaused.labels, 'memory' in ofPaused.parts]).toEqual([undefined, undefined, true]);
    expect(await node.get(id)).toMatchObject({ state: 'paused', checkpoint: { id: checkpoint.id } });
  });

  it('pauses a guest in a real-time busy loop with its memory, marks its snapshot as not synced, and keeps it through a resume that fails', async () => {
    const program = `${homes.folder}/real-time-loop`;
    await compileGuestProgram([packagePath('test/runtime/real-time-loop.c')], program);
    const startLooping = async () => {
      const id = await create({ onTimeout: 'pause-disk' });
      const machine = await node.reach(id);
      await using files = await machine.agent.files();
      await files.write('/loop', readFileSync(program), { mode: 0o755 });
      await sh(machine, 'echo kept >/note; sync; echo -1 >/proc/sys/kernel/sched_rt_runtime_us');
      const loop = await machine.spawn({ argv: ['/loop'], stdin: true });
      // It speaks once it has its priority.
      await loop.output().next();
      await Promise.race([loop.write(Buffer.from('x')).catch(() => {}), delay(1000)]);
      return id;
    };
    const [expiring, named] = await Promise.all([startLooping(), startLooping()]);
    await node.setTtl(expiring, 0);
    const record = await node.snapshot(named, { name: parseRefName('stuck'), memory: false });
    await node.remove(named);
    expect(record.labels).toEqual({ 'snapyard.unsynced': 'true' });
    const { checkpoint } = (await node.pause(expiring, { wait: true })).sandbox;
    expect(Object.keys((await findRecord(node.repository, checkpoint.id)).parts)).toContain('memory');

    vi.mocked(awaitGuest).mockImplementationOnce((wait, ask) => {
      expect(wait.silenceMs).toBe(30_000);
      return awaitGuest({ ...wait, silenceMs: 2000 }, ask);
    });
    await expect(node.resume(expiring)).rejects.toMatchObject({
      code: 'agent-timeout',
      hint: expect.stringContaining('--boot'),
    });
    const kept = await node.get(expiring);
    expect([kept.state, kept.checkpoint, kept.loss]).toEqual(['paused', checkpoint, undefined]);
    expect(node.usage().memoryBytes).toBe(0);
    await node.resume(expiring, { memory: false });
    expect(await inside(expiring, 'cat /note')).toBe('kept');
  });

  it('makes the disk writable again after the restore of a guest that was asked to close it', async () => {
    const id = await create();
    const { agent } = await node.reach(id);
    const quiesce = agent.quiesce.bind(agent);
    const silence = unavailable('agent-timeout', 'No answer.', '');
    vi.spyOn(agent, 'quiesce').mockImplementation(() => quiesce().then(() => Promise.reject(silence)));
    vi.spyOn(agent, 'reopen').mockRejectedValue(silence);
    await node.pause(id, { memory: false });
    await node.resume(id);
    expect(await inside(id, 'echo open >/note; cat /note /proc/1/comm')).toMatch(/^open\n./);
  });

  it('says that a command was killed for memory, and says so of no other', async () => {
    const machine = await node.reach(await create());
    const run = (script: string) => machine.run({ argv: ['sh', '-c', script] });
    expect(toExitEvent(await run('exec tail /dev/zero')).error).toBe('signal: killed (the guest ran out of memory)');
    expect(await run('tail /dev/zero; exit $?')).toMatchObject({ status: 137, outOfMemory: true });
    expect(toExitEvent(await run('kill -9 $$')).error).toBe('signal: killed');
    expect(toExitEvent(await run('exit 137')).error).toBe('exit status 137');
  });

  it('refuses starts by name as descriptors run out, pauses all the same, and goes on afterwards', async () => {
    const id = await create();
    const machine = await node.reach(id);
    {
      using _limit = leaveDescriptors(0);
      const runs = await Promise.allSettled(Array.from({ length: 8 }, () => sh(machine, 'true')));
      expect(runs.at(-1).reason).toEqual(failure('out-of-descriptors'));
      await expect(node.setNetwork(id, { internet: false })).rejects.toThrow();
    }
    {
      using _limit = leaveDescriptors(40);
      await expect(create({ memory: false })).rejects.toThrow('nearly out of file descriptors');
      await node.pause(id);
    }
    await node.resume(id);
    expect(await inside(id, 'echo well')).toBe('well');
  });

  it('tries a failed pause again while it stops, and names the sandboxes that it loses', async () => {
    const own = await openWith(homes.newSettings({ warmPool: 0, logLevel: 'silent' }), 4000);
    const [saved, lost] = await Promise.all([create({}, own), create({}, own)]);
    const full = unavailable('disk-full', 'No space is left.', '');
    vi.spyOn(await own.reach(saved), 'capture')
      .mockRejectedValueOnce(full)
      .mockRejectedValueOnce(full);
    vi.spyOn(await own.reach(lost), 'capture').mockRejectedValue(full);
    await expect(own[Symbol.asyncDispose]()).rejects.toMatchObject({
      code: 'sandboxes-not-paused',
      message: expect.stringMatching(`checkpoint: ${lost}. No space is left in the state directory`),
    });
    expect((await own.get(saved)).state).toBe('paused');
    for (const id of [saved, lost]) await node.adopt(id);
  });

  it('fails a snapshot at once when the repository is full, and commits its capture when there is room', async () => {
    const { own } = onOwnFileSystem();
    const filler = `${own.repo}/../filler`;
    await using cramped = await open(own);
    const id = await create({}, cramped);
    await inside(id, 'head -c 4000000 /dev/urandom >/data', cramped);
    const { bfree, bsize } = statfsSync(own.repo);
    // Root may also use the reserved blocks, and ext4 keeps a few more to itself.
    expect(() => execFileSync('fallocate', ['-l', String(bfree * bsize), filler], { stdio: 'ignore' })).toThrow();
    truncateSync(filler, statSync(filler).size - MiB);
    await expect(cramped.snapshot(id, { name: parseRefName('large') })).rejects.toEqual(failure('disk-full'));
    const { checkpoint } = await cramped.get(id);
    expect(checkpoint.state).toBe('captured');
    rmSync(filler);
    await vi.waitFor(
      async () => expect((await cramped.get(id)).checkpoint).toEqual({ ...checkpoint, state: 'committed' }),
      60_000,
    );
  });

  it('pauses, removes and stops while the repository folder is frozen', async () => {
    const { own, folder } = onOwnFileSystem();
    const stalled = await openWith(own, 200);
    const [paused, removed, running] = await Promise.all([1, 2, 3].map(() => create({}, stalled)));
    const frozen = await folder.freeze();
    // Each of these starts a write that does not return.
    for (const id of [paused, removed, running]) await stalled.setTtl(id, 200_000);
    await stalled.pause(paused);
    await stalled.remove(removed);
    await stalled[Symbol.asyncDispose]();
    expect(frozen.isFrozen()).toBe(true);
    await folder.thaw();
    await using restarted = await open(own);
    const states = Object.fromEntries(restarted.list().map(({ id, state }) => [id, state]));
    expect(states).toEqual({ [paused]: 'paused', [running]: 'paused' });
  });

  it('refuses a second daemon with its node id, before that touches a sandbox', async () => {
    const id = await create();
    await expect(open(homes.newSettings({ nodeId: node.id }))).rejects.toEqual(failure('node-id-taken'));
    expect((await readSandboxRecord(node.repository, id))?.data).toMatchObject({ state: 'running' });
  });

  it('leaks no process, mount, descriptor or file', { timeout: 60_000 + LIFECYCLES * 10_000 }, async () => {
    const holdings = () => ({
      processes: childrenOf(process.pid),
      // A namespace is held by a descriptor or a process, and has no name.
      descriptors: heldDescriptorsOf(process.pid),
      mounts: mountsUnder(homes.folder),
      files: readdirSync(settings.stateDir, { recursive: true, encoding: 'utf8' }).filter(
        (path) => !path.includes('/mount/'),
      ),
    });
    const cycle = async () => {
      const id = await create();
      await node.pause(id);
      await node.resume(id);
      await inside(id, 'echo x >/note');
      await node.remove(id);
    };
    const settled = async () => {
      await vi.waitFor(() => expect(node.usage().pendingCommits).toBe(0), 30_000);
      await delay(1500);
      return holdings();
    };
    await cycle();
    const before = await settled();
    for (let count = 0; count < LIFECYCLES; count++) await cycle();
    await settled();
    await vi.waitFor(() => {
      for (const [kind, held] of Object.entries(holdings())) {
        const added = held.filter((each) => !before[kind].includes(each));
        expect(held.length, `${kind}, with these new: ${added}`).toBeLessThanOrEqual(before[kind].length);
      }
    }, 10_000);
  });
});
