import { execFileSync } from 'node:child_process';
import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';

export function setup() {
  // Workers, side processes and the command line run from the bundle, so it must match the source.
  execFileSync(process.execPath, ['scripts/build.mjs', '--no-types'], { stdio: 'inherit' });
  // For what several test files share.
  const runDir = mkdtempSync(join(tmpdir(), 'snapyard-run-'));
  process.env.TEST_RUN_DIR = runDir;
  return () => rmSync(runDir, { recursive: true, force: true });
}
