// Earlier commits, built from this repository's history, as peers.
import { mkdtempSync, symlinkSync } from 'node:fs';
import { join } from 'node:path';
import { packagePath } from '../core/index.js';
import { type Finished, runTimed } from './measure.js';

export type Release = (args: string[], environment: NodeJS.ProcessEnv) => Promise<Finished>;

export const obtainFirstRelease = (scratchDir: string): Promise<Release> => obtainBuild('ff5920a', scratchDir);

/** It uses this checkout's packages, so that only snapyard's own code differs. */
export async function obtainBuild(commit: string, scratchDir: string): Promise<Release> {
  const folder = mkdtempSync(join(scratchDir, `${commit}-`));
  symlinkSync(packagePath('node_modules'), join(folder, 'node_modules'));
  const script = 'git -C "$1" archive "$2" | tar -x -C "$3" && "$4" "$3/scripts/build.mjs" --no-types';
  await runTimed('sh', ['-c', script, 'sh', packagePath('.'), commit, folder, process.execPath]);
  return (args, environment) => runTimed(process.execPath, [join(folder, 'dist/snapyard.js'), ...args], environment);
}
