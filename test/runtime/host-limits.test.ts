import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { afterEach, beforeEach, describe, expect, it, onTestFinished, vi } from 'vitest';
import { errorCode } from '../../core/index.js';
import { runningVm } from '../../runtime/drivers/running-vm.js';
import { awaitGuest } from '../../runtime/machine/guest-wait.js';
import { openSpare } from '../../runtime/machine/vmm-slot.js';
import { WarmPool } from '../../runtime/machine/warm-pool.js';
import { Capacity } from '../../runtime/sandbox/capacity.js';
import { GuestUse } from '../../runtime/sandbox/guest-use.js';
import { policyOf } from '../../runtime/sandbox/new-sandbox.js';
import { tasksLeft } from '../../runtime/system/headroom.js';
import { scratchDir } from '../support/scratch.js';

vi.mock('../../runtime/machine/vmm-slot.js');

const never = () => new Promise<never>(() => {});

describe('a wait for a guest', () => {
  const wait = (idleMs: () => number) => ({ action: 'sync', silenceMs: 10, idleMs: async () => idleMs() });

  it('goes on while the guest uses its disk, and ends once it is silent', async () => {
    const idleTimes = [0, 0, 0, 10];
    let asking: AbortSignal;
    const waiting = awaitGuest(
      wait(() => idleTimes.shift()),
      (signal) => {
        asking = signal;
        return never();
      },
    );
    await expect(waiting).rejects.toMatchObject({ code: 'agent-timeout' });
    expect([idleTimes, asking.aborted]).toEqual([[], true]);
  });

  it('ends although the guest keeps its disk busy', async () => {
    await expect(
      awaitGuest(
        wait(() => 0),
        never,
      ),
    ).rejects.toThrow('within 0.12 s');
  });
});

describe('a capture', () => {
  beforeEach(() => void vi.useFakeTimers());
  afterEach(() => void vi.useRealTimers());

  /** A VM whose step `slow` takes a minute, the first time. */
  function vmWithSlow(slow: string) {
    const done: string[] = [];
    const step = (name: string) => async () => {
      if (name === slow && !done.includes(name)) await new Promise((resolve) => setTimeout(resolve, 60_000));
      done.push(name);
      return { take: step('take'), finish: step('finish'), ranges: [] };
    };
    const process = { timed: (_, work) => work(), handle: () => ({}) };
    const vm = runningVm(process, { prepareCapture: step('prepare'), pause: step('pause'), resume: step('resume') }, 0);
    const folder = scratchDir();
    const files = { stateFile: join(folder, 'state'), memoryFile: join(folder, 'memory') };
    const capture = () => vm.capture({ ...files, stayPaused: true }).then(() => 'taken', errorCode);
    return { done, capture };
  }

  it.each([
    ['prepare', ['prepare']],
    ['pause', ['prepare', 'pause', 'resume']],
    ['take', ['prepare', 'pause', 'take', 'resume']],
  ])('is given up when the VMM is slow to %s, and is undone before the next', async (slow, undone) => {
    const { done, capture } = vmWithSlow(slow);
    for (const _try of [1, 2]) {
      const outcome = capture();
      await vi.advanceTimersByTimeAsync(15_000);
      expect(await outcome).toBe('vm-stalled');
    }
    await vi.advanceTimersByTimeAsync(30_000);
    expect(await capture()).toBe('taken');
    expect(done).toEqual([...undone, 'prepare', 'pause', 'take', 'finish']);
  });

  it('is not given up once the VMM has done its part', async () => {
    const outcome = vmWithSlow('finish').capture();
    await vi.advanceTimersByTimeAsync(60_000);
    expect(await outcome).toBe('taken');
  });
});

describe('the warm pool', () => {
  beforeEach(() => void vi.useFakeTimers());
  afterEach(() => void vi.useRealTimers());

  it('refills for every size of machine while starts never pause', async () => {
    const spare = () => ({ openedMs: Date.now(), vmm: { exited: never() }, [Symbol.asyncDispose]: async () => {} });
    vi.mocked(openSpare).mockImplementation(async () => spare());
    await using pool = new WarmPool(2);
    const wasWaiting = [];
    for (let start = 0; start < 20; start++) {
      const { openedMs } = await pool.take({ identity: {} }, { size: { cpus: 1 + (start % 2) } });
      wasWaiting.push(openedMs < Date.now());
      await vi.advanceTimersByTimeAsync(100);
    }
    expect(wasWaiting.slice(3)).toEqual(Array(17).fill(true));
  });
});

