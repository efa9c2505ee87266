import { execFile } from 'node:child_process';
import { mkdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { packagePath } from '../../../core/index.js';

export const SDK_FLOWS = ['e2b', 'e2b-2.50', 'sync', 'async'] as const;

/**
 * Runs a user's program against a server that has `base`, and gives what it printed. It is a process of its own, so
 * that all its threads are in the caller's network namespace, and it refuses to run where there is a route out.
 */
export async function runSdkFlow(
  flow: (typeof SDK_FLOWS)[number],
  { url, key, python, scratchDir }: { url: string; key: string; python: string; scratchDir: string },
) {
  const context = join(scratchDir, 'context');
  mkdirSync(join(context, 'app'), { recursive: true });
  writeFileSync(join(context, 'app/copied.txt'), 'copied\n');
  const [program, script] = flow.startsWith('e2b') ? [process.execPath, 'flow.mjs'] : [python, 'flow.py'];
  const env = { E2B_API_URL: url, E2B_SANDBOX_URL: url, E2B_DOMAIN: 'localhost', E2B_API_KEY: key };
  const args = [packagePath(`test/server/sdk/${script}`), flow, context];
  return (await promisify(execFile)(program, args, { env, timeout: 270_000 })).stdout.trim();
}
