// The node's default for each limit of a sandbox.
import { badInput } from '../errors.js';
import { checkLimit, type Limits } from '../limits.js';
import { shortened } from '../schemas.js';
import { parseInteger, parseSize } from '../units.js';

export interface LimitSetting {
  limit: keyof Limits;
  parse(text: string): number;
  placeholder: string;
  description: string;
}

function parseCores(text: string): number {
  if (/^\d*\.?\d+$/.test(text.trim())) return Number(text);
  throw badInput(
    'bad-limit',
    `${JSON.stringify(shortened(text))} is not a number of cores.`,
    'Write one like 2 or 0.5.',
  );
}

function setting(
  limit: keyof Limits,
  parse: (text: string) => number,
  placeholder: string,
  description: string,
): LimitSetting {
  return { limit, parse: (text) => checkLimit(limit, parse(text)), placeholder, description };
}

export const LIMIT_SETTINGS = {
  sandboxCpuLimit: setting(
    'cpuCores',
    parseCores,
    'CORES',
    'the most host cores that a sandbox keeps busy (default: its CPUs, and one more)',
  ),
  sandboxDiskRate: setting(
    'diskBytesPerSecond',
    parseSize,
    'SIZE',
    'the most that a sandbox reads and writes in a second',
  ),
  sandboxDiskOps: setting(
    'diskOperationsPerSecond',
    parseInteger,
    'N',
    'the most reads and writes of a sandbox in a second',
  ),
  sandboxUpperSize: setting(
    'upperBytes',
    parseSize,
    'SIZE',
    'the most that a sandbox writes between two captures (default: its disks’ size)',
  ),
  sandboxNetworkRate: setting(
    'networkBytesPerSecond',
    parseSize,
    'SIZE',
    'the most that a sandbox sends, and receives, in a second',
  ),
  sandboxConnections: setting(
    'connections',
    parseInteger,
    'N',
    'the most connections that a sandbox has open to the outside (default: 4096)',
  ),
  sandboxConsoleRate: setting(
    'consoleBytesPerSecond',
    parseSize,
    'SIZE',
    'the most that a sandbox writes to its console in a second (default: 64K)',
  ),
};

type Chosen = { [Key in keyof typeof LIMIT_SETTINGS]?: number | undefined };

/** A sandbox's own limits, and the node's where it has none. */
export function limitsOn(settings: Chosen, own: Limits = {}): Limits {
  const values: Readonly<Record<string, number | undefined>> = settings;
  return Object.fromEntries(
    Object.entries(LIMIT_SETTINGS).map(([key, { limit }]) => [limit, own[limit] ?? values[key]]),
  );
}
