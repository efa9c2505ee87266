// A blank's tag is a digest of all that it depends on.
import { basename } from 'node:path';
import type { NodeStorage } from '../../cache/index.js';
import { blake3Hex, ignoreKinds, type RefName, type Settings, type WorkOptions } from '../../core/index.js';
import type { SnapshotRecord } from '../../formats/index.js';
import { BLANKS, readRef } from '../../repository/index.js';
import { agentBinary } from '../agent/index.js';
import type { MachineSize } from '../drivers/driver.js';
import type { VmmIdentity } from '../drivers/identity.js';
import { openDriver } from '../drivers/open-driver.js';
import { hasKernel, kernelDigest } from '../kernel/boot-files.js';
import { chooseSize } from './size.js';

/** Stands for the kernel that any node has fetched, so that a node which has none needs none. */
export const ANY_KERNEL = 'distribution';

/** The agent's file is named by its source. */
let agentName: string | undefined;

export async function blankName(
  identity: VmmIdentity,
  { cpus, memoryBytes }: MachineSize,
  kernel: string,
): Promise<RefName> {
  agentName ??= basename(await agentBinary());
  return {
    name: BLANKS,
    tag: blake3Hex(Buffer.from(JSON.stringify([identity, agentName, kernel, cpus, memoryBytes]))),
  };
}

/** Undefined if the snapshot has no kernel. */
export function storedKernelKey({ parts: { kernel, modules } }: SnapshotRecord): string | undefined {
  return kernel && `stored ${[...kernel.segments, ...(modules?.segments ?? [])].map(({ digest }) => digest)}`;
}

export async function nodeKernelKey(settings: Settings, work: WorkOptions): Promise<string> {
  return hasKernel(settings) ? kernelDigest(settings, work) : ANY_KERNEL;
}

/** The blank that this node would start a disk behind, if it can run VMs and the repository has it. */
export async function findBlank(
  { settings, repository }: NodeStorage,
  record: SnapshotRecord,
  work: WorkOptions,
): Promise<SnapshotRecord | undefined> {
  const driver = await openDriver(settings).catch(ignoreKinds('unavailable'));
  if (!driver) return undefined;
  const kernel = (!settings.kernel && storedKernelKey(record)) || (await nodeKernelKey(settings, work));
  return (
    await readRef(repository, await blankName(driver.identity, chooseSize({}, record.resources), kernel), work.signal)
  )?.record;
}
