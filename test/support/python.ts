// Python packages for tests, each set in an environment of its own that is kept for later runs.
import { execFile } from 'node:child_process';
import { existsSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { promisify } from 'node:util';
import { getFromConda } from './conda.js';

const run = promisify(execFile);

/** Gives its folder of programs. Installing needs the network, so call it before leaving that. */
export async function installPython(...packages: string[]) {
  const [python, uv] = await Promise.all([getFromConda('python3.12', 'python=3.12'), getFromConda('uv', 'uv')]);
  const venv = join(dirname(uv!), packages.join().replace(/\W+/g, '-'));
  if (!existsSync(join(venv, 'installed'))) {
    await run(uv!, ['venv', '--quiet', '--clear', '--python', python!, venv]);
    await run(uv!, ['pip', 'install', '--quiet', '--native-tls', '--python', join(venv, 'bin/python'), ...packages]);
    writeFileSync(join(venv, 'installed'), '');
  }
  return join(venv, 'bin');
}

/** Points a framework at the daemon, and turns off what it would send elsewhere. */
export function frameworkEnvironment(home: string, daemon: { url: string; key: string }) {
  return {
    HOME: home,
    PATH: process.env.PATH,
    E2B_API_URL: daemon.url,
    E2B_SANDBOX_URL: daemon.url,
    E2B_API_KEY: daemon.key,
    HARBOR_TELEMETRY: 'off',
    DO_NOT_TRACK: '1',
    LITELLM_LOCAL_MODEL_COST_MAP: 'True',
    HF_HUB_OFFLINE: '1',
  };
}
