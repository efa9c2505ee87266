import { open, readFile } from 'node:fs/promises';
import { basename, resolve } from 'node:path';
import { badInput, dataRanges, formatSize, MiB, notFound, type WorkOptions } from '../../core/index.js';
import type { ImageSettings, SnapshotRecord } from '../../formats/index.js';
import { agentBinary } from '../agent/index.js';
import type { ForeignDisk } from '../block/foreign-disk.js';
import type { MachineSize } from '../drivers/driver.js';
import { checkMachineSize } from '../drivers/machine-size.js';
import { prepareBootFiles } from '../kernel/boot-files.js';
import { checkPlatform } from './facts.js';
import type { Host } from './host.js';
import { Launch, type StartOptions } from './launch.js';
import type { Machine } from './machine.js';
import type { Origin } from './machine-changes.js';
import type { ServedSnapshot } from './served-snapshot.js';
import { openVmmSlot } from './vmm-slot.js';

const DEFAULT_SIZE: MachineSize = { cpus: 1, memoryBytes: 512 * MiB };

/** The guest never writes to it. A file must stay as it is until the machine's captures are committed. */
export type DiskSource = { file: string } | { snapshot: SnapshotRecord | ServedSnapshot } | { foreign: ForeignDisk };

/** What is left out comes from the snapshot, if there is one. */
export interface BootOptions extends StartOptions, Partial<MachineSize> {
  disk: DiskSource;
  image?: ImageSettings;
  /** Boots this release's kernel and agent even when the snapshot has its own. */
  newKernel?: boolean;
}

export function chooseSize(wanted: Partial<MachineSize>, stored: MachineSize = DEFAULT_SIZE): MachineSize {
  const size = { cpus: wanted.cpus ?? stored.cpus, memoryBytes: wanted.memoryBytes ?? stored.memoryBytes };
  checkMachineSize(size);
  return size;
}

/** What a start asks for. What is left out comes from its snapshot. */
export type WantedSize = Partial<MachineSize> & { diskBytes?: number | undefined };

/** A guest's kernel has seen its CPUs, memory and disk, so only a boot can change them. */
export function checkRestoredSize({ resources, parts }: SnapshotRecord, wanted: WantedSize): void {
  const stored = { ...chooseSize({}, resources), diskBytes: parts.disk?.size ?? 0 };
  if ((['cpus', 'memoryBytes', 'diskBytes'] as const).every((key) => (wanted[key] ?? stored[key]) === stored[key]))
    return;
  const [memory, disk] = [stored.memoryBytes, stored.diskBytes].map(formatSize);
  throw badInput(
    'size-is-fixed',
    `A restored VM has the CPUs, memory and disk of its snapshot: ${stored.cpus}, ${memory} and ${disk}.`,
    'Add --boot to change them, which is memory: false in the API.',
  );
}

export async function bootMachine(host: Host, options: BootOptions, work: WorkOptions): Promise<Machine> {
  const { settings, workspace } = host;
  await using launch = new Launch(host);
  const origin = await serveBase(host, options.disk, launch);
  const { snapshot } = origin;
  const image = options.image ?? snapshot?.details.image;
  checkPlatform(image);
  const size = chooseSize(options, snapshot?.details.resources);
  const driver = await host.driver();

  const usesOwnKernel = snapshot?.has('kernel') && snapshot.has('initrd') && !options.newKernel && !settings.kernel;
  const files =
    snapshot && usesOwnKernel
      ? { kernel: snapshot.pathOf('kernel'), initrd: snapshot.pathOf('initrd') }
      : await prepareBootFiles(settings, { agent: await readFile(await agentBinary()) }, work);
  if (!usesOwnKernel) origin.bootFiles = files;

  work.onProgress?.({ phase: 'Booting', done: 0 });
  const slot = launch.use(await openVmmSlot({ settings, workspace, size, rules: options.network }));
  const startVm = (disk: string): ReturnType<typeof driver.boot> => driver.boot(slot, { ...files, disk }, work.signal);
  return await launch.finish({ ...options, driver, slot, origin, image, startVm }, work.signal);
}

async function serveBase(host: Host, disk: DiskSource, launch: Launch): Promise<Origin> {
  if ('snapshot' in disk) {
    const snapshot = launch.use(await host.serve(disk.snapshot));
    const diskBytes = snapshot.partSizes.disk;
    if (diskBytes !== undefined) return { snapshot, baseFile: snapshot.fileOf('disk'), diskBytes };
    throw notFound('part-not-found', `Snapshot ${snapshot.id} has no disk to boot.`, 'Import it with --disk-file.');
  }
  const baseFile = basename(host.workspace.newPath('base'));
  launch.defer(() => host.mount.remove([baseFile]));
  if ('foreign' in disk) return { baseFile, diskBytes: await host.mount.call('serveForeign', baseFile, disk.foreign) };

  await using file = await open(disk.file, 'r');
  const { size } = await file.stat();
  const stagingFile = { path: resolve(disk.file), ranges: [...dataRanges(file.fd, size)] };
  await host.mount.call('serveLayers', [{ name: baseFile, size, layers: [stagingFile] }]);
  return { baseFile, diskBytes: size, stagingFile };
}
