import { execFileSync } from 'node:child_process';
import * as fs from 'node:fs';
import { dirname, join } from 'node:path';
import { setTimeout as delay } from 'node:timers/promises';
import { findProgram, present } from '../../core/index.js';
import { commandLine } from '../support/cli.js';
import { testKernel } from '../support/kernel.js';

export function writeRootFileSystem(root: string, programs = ['bash']) {
  const copy = (from: string, to = from) => {
    fs.mkdirSync(dirname(join(root, to)), { recursive: true });
    fs.copyFileSync(from, join(root, to));
  };
  const busybox = present(findProgram('busybox'));
  copy(busybox, 'bin/busybox');
  for (const name of programs) {
    const path = present(findProgram(name));
    copy(path, `bin/${name}`);
    for (const [library] of execFileSync('ldd', [path], { encoding: 'utf8' }).matchAll(/\/\S+/g)) copy(library);
  }
  for (const name of execFileSync(busybox, ['--list'], { encoding: 'utf8' }).trim().split('\n')) {
    if (!['busybox', ...programs].includes(name)) fs.symlinkSync('busybox', join(root, 'bin', name));
  }
  for (const folder of ['etc', 'root', 'tmp']) fs.mkdirSync(join(root, folder));
  fs.chmodSync(join(root, 'tmp'), 0o1777);
  fs.writeFileSync(join(root, 'etc/passwd'), 'root:x:0:0::/root:/bin/bash\n');
  fs.writeFileSync(join(root, 'etc/group'), 'root:x:0:\n');
}

/** Commits `base`, of BusyBox and bash, to `folder`/repository. */
export async function buildBase(folder: string, kernel: string) {
  writeRootFileSystem(join(folder, 'tree'));
  const flags = ['--name', 'base', '--memory', '192M', '--kernel', kernel];
  await commandLine(folder).ok('build', join(folder, 'tree'), ...flags);
}

/** Gives `home` a repository that holds `base`, and the variables to use it with. The first caller of a run builds it. */
export async function withBaseTemplate(home: string) {
  const kernel = await testKernel();
  const shared = join(present(process.env.TEST_RUN_DIR), 'base');
  const outcome = join(shared, 'outcome');
  if (fs.mkdirSync(shared, { recursive: true })) {
    const failure = await buildBase(shared, kernel).then(() => '', String);
    fs.writeFileSync(outcome, failure);
  }
  while (!fs.existsSync(outcome)) await delay(100);
  if (fs.statSync(outcome).size > 0) throw new Error(fs.readFileSync(outcome, 'utf8'));
  fs.cpSync(join(shared, 'repository'), join(home, 'repository'), { recursive: true });
  return { SNAPYARD_KERNEL: kernel };
}
