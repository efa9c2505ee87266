import { mkdir } from 'node:fs/promises';
import { Cleanup, type Settings } from '../../core/index.js';
import type { Driver, MachineSize, SpawnOptions, WaitingVmm } from '../drivers/driver.js';
import type { EgressRules } from '../network/guest-network.js';
import { openNetwork } from '../network/open-network.js';
import { removeFolder, type Workspace } from './workspace.js';

/** A network and a working directory: all that a VMM needs besides its files. */
export interface VmmSlot extends SpawnOptions, AsyncDisposable {}

/** A slot whose VMM already runs, and waits for a snapshot. */
export interface Spare extends VmmSlot {
  vmm: WaitingVmm;
}

export interface SlotRequest {
  settings: Settings;
  workspace: Workspace;
  size: MachineSize;
  rules?: EgressRules;
}

export async function openVmmSlot({ settings, workspace, size, rules }: SlotRequest): Promise<VmmSlot> {
  await using cleanup = new Cleanup();
  const workDir = workspace.newPath('vmm');
  await mkdir(workDir);
  cleanup.defer(() => removeFolder(workDir));
  const network = cleanup.use(await openNetwork(settings, rules));
  const owned = cleanup.move();
  return { ...size, workDir, network, [Symbol.asyncDispose]: () => owned[Symbol.asyncDispose]() };
}

export async function openSpare(driver: Driver, request: SlotRequest, signal?: AbortSignal): Promise<Spare> {
  await using cleanup = new Cleanup();
  const slot = cleanup.use(await openVmmSlot(request));
  const vmm = cleanup.use(await driver.prespawn(slot, signal));
  const owned = cleanup.move();
  return { ...slot, vmm, [Symbol.asyncDispose]: () => owned[Symbol.asyncDispose]() };
}
