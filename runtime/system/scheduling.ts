// Who goes first when every core is busy, or memory has run out. It is all advice, so a kernel's refusal is no error.
import { readdirSync, writeFileSync } from 'node:fs';
import { constants, getPriority, setPriority } from 'node:os';
import { errorMessage, log, systemCall } from '../../core/index.js';

const [SYS_SCHED_SETATTR, SCHED_OTHER, SCHED_FLAG_RESET_ON_FORK] = [314, 0, 1];
const SHORTEST_SLICE_NS = 100_000;

const getPolicy = systemCall<[thread: 0]>('int sched_getscheduler(int)');
const setAttributes = systemCall<[call: number, thread: 0, attributes: Buffer, flags: 0]>(
  'long syscall(long, long, void *, long)',
);

function advise(change: () => void): void {
  try {
    change();
  } catch (error) {
    log.debug('A priority was not changed.', { reason: errorMessage(error) });
  }
}

/**
 * Holds a detached child to this niceness, or to our own. Outside a CPU cgroup, Linux shares the cores evenly
 * between sessions and compares niceness only within one, so a new session would otherwise escape it.
 */
export function weighSession(pid: number | undefined, niceness = getPriority()): void {
  if (pid !== undefined && niceness > 0) advise(() => writeFileSync(`/proc/${pid}/autogroup`, String(niceness)));
}

/** If the host runs out of memory after all, the kernel then ends this child, and not the processes that all guests need. */
export function preferForKilling(pid: number | undefined): void {
  if (pid !== undefined) advise(() => writeFileSync(`/proc/${pid}/oom_score_adj`, '1000'));
}

/** Makes a detached child that has just started nicer than this process. */
export function lowerPriority(pid: number, addedNiceness: number): void {
  const niceness = Math.min(constants.priority.PRIORITY_LOW, getPriority() + addedNiceness);
  weighSession(pid, niceness);
  advise(() => {
    // Each thread has a niceness of its own. The first goes before the listing, since later ones inherit from it.
    setPriority(pid, niceness);
    for (const thread of readdirSync(`/proc/${pid}/task`)) setPriority(Number(thread), niceness);
  });
}

/**
 * From Linux 6.12, a thread with short time slices gets a core sooner when it wakes, and no more of it in all.
 * What this thread starts keeps the usual ones. A policy or a higher priority that the operator chose is left alone.
 */
export function askForShortSlices(): void {
  advise(() => {
    if (process.arch !== 'x64' || getPolicy(0) !== SCHED_OTHER || getPriority() < 0) return;
    // A `struct sched_attr`.
    const attributes = Buffer.alloc(48);
    attributes.writeUInt32LE(attributes.length, 0);
    attributes.writeUInt32LE(SCHED_FLAG_RESET_ON_FORK, 8);
    attributes.writeInt32LE(getPriority(), 16);
    attributes.writeUInt32LE(SHORTEST_SLICE_NS, 24);
    setAttributes(SYS_SCHED_SETATTR, 0, attributes, 0);
  });
}
