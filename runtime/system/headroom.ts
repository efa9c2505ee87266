// Work that takes descriptors or threads is refused a little before they run out, so that what runs can go on and be paused.
import { closeSync, existsSync, openSync, readFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { isOutOfDescriptors, unavailable } from '../../core/index.js';

/** A start takes about 15 descriptors and 10 threads, and a pause with its commit about as many again. */
const HEADROOM = 64;

/** Throws the system's own error unless so many descriptors can be opened now. */
export function requireDescriptors(count: number): void {
  const opened: number[] = [];
  try {
    while (opened.length < count) opened.push(openSync('/dev/null', 'r'));
  } finally {
    for (const fd of opened) closeSync(fd);
  }
}

/** How many more threads and processes a process's control groups allow. `membership` is its /proc/PID/cgroup. */
export function tasksLeft(membership: string, root: string): number {
  const [, controller = '', group = '/'] = /^\d+:(pids):(.*)/m.exec(membership) ?? /^0:():(.*)/m.exec(membership) ?? [];
  let left = Infinity;
  for (let folder = join(root, controller, group); folder.startsWith(root); folder = dirname(folder)) {
    if (!existsSync(join(folder, 'pids.max'))) continue;
    const count = (name: string): number =>
      Number(readFileSync(join(folder, name), 'latin1').replace('max', 'Infinity'));
    left = Math.min(left, count('pids.max') - count('pids.current'));
  }
  return left;
}

export function checkHeadroom(): void {
  const refusal = (what: string, limit: string): Error =>
    unavailable(
      'node-full',
      `This node is full: it is nearly out of ${what}.`,
      `Pause or remove a sandbox, or raise ${limit}.`,
    );
  try {
    requireDescriptors(HEADROOM);
  } catch (error) {
    throw isOutOfDescriptors(error) ? refusal('file descriptors', 'the limit on open files (ulimit -n)') : error;
  }
  const membership = existsSync('/proc/self/cgroup') ? readFileSync('/proc/self/cgroup', 'latin1') : '';
  if (tasksLeft(membership, '/sys/fs/cgroup') < HEADROOM) throw refusal('threads', 'its control group’s pids.max');
}
