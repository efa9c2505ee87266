import { stat } from 'node:fs/promises';
import { badInput, formatSize, GiB, MiB } from '../../core/index.js';
import type { MachineSize } from './driver.js';

const MAX_CPUS = 32;
/** A distribution's kernel does not boot in less. */
const MIN_MEMORY_BYTES = 128 * MiB;
const MAX_MEMORY_BYTES = 255 * GiB;

export function checkMachineSize({ cpus, memoryBytes }: MachineSize): void {
  if (!Number.isInteger(cpus) || cpus < 1 || cpus > MAX_CPUS) {
    throw badInput('bad-machine-size', `A guest cannot have ${cpus} CPUs.`, `Give it 1 to ${MAX_CPUS}.`);
  }
  if (memoryBytes % MiB !== 0 || memoryBytes < MIN_MEMORY_BYTES || memoryBytes > MAX_MEMORY_BYTES) {
    const hint = `Give it a whole number of MiB, from ${formatSize(MIN_MEMORY_BYTES)} to ${formatSize(MAX_MEMORY_BYTES)}.`;
    throw badInput('bad-machine-size', `A guest cannot have ${memoryBytes} bytes of memory.`, hint);
  }
}

/** A VMM would run a guest on part of a longer file without a word. */
export async function checkMemoryFile(path: string, { memoryBytes }: MachineSize): Promise<void> {
  const { size } = await stat(path);
  if (size === memoryBytes) return;
  const message = `The snapshot has ${size} bytes of memory, but the VM was made for ${memoryBytes}.`;
  throw badInput('wrong-memory-size', message, 'Restore it with the size that it was captured with.');
}
