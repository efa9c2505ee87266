import { mkdtemp, readdir } from 'node:fs/promises';
import { join } from 'node:path';
import { errorMessage, log, makeFolder, type Settings } from '../../core/index.js';
import { claimFolder } from '../../runtime/index.js';

/** A folder for one build's downloads and disks. Disposing removes it. */
export interface Staging extends AsyncDisposable {
  dir: string;
}

/** Makes a staging folder, after sweeping away those of builds that died. */
export async function openStaging({ stateDir }: Pick<Settings, 'stateDir'>): Promise<Staging> {
  const parent = join(stateDir, 'staging');
  await makeFolder(parent, 0o700);
  for (const name of await readdir(parent)) {
    try {
      await claimFolder(join(parent, name))?.[Symbol.asyncDispose]();
    } catch (error) {
      log.warn(`The staging folder ${join(parent, name)} could not be swept: ${errorMessage(error)}`);
    }
  }
  for (;;) {
    // Another build's sweep may take the new folder before it is locked.
    const staging = claimFolder(await mkdtemp(join(parent, 'build-')));
    if (staging) return staging;
  }
}
