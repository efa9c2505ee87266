// Release 0.1.0, built from this repository's history, as a peer.
import { existsSync, mkdirSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import { loadSettings, packagePath } from '../core/index.js';
import { type Finished, runTimed } from './measure.js';

const COMMIT = 'ff5920a';

export type Release = (args: string[], environment: NodeJS.ProcessEnv) => Promise<Finished>;

/** It is built once, and kept beside the guest kernel. */
export async function obtainFirstRelease(): Promise<Release> {
  const folder = join(loadSettings().dataDir, `release-${COMMIT}`);
  const program = join(folder, 'dist/snapyard.js');
  if (!existsSync(program)) {
    rmSync(folder, { recursive: true, force: true });
    mkdirSync(folder, { recursive: true });
    const script = 'git -C "$1" archive "$2" | tar -x -C "$3" && cd "$3" && npm ci';
    await runTimed('sh', ['-c', script, 'sh', packagePath('.'), COMMIT, folder]);
  }
  return (args, environment) => runTimed(process.execPath, [program, ...args], environment);
}
