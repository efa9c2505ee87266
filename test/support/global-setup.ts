import { execFileSync } from 'node:child_process';

// Workers, side processes and the command line run from the bundle, so it must match the source.
export function setup() {
  execFileSync(process.execPath, ['scripts/build.mjs', '--no-types'], { stdio: 'inherit' });
}
