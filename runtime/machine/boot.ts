// Starts a disk with no memory of its own: behind a blank, or where none can be had, by booting a kernel.
import { open, readFile } from 'node:fs/promises';
import { resolve } from 'node:path';
import { abortable, Cleanup, dataRanges, newNonce, type WorkOptions } from '../../core/index.js';
import { type ImageSettings, KERNEL_PARTS, type SnapshotRecord } from '../../formats/index.js';
import { agentBinary } from '../agent/index.js';
import type { ForeignDisk } from '../block/foreign-disk.js';
import type { MachineSize, Vm } from '../drivers/driver.js';
import { type KernelFiles, prepareBootFiles, renewBootFiles } from '../kernel/boot-files.js';
import type { BlankRequest } from './blanks.js';
import { checkPlatform } from './facts.js';
import type { Host } from './host.js';
import { Launch, type StartOptions } from './launch.js';
import type { Machine } from './machine.js';
import { type Origin, originOf } from './origin.js';
import { restoreMachine } from './restore.js';
import { ServedSnapshot } from './served-snapshot.js';
import { chooseSize } from './size.js';
import { openVmmSlot } from './vmm-slot.js';

export type Snapshot = SnapshotRecord | ServedSnapshot;

/** The guest never writes to it. A file must stay as it is until the machine's captures are committed. */
export type DiskSource = { file: string } | { snapshot: Snapshot } | { foreign: ForeignDisk };

/** What is left out comes from the snapshot, if there is one. */
export interface BootOptions extends StartOptions, Partial<MachineSize> {
  disk: DiskSource;
  image?: ImageSettings;
  /** Takes neither the snapshot's kernel nor its extra drives. */
  isDiskOnly?: boolean;
  /** Starts neither the image's init nor its entrypoint. */
  isBare?: boolean;
  /** False uses a blank only if the repository has it. */
  makesBlank?: boolean;
}

/** The guest that a disk needs. It refuses one that cannot run here. */
export function planBoot(host: Host, options: BootOptions): BlankRequest {
  const snapshot = 'snapshot' in options.disk ? options.disk.snapshot : undefined;
  const details = snapshot instanceof ServedSnapshot ? snapshot.details : snapshot;
  checkPlatform(options.image ?? details?.image);
  const parts = (snapshot instanceof ServedSnapshot ? snapshot.partSizes : snapshot?.parts) ?? {};
  const keepsKernel = 'kernel' in parts && 'initrd' in parts && !options.isDiskOnly && !host.settings.kernel;
  const size = chooseSize(options, details?.resources);
  const trial = {
    ...options,
    hostname: 'blank',
    env: {},
    markers: {},
    limits: undefined,
    network: { internet: false },
    mayRun: undefined,
    isTrial: true,
  };
  return {
    size,
    kernelOf: keepsKernel ? snapshot : undefined,
    mayMake: options.makesBlank !== false,
    source: snapshot instanceof ServedSnapshot ? snapshot : undefined,
    tryOut: (blank, work) => startDisk(host, trial, blank, work),
  };
}

export async function startDisk(
  host: Host,
  options: BootOptions,
  blank: Snapshot | undefined,
  work: WorkOptions,
): Promise<Machine> {
  const plan = planBoot(host, options);
  const openDisks = async (launch: Launch): Promise<Origin> => {
    const origin = await serveDisks(host, options, launch);
    return { ...origin, image: options.image ?? origin.image, keepsKernel: plan.kernelOf !== undefined };
  };
  await using undo = new Cleanup();
  const machine = undo.use(
    await (blank
      ? restoreMachine(host, blank, options, work, openDisks)
      : bootKernel(host, { ...options, ...plan }, work, openDisks)),
  );
  if (!options.isTrial && !options.isBare) await machine.startUp(work.signal);
  undo.move();
  return machine;
}

/** Without `openDisks`, the guest is a blank. */
export async function bootKernel(
  host: Host,
  { size, kernelOf, ...options }: StartOptions & Pick<BlankRequest, 'size' | 'kernelOf'>,
  work: WorkOptions,
  openDisks?: (launch: Launch) => Promise<Origin>,
): Promise<Machine> {
  const { settings, workspace, groups } = host;
  await using launch = new Launch(host);
  const disks = (await openDisks?.(launch)) ?? { disks: [] };
  const driver = await host.driver();
  const bootFiles = await findBootFiles(host, kernelOf, work);
  const { kernel, initrd } = bootFiles;
  work.onProgress?.({ phase: 'Booting', done: 0 });
  const slot = launch.use(await openVmmSlot({ settings, workspace, groups, size, rules: options.network }));
  if (options.mayRun) await abortable(options.mayRun, work.signal);
  const startVm = (disk: string): Promise<Vm> => driver.boot(slot, { kernel, initrd, disk }, work.signal);
  return await launch.finish({ ...options, driver, slot, origin: { ...disks, bootFiles }, startVm }, work.signal);
}

export async function findBootFiles(
  host: Host,
  kernelOf: Snapshot | undefined,
  work: WorkOptions,
): Promise<KernelFiles> {
  const agent = await readFile(await agentBinary());
  if (!kernelOf) return prepareBootFiles(host.settings, { agent }, work);
  await using snapshot = await host.serve(kernelOf);
  const modules = snapshot.has('modules') ? snapshot.pathOf('modules') : undefined;
  const stored = { kernel: snapshot.pathOf('kernel'), initrd: snapshot.pathOf('initrd'), modules };
  await host.mount.attach();
  // The reads wait for as long as the store is away.
  return await abortable(renewBootFiles(host.settings, stored, agent), work.signal).catch(async (error: unknown) => {
    throw (await host.failureOf(KERNEL_PARTS.map((part) => snapshot.fileOf(part)))) ?? error;
  });
}

async function serveDisks(host: Host, { disk, isDiskOnly }: BootOptions, launch: Launch): Promise<Origin> {
  if ('snapshot' in disk) {
    const snapshot = launch.use(await host.serve(disk.snapshot));
    snapshot.loadWorkingSets();
    return originOf(snapshot, !isDiskOnly);
  }
  const base = { part: 'disk', file: `${newNonce()}.base` };
  launch.defer(() => host.mount.remove([base.file]));
  if ('foreign' in disk) return { disks: [{ ...base, size: await host.mount.serveForeign(base.file, disk.foreign) }] };

  await using file = await open(disk.file, 'r');
  const { size } = await file.stat();
  const stagingFile = { path: resolve(disk.file), ranges: [...dataRanges(file.fd, size)] };
  await host.mount.serveLayers([{ name: base.file, size, layers: [stagingFile] }]);
  return { disks: [{ ...base, size }], stagingFile };
}
