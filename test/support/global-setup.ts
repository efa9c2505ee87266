import { execFileSync } from 'node:child_process';
import { existsSync, mkdtempSync, readFileSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { errorMessage, findProgram } from '../../core/index.js';
import { testKernel } from './kernel.js';
import { obtainMinio } from './minio.js';

/** Test files that leave the network cannot fetch these themselves, and any of them may run first. */
async function fetchParts() {
  const canBoot = process.platform === 'linux' && findProgram('qemu-system-x86_64') !== undefined;
  for (const fetched of await Promise.allSettled([canBoot && testKernel(), obtainMinio()])) {
    // The tests that need it fail by themselves, and the others can still run.
    if (fetched.status === 'rejected') console.error(`warning: ${errorMessage(fetched.reason)}`);
  }
}

export async function setup() {
  // A guest has its host's bundle, and no network to fetch from.
  if (!process.env.TEST_IN_GUEST) {
    // Workers, side processes and the command line run from the bundle, so it must match the source.
    execFileSync(process.execPath, ['scripts/build.mjs', '--no-types'], { stdio: 'inherit' });
    await fetchParts();
  }
  // For what several test files share.
  const runDir = mkdtempSync(join(tmpdir(), 'snapyard-run-'));
  process.env.TEST_RUN_DIR = runDir;
  // Node's warnings from every process of the run land here. Users would find them in their logs.
  const warningsPath = join(runDir, 'warnings');
  process.env.NODE_REDIRECT_WARNINGS = warningsPath;
  return () => {
    const warnings = existsSync(warningsPath) ? readFileSync(warningsPath, 'utf8') : '';
    rmSync(runDir, { recursive: true, force: true });
    process.stderr.write(warnings);
    if (warnings === '') return;
    console.error('error: Node gave the warnings above. NODE_OPTIONS=--trace-warnings shows where.');
    process.exitCode = 1;
  };
}
