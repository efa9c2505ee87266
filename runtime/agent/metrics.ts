import { KiB, MiB } from '../../core/index.js';
import { brokenProtocol } from './errors.js';
import type { GuestFiles } from './files.js';

/** As the guest tells them. CPU use is the ratio of the differences in ticks between two samples. */
export interface GuestMetrics {
  cpuCount: number;
  cpuBusyTicks: number;
  cpuTotalTicks: number;
  memoryTotalBytes: number;
  memoryUsedBytes: number;
  memoryCacheBytes: number;
  diskTotalBytes: number;
  diskUsedBytes: number;
}

export function numbersAfter(label: string, text: string): number[] {
  const [, numbers] = new RegExp(`^${label}((?: {1,32}\\d{1,15}){1,8})`, 'm').exec(text) ?? [];
  if (numbers === undefined) throw brokenProtocol(`/proc lacks "${label}"`);
  return numbers.trim().split(/ +/).map(Number);
}

export async function readMetrics(files: GuestFiles): Promise<GuestMetrics> {
  const [stat, memory, disk] = await Promise.all([
    files.readFile('/proc/stat', MiB).then(String),
    files.readFile('/proc/meminfo', MiB).then(String),
    files.space('/'),
  ]);
  const ticks = numbersAfter('cpu', stat);
  const [, , , idleTicks = 0, waitingTicks = 0] = ticks;
  const cpuTotalTicks = ticks.reduce((sum, count) => sum + count);
  const memoryBytes = (label: string): number => (numbersAfter(`${label}:`, memory)[0] ?? 0) * KiB;
  return {
    cpuCount: stat.match(/^cpu\d/gm)?.length ?? 1,
    cpuBusyTicks: cpuTotalTicks - idleTicks - waitingTicks,
    cpuTotalTicks,
    memoryTotalBytes: memoryBytes('MemTotal'),
    memoryUsedBytes: Math.max(0, memoryBytes('MemTotal') - memoryBytes('MemAvailable')),
    memoryCacheBytes: memoryBytes('Cached'),
    diskTotalBytes: disk.totalBytes,
    diskUsedBytes: Math.max(0, disk.totalBytes - disk.availableBytes),
  };
}
