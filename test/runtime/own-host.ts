import { execFileSync } from 'node:child_process';
import { systemCall } from '../../core/index.js';

const CLONE_NEWNET = 0x4000_0000;

/** Runs `ip` commands in this thread's namespace. */
export function ip(...commands: string[]) {
  return execFileSync('ip', ['-batch', '-'], { input: `${commands.join('\n')}\n`, encoding: 'utf8' });
}

/** Moves the rest of this test file, and all it spawns, to a network namespace with no route out. */
export function enterOwnHost() {
  systemCall<[number]>('int unshare(int)')(CLONE_NEWNET);
  if (ip('link set lo up', 'route show') !== '') throw new Error('The test is not alone in its namespace.');
}
