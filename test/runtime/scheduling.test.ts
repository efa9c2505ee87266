import { execFileSync, spawn } from 'node:child_process';
import { once } from 'node:events';
import { existsSync, readdirSync, readFileSync } from 'node:fs';
import { getPriority, release } from 'node:os';
import { expect, it, onTestFinished } from 'vitest';
import { askForShortSlices, lowerPriority } from '../../runtime/system/scheduling.js';
import { hasRoot } from '../support/requirements.js';

const hasOwnSlices = release().localeCompare('6.12', 'en', { numeric: true }) >= 0 && existsSync('/proc/self/sched');

// Without root, the kernel takes only ten changes of a session's weight a second, from all users together.
it.runIf(hasRoot())("lowers each of a child's threads, and its session where that has a weight", async () => {
  const child = spawn(process.execPath, ['-e', 'console.log(); process.stdin.resume()'], { detached: true });
  onTestFinished(() => void child.kill());
  await once(child.stdout, 'data');
  lowerPriority(child.pid!, 5);

  const niceness = Math.min(19, getPriority() + 5);
  const threads = readdirSync(`/proc/${child.pid}/task`);
  expect([...new Set(threads.map((thread) => getPriority(Number(thread))))]).toEqual([niceness]);
  const session = `/proc/${child.pid}/autogroup`;
  if (existsSync(session)) expect(readFileSync(session, 'utf8')).toContain(`nice ${niceness}`);
});

it.runIf(hasOwnSlices)('shortens the time slices of the thread that asks, and not of what it starts', () => {
  const sliceNs = (report: string) => Number(/^se\.slice\s*:\s*(\d+)/m.exec(report)?.[1]);
  askForShortSlices();
  expect(sliceNs(readFileSync('/proc/thread-self/sched', 'utf8'))).toBe(100_000);
  expect(sliceNs(execFileSync('cat', ['/proc/self/sched'], { encoding: 'utf8' }))).toBeGreaterThan(100_000);
});
