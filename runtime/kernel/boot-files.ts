import { constants, existsSync } from 'node:fs';
import { mkdtemp, readdir, readFile, rename, rm, stat } from 'node:fs/promises';
import { basename, dirname, join } from 'node:path';
import { blake3Hex, ignoring, makeFolder, notFound, type Settings, type WorkOptions } from '../../core/index.js';
import { rememberedOf } from '../system/remembered.js';
import { writeWhole } from '../system/write-whole.js';
import { MAX_KERNEL_BYTES } from './decompress.js';
import { fetchKernel } from './distribution.js';
import { badKernel, kernelRelease, unpackKernel } from './image.js';
import { buildInitrd, modulesOfInitrd } from './initrd.js';
import { writeModuleArchive } from './module-archive.js';
import { findModules, type KernelModules } from './modules.js';

const ABANDONED_AFTER_MS = 2 * 3600_000;
/** A jailed VMM reads its kernel and initrd as a user of its own. */
const BOOT_FILE_MODE = 0o644;

interface Kernel extends KernelModules {
  elf: Buffer;
  release: string;
  /** The file is not packed, and any user may read it. */
  isUsableInPlace: boolean;
}

async function readKernelFile(path: string): Promise<{ image: Buffer; mode: number }> {
  const info = await ignoring(['ENOENT', 'ENOTDIR'], stat(path));
  if (!info)
    throw notFound(
      'kernel-not-found',
      `The kernel ${path} does not exist.`,
      'Check --kernel, or remove the folder of a kept kernel to fetch it again.',
    );
  if (!info.isFile()) throw badKernel(path, 'it is not a file');
  if (info.size > MAX_KERNEL_BYTES) throw badKernel(path, 'it is larger than 1 GiB');
  return { image: await readFile(path), mode: info.mode };
}

async function readKernel(path: string): Promise<Kernel> {
  const { image, mode } = await readKernelFile(path);
  const elf = await unpackKernel(image, path);
  const release = kernelRelease(elf, path);
  const isUsableInPlace = elf === image && (mode & constants.S_IROTH) !== 0;
  return { elf, release, isUsableInPlace, ...(await findModules(path, elf, release)) };
}

/** Fails as a boot would, if the file cannot be a guest's kernel. */
export async function describeKernel(path: string): Promise<string> {
  const { release, otherModules } = await readKernel(path);
  return `Linux ${release} at ${path}, with ${otherModules.size} modules that load on demand`;
}

/** Where the distribution's kernel is kept once it has been fetched, with its modules beside it. */
export function keptKernelPath(dataDir: string): string {
  return join(dataDir, 'kernels/v1/distribution/vmlinux');
}

async function removeAbandonedDownloads(kernelsDir: string): Promise<void> {
  for (const name of await readdir(kernelsDir)) {
    const info = name.startsWith('download-') ? await ignoring(['ENOENT'], stat(join(kernelsDir, name))) : undefined;
    if (!info || Date.now() - info.mtimeMs < ABANDONED_AFTER_MS) continue;
    await rm(join(kernelsDir, name), { recursive: true, force: true });
  }
}

/** Gives the kept kernel's path, fetching it first if need be. Of several processes that race, the first wins. */
export async function keepDistributionKernel(dataDir: string, work: WorkOptions = {}): Promise<string> {
  const path = keptKernelPath(dataDir);
  if (existsSync(path)) return path;
  work.onProgress?.({ phase: 'Fetching the guest kernel', done: 0 });
  const kernelsDir = dirname(dirname(path));
  await makeFolder(kernelsDir);
  await removeAbandonedDownloads(kernelsDir);
  const staging = await mkdtemp(join(kernelsDir, 'download-'));
  try {
    const { elf, modules, otherModules } = await readKernel(await fetchKernel(staging, work.signal));
    const kept = join(staging, 'kept');
    await writeWhole(join(kept, 'vmlinux'), elf, BOOT_FILE_MODE);
    for (const { name, bytes } of modules) await writeWhole(join(kept, 'modules', `${name}.ko`), bytes);
    for (const file of otherModules.values()) await rename(file, join(kept, 'modules', basename(file)));
    await ignoring(['ENOTEMPTY', 'EEXIST'], rename(kept, dirname(path)));
    return path;
  } finally {
    await rm(staging, { recursive: true, force: true });
  }
}

/** Of the kernel that a boot would use, which is fetched if need be. */
export async function kernelDigest(settings: Settings, work: WorkOptions): Promise<string> {
  const path = settings.kernel ?? (await keepDistributionKernel(settings.dataDir, work));
  return rememberedOf(settings, path, '-digest-with-modules', async () => {
    const { elf, otherModules } = await readKernel(path);
    return blake3Hex(Buffer.from(JSON.stringify([blake3Hex(elf), ...[...otherModules.keys()].sort()])));
  });
}

/** Whether a boot could begin with no download. */
export function hasKernel({ kernel, dataDir }: Settings): boolean {
  return kernel !== undefined || existsSync(keptKernelPath(dataDir));
}

function derivedPath(settings: Settings, kind: string, identity: Buffer): string {
  return join(settings.dataDir, 'kernels/v1/derived', `${kind}-${blake3Hex(identity).slice(0, 32)}`);
}

async function keepModuleArchive(settings: Settings, files: ReadonlyMap<string, string>): Promise<string> {
  const stamps = await Promise.all([...files.values()].map(async (file) => `${file} ${(await stat(file)).ctimeMs}`));
  const path = derivedPath(settings, 'modules', Buffer.from(stamps.join('\n')));
  if (!existsSync(path)) await writeModuleArchive(path, files);
  return path;
}

async function keepDerived(settings: Settings, kind: string, bytes: Buffer): Promise<string> {
  const path = derivedPath(settings, kind, bytes);
  if (!existsSync(path)) await writeWhole(path, bytes, BOOT_FILE_MODE);
  return path;
}

/** The paths of an ELF kernel, of an initrd that starts the agent, and of any further modules. They become a snapshot's parts. */
export type KernelFiles = Record<'kernel' | 'initrd', string> & { modules?: string };

/** A snapshot's own kernel and modules, with this release's agent. */
export async function renewBootFiles(settings: Settings, stored: KernelFiles, agent: Buffer): Promise<KernelFiles> {
  const [elf, initrd] = await Promise.all([readFile(stored.kernel), readFile(stored.initrd)]);
  return {
    kernel: await keepDerived(settings, 'vmlinux', elf),
    initrd: await keepDerived(settings, 'initrd', buildInitrd(agent, modulesOfInitrd(initrd))),
    ...(stored.modules && { modules: await keepDerived(settings, 'modules', await readFile(stored.modules)) }),
  };
}

export async function prepareBootFiles(
  settings: Settings,
  options: { kernel?: string | undefined; agent: Buffer },
  work: WorkOptions = {},
): Promise<KernelFiles> {
  const path = options.kernel ?? settings.kernel ?? (await keepDistributionKernel(settings.dataDir, work));
  const { elf, isUsableInPlace, modules, otherModules } = await readKernel(path);
  return {
    kernel: isUsableInPlace ? path : await keepDerived(settings, 'vmlinux', elf),
    initrd: await keepDerived(settings, 'initrd', buildInitrd(options.agent, modules)),
    ...(otherModules.size > 0 && { modules: await keepModuleArchive(settings, otherModules) }),
  };
}
