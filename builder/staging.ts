import { closeSync, fstatSync, openSync } from 'node:fs';
import { mkdir, mkdtemp, readdir, rm } from 'node:fs/promises';
import { join } from 'node:path';
import { errorCode, errorMessage, log, type Settings, systemCall } from '../core/index.js';

const flock = systemCall<[fd: number, operation: number]>('int flock(int, int)');
const EXCLUSIVE_WITHOUT_WAITING = 2 | 4;

/** A folder for one build's downloads and disks. Disposing removes it. */
export interface Staging extends AsyncDisposable {
  dir: string;
}

/** The kernel drops the lock when its holder dies, which is how a folder is known to be abandoned. */
function claim(dir: string): Staging | undefined {
  let fd: number | undefined;
  try {
    fd = openSync(dir, 'r');
    flock(fd, EXCLUSIVE_WITHOUT_WAITING);
    if (fstatSync(fd).nlink > 0) return removedOnDispose(dir, fd);
  } catch (error) {
    if (!['ENOENT', 'EAGAIN'].includes(errorCode(error) ?? '')) throw error;
  }
  if (fd !== undefined) closeSync(fd);
  return undefined;
}

function removedOnDispose(dir: string, fd: number): Staging {
  return { dir, [Symbol.asyncDispose]: () => rm(dir, { recursive: true, force: true }).finally(() => closeSync(fd)) };
}

/** Makes a staging folder, after sweeping away those of builds that died. */
export async function openStaging({ stateDir }: Pick<Settings, 'stateDir'>): Promise<Staging> {
  const parent = join(stateDir, 'staging');
  await mkdir(parent, { recursive: true, mode: 0o700 });
  for (const name of await readdir(parent)) {
    try {
      await claim(join(parent, name))?.[Symbol.asyncDispose]();
    } catch (error) {
      log.warn(`The staging folder ${join(parent, name)} could not be swept: ${errorMessage(error)}`);
    }
  }
  for (;;) {
    // Another build's sweep may take the new folder before it is locked.
    const staging = claim(await mkdtemp(join(parent, 'build-')));
    if (staging) return staging;
  }
}
