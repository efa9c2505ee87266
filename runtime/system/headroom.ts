// Work that takes descriptors or threads is refused a little before they run out, so that what runs can go on and be paused.
import { closeSync, openSync } from 'node:fs';
import { isOutOfDescriptors, unavailable } from '../../core/index.js';
import { groupsOf, type Membership, ownMembership, readGroupNumber } from './own-groups.js';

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

/** How many more threads and processes a process's control groups allow. */
export function tasksLeft(membership: Membership): number {
  const left = groupsOf(membership, 'pids').folders.map((folder) => {
    const most = readGroupNumber(folder, 'pids.max');
    return most === Infinity ? most : most - readGroupNumber(folder, 'pids.current');
  });
  return Math.min(...left);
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
  if (tasksLeft(ownMembership()) < HEADROOM) throw refusal('threads', 'its control group’s pids.max');
}
