// Prepares a fresh clone for a task (demo, test or bench): system packages, npm packages, and the build.
// It uses only Node's own modules, because it runs before any package is installed.
import { spawnSync } from 'node:child_process';
import { existsSync, statSync } from 'node:fs';
import { delimiter, dirname, join } from 'node:path';
import { SYSTEM_PACKAGES } from './system-packages.mjs';

function isInstalled(program) {
  const directories = [...(process.env.PATH ?? '').split(delimiter), '/usr/sbin', '/sbin'];
  return program.startsWith('/') ? existsSync(program) : directories.some((path) => existsSync(join(path, program)));
}

/** Runs a program in silence. Gives all that it printed if it fails, and otherwise undefined. */
function failureOf(command, args, environment = {}) {
  const { status, error, stdout, stderr } = spawnSync(command, args, {
    stdio: ['ignore', 'pipe', 'pipe'],
    env: { ...process.env, ...environment },
    maxBuffer: Infinity,
  });
  return status === 0 ? undefined : `${error?.message ?? `${stdout}${stderr}`}\n${command} ${args[0]} failed.`;
}

function stop(message) {
  console.error(message);
  process.exit(6);
}

function step(title, command, args, environment) {
  console.error(title);
  const failure = failureOf(command, args, environment);
  if (failure) stop(failure);
}

function installSystemPackages(task) {
  const missing = Object.entries(SYSTEM_PACKAGES[task]).filter(([program]) => !isInstalled(program));
  if (process.platform !== 'linux' || missing.length === 0) return;
  const packages = [...new Set(missing.map(([, name]) => name))];
  if (!isInstalled('apt-get')) {
    console.error(`These programs are missing, so parts will be left out: ${missing.map(([name]) => name).join(', ')}`);
    return;
  }
  const install = ['install', '-y', '-qq', '--no-install-recommends', ...packages];
  // This package would start a registry that listens on every interface. Tests start their own, on loopback.
  const mask =
    packages.includes('docker-registry') && isInstalled('systemctl') ? ['mask', 'docker-registry.service'] : [];
  if (process.getuid() !== 0) {
    const first = mask.length > 0 ? `systemctl ${mask.join(' ')} && ` : '';
    stop(`Run this once, then try again:\n\n  sudo sh -c '${first}apt-get update && apt-get ${install.join(' ')}'\n`);
  }
  console.error(`Installing ${packages.join(', ')}`);
  // One unreachable source fails the update, although the lists that matter may have arrived.
  const updateFailure = failureOf('apt-get', ['update', '-qq']);
  const maskFailure = mask.length > 0 && failureOf('systemctl', mask);
  if (maskFailure) console.error(maskFailure);
  const failure = failureOf('apt-get', install, { DEBIAN_FRONTEND: 'noninteractive' });
  if (failure) stop([updateFailure, failure].join('\n').trim());
}

/** zstd-napi may have to be compiled. Node's headers usually lie beside it, but node-gyp would download them. */
function localHeaders() {
  const prefix = dirname(dirname(process.execPath));
  const canUse = !process.env.npm_config_nodedir && existsSync(join(prefix, 'include/node/common.gypi'));
  return canUse ? { npm_config_nodedir: prefix } : {};
}

function installNpmPackages() {
  const installed = statSync('node_modules/.package-lock.json', { throwIfNoEntry: false });
  if (installed && installed.mtimeMs >= statSync('package-lock.json').mtimeMs) return;
  step('Installing npm packages', 'npm', ['ci', '--include=dev'], { JOBS: 'max', ...localHeaders() });
}

installSystemPackages(process.argv[2]);
installNpmPackages();
step('Building snapyard', process.execPath, ['scripts/build.mjs']);
