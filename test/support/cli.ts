import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { buffer } from 'node:stream/consumers';
import { packagePath } from '../../core/index.js';

export const PROGRAM = packagePath('dist/snapyard.js');

/** Keeps a bare image name from reaching a public registry, and the user's own logins out of tests. */
function loopbackOnly(home: string) {
  return { SNAPYARD_REGISTRY_MIRRORS_ONLY: 'on', DOCKER_CONFIG: `${home}/docker`, REGISTRY_AUTH_FILE: '' };
}

/** The built program, with all its local state under `home`. */
export function commandLine(home: string, extraEnvironment: Record<string, string> = {}) {
  const inherited = Object.entries(process.env).filter(([name]) => !name.startsWith('SNAPYARD_'));
  const env = { ...Object.fromEntries(inherited), SNAPYARD_HOME: home, ...loopbackOnly(home), ...extraEnvironment };
  const start = (...args: string[]) => spawn(process.execPath, [PROGRAM, ...args], { env, timeout: 280_000 });

  async function run(...args: string[]) {
    const child = start(...args);
    child.stdin.end();
    const [bytes, errors, [status]] = await Promise.all([
      buffer(child.stdout),
      buffer(child.stderr),
      once(child, 'close'),
    ]);
    return { status, bytes, stdout: bytes.toString(), stderr: errors.toString() };
  }

  /** Runs a command that must succeed. */
  async function ok(...args: string[]) {
    const result = await run(...args);
    if (result.status !== 0) throw new Error(`snapyard ${args.join(' ')} exited ${result.status}: ${result.stderr}`);
    return result;
  }

  const json = async (...args: string[]) => JSON.parse((await ok('--json', ...args)).stdout);
  return { env, start, run, ok, json };
}
