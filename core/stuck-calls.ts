// Node waits for its pool's threads before it exits, so one call to a file system that never answers would keep it alive.
import { systemCall } from './syscalls.js';

const CHECK_MS = 500;
/** Unlike `process.exit`, it waits for no thread. */
export const exitNow = systemCall<[status: number]>('void _exit(int)');
let stuckCalls = 0;

/** Lets `process.exit` end the process although a call holds a thread. Call the result when that has returned. */
export function noteStuckCall(): () => void {
  if (stuckCalls++ === 0) process.on('exit', exitNow);
  return () => {
    if (--stuckCalls === 0) process.off('exit', exitNow);
  };
}

/** For a program whose work is done. */
export function exitDespiteStuckCalls(): void {
  setInterval(() => stuckCalls > 0 && process.exit(), CHECK_MS).unref();
}
