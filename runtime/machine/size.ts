import { badInput, formatSize, MiB } from '../../core/index.js';
import type { SnapshotRecord } from '../../formats/index.js';
import type { MachineSize } from '../drivers/driver.js';
import { checkMachineSize } from '../drivers/machine-size.js';

const DEFAULT_SIZE: MachineSize = { cpus: 1, memoryBytes: 512 * MiB };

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