it.each([
  ['0::/a/b\n', ''],
  ['8:pids:/a/b\n0::/\n', 'pids'],
])('counts the threads that the tightest control group of %j allows', (membership, controller) => {
  const root = mkdtempSync(join(tmpdir(), 'snapyard-test-'));
  onTestFinished(() => rmSync(root, { recursive: true }));
  expect(tasksLeft({ text: membership, root })).toBe(Infinity);
  for (const [group, max, current] of [
    ['a', 500, 470],
    ['a/b', 'max', 20],
  ]) {
    mkdirSync(join(root, controller, group), { recursive: true });
    writeFileSync(join(root, controller, group, 'pids.max'), `${max}\n`);
    writeFileSync(join(root, controller, group, 'pids.current'), `${current}\n`);
  }
  expect(tasksLeft({ text: membership, root })).toBe(30);
});

it('refuses at create a variable with which no command could start', () => {
  const withBytes = (count: number) => () =>
    policyOf({ template: 'base', env: { A: 'x'.repeat(count - 'A=\0'.length) } });
  expect(withBytes(131_072)).not.toThrow();
  expect(withBytes(131_073)).toThrow(/^The variable "A" is over 128.0 KiB/);
});

it('tells an idle guest from a busy one, and counts only the memory that was asked back', () => {
  const use = new GuestUse(0);
  const note = (second: number, cpuMs: number, privateBytes: number) =>
    use.note({ cpuMs, privateBytes }, 1000 * second);
  expect([note(0, 0, 50), note(1, 900, 300), note(2, 950, 280), use.busyAtMs, use.grownBytes]).toEqual([
    0, 0, 0, 1000, 230,
  ]);
  use.beginReclaim(2000);
  expect(note(3, 1900, 100)).toBe(180);
  use.endReclaim();
  expect([note(4, 2500, 60), note(5, 2520, 70), use.busyAtMs, use.grownBytes]).toEqual([40, 0, 1000, 10]);
  expect(note(200, 2600, 65)).toBe(0);
});

describe('admission', () => {
  const space = { hasRoomFor: () => true, checkRoomFor() {}, cover() {} };
  const open = (settings: object) => new Capacity({ maxMemory: 400, memoryReserve: 0, ...settings }, space);

  it('counts what is promised by default, whatever is used', () => {
    const [capacity, owner] = [open({}), {}];
    capacity.reserve(400, owner);
    capacity.noteUse(owner, 10, true);
    expect([capacity.countedMemoryBytes, capacity.hasRoom(1), capacity.isShortOfMemory]).toEqual([400, false, false]);
  });

  it('counts a quarter of a young guest, and then what it uses', () => {
    const [capacity, owners] = [open({ admission: 'used' }), [{}, {}, {}, {}]];
    const releases = owners.map((owner) => capacity.reserve(400, owner));
    for (const owner of owners) capacity.noteUse(owner, 10, false);
    expect(() => capacity.reserve(400)).toThrow('This node is full');
    for (const owner of owners) capacity.noteUse(owner, 10, true);
    expect([capacity.memoryBytes, capacity.hasRoom(400), capacity.hasRoom(401)]).toEqual([1600, true, false]);
    capacity.noteUse(owners[0], 390, true);
    expect([capacity.isShortOfMemory, capacity.hasRoom(4)]).toEqual([true, false]);
    for (const release of releases) release();
    capacity.noteUse(owners[0], 390, true);
    expect([capacity.memoryBytes, capacity.countedMemoryBytes]).toEqual([0, 0]);
  });

  it('starts nothing by use while the host is short', () => {
    expect(open({ admission: 'used', memoryReserve: 2 ** 50 }).hasRoom(4)).toBe(false);
  });
});
