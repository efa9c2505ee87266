import { execFile } from 'node:child_process';
import { existsSync, mkdirSync, mkdtempSync, renameSync, rmSync } from 'node:fs';
import { homedir } from 'node:os';
import { join } from 'node:path';
import { promisify } from 'node:util';

/** Never one before 2.27, which would call E2B's own service. */
const VERSION = '2.68.0';
const run = promisify(execFile);

/** A Python that has the official SDK. Installing needs the network, so call it before leaving that. It is kept for later runs. */
export async function pythonWithSdk() {
  const parent = join(homedir(), '.cache', 'snapyard-tests');
  const venv = join(parent, `e2b-${VERSION}`);
  if (!existsSync(join(venv, 'bin/python'))) {
    mkdirSync(parent, { recursive: true });
    const fresh = mkdtempSync(`${venv}-`);
    try {
      await run('python3', ['-m', 'venv', fresh]);
      await run(join(fresh, 'bin/python'), [
        '-m',
        'pip',
        'install',
        '--quiet',
        '--only-binary=:all:',
        `e2b==${VERSION}`,
      ]);
      if (!existsSync(venv)) renameSync(fresh, venv);
    } finally {
      rmSync(fresh, { recursive: true, force: true });
    }
  }
  return join(venv, 'bin/python');
}
