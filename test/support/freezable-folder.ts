import { execFileSync, spawn } from 'node:child_process';
import { once } from 'node:events';
import { statSync, truncateSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, onTestFinished } from 'vitest';
import { MiB } from '../../core/index.js';
import { scratchDir } from './scratch.js';

const run = (program: string, ...args: string[]) => execFileSync(program, args, { timeout: 30_000 });

/** A small ext4 of its own. Once frozen, a separate process thaws it on `thaw`, when this one dies, or in 90 s. */
export function freezableFolder(bytes = 32 * MiB) {
  const [image, folder] = [join(scratchDir(), 'image'), scratchDir()];
  writeFileSync(image, '');
  truncateSync(image, bytes);
  run('mkfs.ext4', '-q', image);
  run('mount', '-o', 'loop', image, folder);
  let thaw = async () => {};
  onTestFinished(async () => {
    await thaw();
    run('umount', '--lazy', folder);
  });
  expect(statSync(folder).dev).not.toBe(statSync(image).dev);

  async function freeze() {
    const script = 'fsfreeze -f "$0" && echo frozen && timeout 90 cat; fsfreeze -u "$0"';
    const freezer = spawn('sh', ['-c', script, folder], { detached: true, stdio: ['pipe', 'pipe', 'inherit'] });
    const closed = once(freezer, 'close');
    thaw = async () => void (await Promise.all([freezer.stdin.end(), closed]));
    await once(freezer.stdout, 'data');
    return { isFrozen: () => freezer.exitCode === null };
  }
  return { path: join(folder, 'repository'), freeze, thaw: () => thaw() };
}
