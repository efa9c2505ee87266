import { closeSync, fstatSync, openSync } from 'node:fs';
import { errorCode, systemCall } from '../../core/index.js';

const flock = systemCall<[fd: number, operation: number]>('int flock(int, int)');
const [LOCK_EX, LOCK_NB] = [2, 4];

/**
 * Takes a local folder for this process, until it calls the result or dies. Gives undefined when another
 * process has the folder, or has removed it.
 */
export function lockFolder(path: string): (() => void) | undefined {
  let fd: number | undefined;
  try {
    const opened = openSync(path, 'r');
    fd = opened;
    flock(opened, LOCK_EX | LOCK_NB);
    if (fstatSync(opened).nlink > 0) return () => closeSync(opened);
  } catch (error) {
    if (!['EAGAIN', 'ENOENT'].includes(errorCode(error) ?? '')) throw error;
  }
  if (fd !== undefined) closeSync(fd);
  return undefined;
}
