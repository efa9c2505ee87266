import { existsSync } from 'node:fs';
import { readFile } from 'node:fs/promises';
import { join } from 'node:path';
import { loadSettings } from '../../core/index.js';
import { keepDistributionKernel, kernelDigest } from '../../runtime/kernel/boot-files.js';
import { kernelRelease, unpackKernel } from '../../runtime/kernel/image.js';
import { findModules } from '../../runtime/kernel/modules.js';
import { writeWhole } from '../../runtime/system/write-whole.js';

/** A kernel for `--kernel`. It is fetched once and kept in the user's own home, so it outlives the test run. */
export async function wholeKernel() {
  const settings = loadSettings();
  return settings.kernel ?? (await keepDistributionKernel(settings.dataDir));
}

/** The same with only the modules that a boot needs, which spares each test's new repository the others. */
export async function testKernel() {
  const [settings, whole] = [loadSettings(), await wholeKernel()];
  const folder = join(settings.dataDir, 'kernels/for-tests', await kernelDigest(settings, {}));
  const path = join(folder, 'vmlinux');
  if (existsSync(path)) return path;
  const elf = await unpackKernel(await readFile(whole), whole);
  const { modules } = await findModules(whole, elf, kernelRelease(elf, whole));
  for (const { name, bytes } of modules) await writeWhole(join(folder, 'modules', `${name}.ko`), bytes);
  await writeWhole(path, elf, 0o644);
  return path;
}

export const RELEASE = '6.9.1-test';

/** It passes for a kernel, and cannot boot. */
export function elfKernel(builtIn: string, sizeBytes = 4096) {
  const elf = Buffer.alloc(sizeBytes);
  elf.write('\x7fELF', 'latin1');
  elf.writeUInt16LE(62, 18);
  elf.write(`Linux version %s (%s)\0Linux version ${RELEASE} (someone)\0${builtIn}`, 100);
  return elf;
}
