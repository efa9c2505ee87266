// Makes the demo's image out of packages that the distribution has installed, with no network and no root.
import { execFileSync } from 'node:child_process';
import {
  chmodSync,
  copyFileSync,
  cpSync,
  existsSync,
  mkdirSync,
  readdirSync,
  symlinkSync,
  writeFileSync,
} from 'node:fs';
import { dirname, join } from 'node:path';
import { findProgram, packagePath } from '../../core/index.js';

const PYTHON = '/usr/bin/python3';

function output(program: string, ...args: string[]): string {
  return execFileSync(program, args, { encoding: 'utf8', stdio: ['ignore', 'pipe', 'ignore'] }).trim();
}

function copyInto(root: string, source: string, target = source): void {
  mkdirSync(dirname(join(root, target)), { recursive: true });
  copyFileSync(source, join(root, target));
}

function librariesOf(...programs: string[]): string[] {
  try {
    return [...new Set(output('ldd', ...programs).match(/\/\S+(?= \(0x)/g))];
  } catch {
    // ldd fails on a static program, which needs none.
    return [];
  }
}

/** Gives false where BusyBox is missing, as on macOS. */
export function makeBusyboxTree(root: string): boolean {
  const busybox = findProgram('busybox');
  if (process.platform !== 'linux' || !busybox) return false;

  copyInto(root, busybox, '/bin/busybox');
  for (const applet of output(busybox, '--list').split('\n')) {
    if (applet !== 'busybox') symlinkSync('busybox', join(root, 'bin', applet));
  }
  for (const path of librariesOf(busybox)) copyInto(root, path);
  return true;
}

/** Fills `root` with BusyBox and Python. Gives false where they are missing. */
export function makeLinuxTree(root: string): boolean {
  if (!existsSync(PYTHON) || !makeBusyboxTree(root)) return false;
  const library = output(PYTHON, '-c', 'import os; print(os.path.dirname(os.__file__))');
  const isForRunning = (path: string): boolean => !/\/(test|config-[^/]*|site-packages)$/.test(path);
  cpSync(library, join(root, library), {
    recursive: true,
    verbatimSymlinks: true,
    preserveTimestamps: true,
    filter: isForRunning,
  });
  copyInto(root, PYTHON);
  const extensions = readdirSync(join(library, 'lib-dynload')).map((name) => join(library, 'lib-dynload', name));
  for (const path of librariesOf(PYTHON, ...extensions)) copyInto(root, path);

  for (const folder of ['etc', 'root', 'tmp']) mkdirSync(join(root, folder), { recursive: true });
  chmodSync(join(root, 'tmp'), 0o1777);
  writeFileSync(join(root, 'etc/passwd'), 'root:x:0:0:root:/root:/bin/sh\n');
  writeFileSync(join(root, 'etc/group'), 'root:x:0:\n');
  return true;
}

/** Real files to store where no Linux programs are at hand. */
export function makeFileTree(root: string): void {
  copyInto(root, process.execPath, '/usr/bin/node');
  cpSync(packagePath('docs'), join(root, 'usr/share/doc/snapyard'), { recursive: true });
}
