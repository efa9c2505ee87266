// Earlier commits, built from this repository's history, as peers.
import { existsSync, mkdirSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import { loadSettings, packagePath } from '../core/index.js';
import { type Finished, runTimed } from './measure.js';

export type Release = (args: string[], environment: NodeJS.ProcessEnv) => Promise<Finished>;

export const obtainFirstRelease = (): Promise<Release> => obtainBuild('ff5920a');

/** It is built once, and kept beside the guest kernel. */
export async function obtainBuild(commit: string): Promise<Release> {
  const folder = join(loadSettings().dataDir, `release-${commit}`);
  const program = join(folder, 'dist/snapyard.js');
  if (!existsSync(program)) {
    rmSync(folder, { recursive: true, force: true });
    mkdirSync(folder, { recursive: true });
    const script = 'git -C "$1" archive "$2" | tar -x -C "$3" && cd "$3" && npm ci';
    await runTimed('sh', ['-c', script, 'sh', packagePath('.'), commit, folder]);
  }
  return (args, environment) => runTimed(process.execPath, [program, ...args], environment);
}
