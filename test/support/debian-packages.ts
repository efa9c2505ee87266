// Debian's packages, unpacked into the user's cache folder. None is installed, so none starts a service on the host.
import { existsSync } from 'node:fs';
import { cp, mkdir, mkdtemp, readdir, rename, rm } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { ignoring } from '../../core/index.js';
import { runProgram } from '../../runtime/system/run-program.js';
import { keptPath } from './conda.js';

const TIMEOUT_MS = 20 * 60_000;
/** Links into /usr on the host, which a folder of the same name would hide. */
const MERGED_INTO_USR = ['bin', 'sbin', 'lib', 'lib64'];

/** Gives a folder that `fill` has filled, now or in an earlier run. Of several processes that race, the first wins. */
export async function keptFolder(name: string, fill: (folder: string) => Promise<void>): Promise<string> {
  const path = keptPath(name);
  if (existsSync(path)) return path;
  await mkdir(dirname(path), { recursive: true });
  const staging = await mkdtemp(`${path}-`);
  try {
    await fill(staging);
    await ignoring(['ENOTEMPTY', 'EEXIST'], rename(staging, path));
    return path;
  } finally {
    await rm(staging, { recursive: true, force: true });
  }
}

/** Makes `folder/root`, a tree to lay over the host's. */
export async function unpackPackages(names: readonly string[], folder: string): Promise<string> {
  const root = join(folder, 'root');
  await runProgram('apt-get', ['download', ...names], { cwd: folder, timeoutMs: TIMEOUT_MS });
  for (const file of (await readdir(folder)).filter((name) => name.endsWith('.deb'))) {
    await runProgram('dpkg', ['-x', join(folder, file), root], { timeoutMs: TIMEOUT_MS });
    await rm(join(folder, file));
  }
  for (const name of MERGED_INTO_USR.filter((name) => existsSync(join(root, name)))) {
    await cp(join(root, name), join(root, 'usr', name), { recursive: true, verbatimSymlinks: true });
    await rm(join(root, name), { recursive: true });
  }
  return root;
}

/** A tree with these packages, and with those of their dependencies that the host lacks. */
export async function packageTree(names: readonly string[]): Promise<string> {
  const folder = await keptFolder(`packages-${names.toSorted().join('+')}`, async (staging) => {
    const plan = await runProgram('apt-get', ['install', '-s', '--reinstall', '--no-install-recommends', ...names]);
    await unpackPackages(plan.match(/(?<=^Inst )\S+/gm) ?? [], staging);
  });
  return join(folder, 'root');
}
