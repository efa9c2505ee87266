import { readFileSync } from 'node:fs';
import { errorCode, PAGE_BYTES } from '../../core/index.js';

const MS_PER_TICK = 10;

export interface ProcessUse {
  cpuMs: number;
  /** The memory that is its own, and that the kernel therefore cannot drop. */
  privateBytes: number;
}

/** Undefined once it has gone. Neither file waits for a lock that a stalled page fault may hold. */
export function readProcessUse(pid: number): ProcessUse | undefined {
  try {
    const status = readFileSync(`/proc/${pid}/stat`, 'latin1');
    // Its name may hold anything.
    const [userTicks = 0, kernelTicks = 0] = status.slice(status.lastIndexOf(')')).split(' ').slice(12, 14).map(Number);
    const [, resident = 0, ofFiles = 0] = readFileSync(`/proc/${pid}/statm`, 'latin1').split(' ').map(Number);
    return { cpuMs: (userTicks + kernelTicks) * MS_PER_TICK, privateBytes: (resident - ofFiles) * PAGE_BYTES };
  } catch (error) {
    if (errorCode(error) === 'ENOENT' || errorCode(error) === 'ESRCH') return undefined;
    throw error;
  }
}

/** Whether its first thread has ended, while others may still be held. */
export function isExiting(pid: number): boolean {
  try {
    return /\) Z [^)]*$/.test(readFileSync(`/proc/${pid}/stat`, 'latin1'));
  } catch {
    // It has gone, or this is asked again.
    return false;
  }
}
