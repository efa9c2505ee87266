// Compiles core/page-hasher/ for x86-64 Linux. Without it pages are hashed one by one, with the same result.
import { execFileSync } from 'node:child_process';
import { mkdtempSync, readdirSync, renameSync, rmSync, statSync } from 'node:fs';
import { dirname, join } from 'node:path';

const FLAGS = ['-std=gnu11', '-O2', '-Wall', '-Wextra', '-fPIC', '-fvisibility=hidden', '-fno-stack-protector'];
const WIDTHS = { 16: '-mavx512f', 8: '-mavx2' };

export function buildPageHasher(sourceDir, output) {
  if (process.platform !== 'linux' || process.arch !== 'x64') return;
  const builtMs = statSync(output, { throwIfNoEntry: false })?.mtimeMs ?? 0;
  if (readdirSync(sourceDir).every((name) => statSync(join(sourceDir, name)).mtimeMs < builtMs)) return;

  const workDir = mkdtempSync(join(dirname(output), '.page-hasher-'));
  const compile = (...args) => execFileSync('cc', [...FLAGS, ...args], { cwd: workDir, stdio: 'inherit' });
  try {
    const objects = Object.entries(WIDTHS).map(([lanes, instructions]) => {
      compile(`-DLANES=${lanes}`, instructions, '-c', join(sourceDir, 'lanes.c'), '-o', `${lanes}.o`);
      return `${lanes}.o`;
    });
    // It needs no C library, so a packed copy loads on any distribution.
    compile('-shared', '-nostdlib', '-s', join(sourceDir, 'addon.c'), ...objects, '-lgcc', '-o', 'addon');
    renameSync(join(workDir, 'addon'), output);
  } catch {
    rmSync(output, { force: true });
    console.error(
      'warning: The page hasher was not built, so hashing is slower. Install a C compiler and build again.',
    );
  } finally {
    rmSync(workDir, { recursive: true });
  }
}
