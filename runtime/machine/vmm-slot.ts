import { mkdir } from 'node:fs/promises';
import { basename } from 'node:path';
import { Cleanup, type Settings } from '../../core/index.js';
import type { Driver, MachineSize, SpawnOptions, WaitingVmm } from '../drivers/driver.js';
import type { EgressRules } from '../network/guest-network.js';
import { openNetwork } from '../network/open-network.js';
import type { ControlGroup, ControlGroups } from './control-groups.js';
import { removeFolder, type Workspace } from './workspace.js';

/** A network, a working directory and any control group: all that a VMM needs besides its files. */
export interface VmmSlot extends SpawnOptions, AsyncDisposable {
  group: ControlGroup | undefined;
}

/** A slot whose VMM already runs, and waits for a snapshot. */
export interface Spare extends VmmSlot {
  vmm: WaitingVmm;
}

export interface SlotRequest {
  settings: Settings;
  workspace: Workspace;
  groups?: ControlGroups | undefined;
  size: MachineSize;
  rules?: EgressRules;
}

export async function openVmmSlot({ settings, workspace, groups, size, rules }: SlotRequest): Promise<VmmSlot> {
  await using cleanup = new Cleanup();
  const workDir = workspace.newPath('vmm');
  await mkdir(workDir);
  cleanup.defer(() => removeFolder(workDir));
  const network = cleanup.use(await openNetwork(settings, rules));
  const group = groups && cleanup.use(groups.newGroup(basename(workDir)));
  const owned = cleanup.move();
  return { ...size, workDir, network, group, [Symbol.asyncDispose]: () => owned[Symbol.asyncDispose]() };
}

export async function openSpare(driver: Driver, request: SlotRequest, signal?: AbortSignal): Promise<Spare> {
  await using cleanup = new Cleanup();
  const slot = cleanup.use(await openVmmSlot(request));
  const vmm = cleanup.use(await driver.prespawn(slot, signal));
  void slot.group?.add(vmm.pid, slot, driver.memoryCopies);
  const owned = cleanup.move();
  return { ...slot, vmm, [Symbol.asyncDispose]: () => owned[Symbol.asyncDispose]() };
}
