import { mkdir } from 'node:fs/promises';
import { Cleanup, type Settings } from '../../core/index.js';
import type { Driver, MachineSize, SpawnOptions, WaitingVmm } from '../drivers/driver.js';
import type { EgressRules } from '../network/guest-network.js';
import { openNetwork } from '../network/open-network.js';
import { removeFolder, type Workspace } from './workspace.js';

/** A network and a working directory: all that a VMM needs besides its files. */
export interface Berth extends SpawnOptions, AsyncDisposable {}

/** A berth whose VMM already runs, and waits for a snapshot. */
export interface Spare extends Berth {
  vmm: WaitingVmm;
}

export interface BerthRequest {
  settings: Settings;
  workspace: Workspace;
  size: MachineSize;
  rules?: EgressRules;
}

export async function openBerth({ settings, workspace, size, rules }: BerthRequest): Promise<Berth> {
  await using cleanup = new Cleanup();
  const workDir = workspace.newPath('vmm');
  await mkdir(workDir);
  cleanup.defer(() => removeFolder(workDir));
  const network = cleanup.use(await openNetwork(settings, rules));
  const owned = cleanup.move();
  return { ...size, workDir, network, [Symbol.asyncDispose]: () => owned[Symbol.asyncDispose]() };
}

export async function openSpare(driver: Driver, request: BerthRequest, signal?: AbortSignal): Promise<Spare> {
  await using cleanup = new Cleanup();
  const berth = cleanup.use(await openBerth(request));
  const vmm = cleanup.use(await driver.prespawn(berth, signal));
  const owned = cleanup.move();
  return { ...berth, vmm, [Symbol.asyncDispose]: () => owned[Symbol.asyncDispose]() };
}
