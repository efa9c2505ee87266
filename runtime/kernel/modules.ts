import { readdir, readFile } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { badInput, ignoring } from '../../core/index.js';
import { decompress } from './decompress.js';

/** ext4 asks for its checksum only when it mounts, so that is no listed dependency. */
const WANTED = ['virtio_mmio', 'virtio_blk', 'virtio_net', 'virtio_balloon', 'crc32c_generic', 'ext4'];
const ESSENTIAL = ['virtio_mmio', 'virtio_blk', 'virtio_net', 'ext4'];

export interface KernelModule {
  name: string;
  /** Not compressed. */
  bytes: Buffer;
}

/** Where the modules of a kernel file may lie: beside it, in the same unpacked package, or installed. */
function moduleFolders(kernelPath: string, release: string): string[] {
  const folder = dirname(kernelPath);
  const roots = [dirname(folder), join(dirname(folder), 'usr'), '/'];
  return [
    join(folder, 'modules'),
    ...(folder.endsWith(`/modules/${release}`) ? [folder] : []),
    ...roots.map((root) => join(root, 'lib/modules', release, 'kernel')),
  ];
}

/** The files of all a kernel's modules, by name. */
async function listModules(kernelPath: string, release: string): Promise<Map<string, string>> {
  const paths = new Map<string, string>();
  for (const folder of moduleFolders(kernelPath, release)) {
    const files = await ignoring(['ENOENT', 'ENOTDIR'], readdir(folder, { recursive: true }));
    for (const file of files?.sort() ?? []) {
      const name = /([^/]+)\.ko(\.(gz|xz|zst))?$/.exec(file)?.[1];
      if (name) paths.set(name.replaceAll('-', '_'), join(folder, file));
    }
    if (paths.size > 0) break;
  }
  return paths;
}

export async function readModule(path: string): Promise<Buffer> {
  const stored = await readFile(path);
  return (await decompress(stored)) ?? stored;
}

/** The values of a field of its `.modinfo`. Linux takes a hyphen in a name for an underscore. */
export function moduleInfo(module: Buffer, field: 'depends' | 'softdep' | 'alias'): string[] {
  const values: string[] = [];
  for (let at = module.indexOf(`\0${field}=`); at >= 0; at = module.indexOf(`\0${field}=`, at + 1))
    values.push(module.toString('latin1', at + field.length + 2, module.indexOf(0, at + 1)).replaceAll('-', '_'));
  return values;
}

export function dependenciesOf(module: Buffer): string[] {
  return moduleInfo(module, 'depends').flatMap((list) => list.split(',').filter(Boolean));
}

export interface KernelModules {
  /** Those that a guest needs to boot, each after those it depends on. A kernel with all of them built in has none. */
  modules: KernelModule[];
  /** The files of the rest, by name. */
  otherModules: Map<string, string>;
}

export async function findModules(kernelPath: string, elf: Buffer, release: string): Promise<KernelModules> {
  const paths = await listModules(kernelPath, release);
  // A driver that is built in leaves its name in the kernel, with a hyphen in one case.
  const isBuiltIn = (name: string): boolean => elf.includes(name) || elf.includes(name.replace('_', '-'));
  const missing = ESSENTIAL.filter((name) => !paths.has(name) && !isBuiltIn(name));
  if (missing.length > 0) {
    throw badInput(
      'kernel-lacks-modules',
      `The kernel ${kernelPath} has ${missing.join(', ')} neither built in nor as modules.`,
      `Put its modules in ${join(dirname(kernelPath), 'modules')} or /lib/modules/${release}.`,
    );
  }

  const modules: KernelModule[] = [];
  async function add(name: string): Promise<void> {
    const path = paths.get(name);
    if (path === undefined) return;
    paths.delete(name);
    const bytes = await readModule(path);
    for (const dependency of dependenciesOf(bytes)) await add(dependency);
    modules.push({ name, bytes });
  }
  for (const name of WANTED) await add(name);
  return { modules, otherModules: paths };
}
