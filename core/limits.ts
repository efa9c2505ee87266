import { badInput } from './errors.js';
import { GiB, KiB, MiB, TiB } from './units.js';

/** What one sandbox may take of its node. What is left out is the node's to say, and 0 is no limit. */
export interface Limits {
  /** The time of so many of the host's cores. */
  cpuCores?: number | undefined;
  /** Reads and writes count together. */
  diskBytesPerSecond?: number | undefined;
  diskOperationsPerSecond?: number | undefined;
  /** What it has written since its last capture, less what it has deleted. */
  upperBytes?: number | undefined;
  /** In each direction. */
  networkBytesPerSecond?: number | undefined;
  /** Those that it has opened. */
  connections?: number | undefined;
  consoleBytesPerSecond?: number | undefined;
}

/** Below the least a guest could not start. */
const RANGES: Record<keyof Limits, [least: number, most: number]> = {
  cpuCores: [0.05, 1024],
  diskBytesPerSecond: [256 * KiB, TiB],
  diskOperationsPerSecond: [20, 1e9],
  upperBytes: [MiB, 64 * TiB],
  networkBytesPerSecond: [16 * KiB, 10 * GiB],
  connections: [1, 1_000_000],
  consoleBytesPerSecond: [KiB, GiB],
};

export const LIMIT_NAMES = Object.keys(RANGES) as Array<keyof Limits>;

/** One field for each limit, of whichever kind of schema. */
export function limitFields<Field>(field: Field): Record<keyof Limits, Field> {
  return Object.fromEntries(LIMIT_NAMES.map((name) => [name, field])) as Record<keyof Limits, Field>;
}

export function checkLimit(name: keyof Limits, value: number): number {
  const [least, most] = RANGES[name];
  const isWhole = name !== 'cpuCores';
  if (value === 0 || (value >= least && value <= most && (!isWhole || Number.isInteger(value)))) return value;
  const hint = `Give ${isWhole ? 'a whole number' : 'a number'} from ${least} to ${most}, or 0 for no limit.`;
  throw badInput('bad-limit', `The limit ${name} cannot be ${value}.`, hint);
}
