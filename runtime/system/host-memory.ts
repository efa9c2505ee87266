import { freemem, totalmem } from 'node:os';
import { groupsOf, type Membership, ownMembership, readGroupFile, readGroupNumber } from './own-groups.js';

const FILES = {
  1: { limit: 'memory.limit_in_bytes', used: 'memory.usage_in_bytes', cache: /^total_(?:in)?active_file (\d+)/gm },
  2: { limit: 'memory.max', used: 'memory.current', cache: /^(?:in)?active_file (\d+)/gm },
};

export interface HostMemory {
  totalBytes: number;
  /** What is free, and the page cache that the kernel can drop. */
  availableBytes: number;
}

/** The machine's, or less if a control group around this process has a limit. */
export function readHostMemory(membership: Membership = ownMembership()): HostMemory {
  const memory = { totalBytes: totalmem(), availableBytes: freemem() };
  const { version, folders } = groupsOf(membership, 'memory');
  const files = FILES[version];
  for (const folder of folders) {
    const limitBytes = readGroupNumber(folder, files.limit);
    if (limitBytes >= totalmem()) continue;
    const caches = [...(readGroupFile(folder, 'memory.stat') ?? '').matchAll(files.cache)];
    const heldBytes = caches.reduce((rest, [, bytes]) => rest - Number(bytes), readGroupNumber(folder, files.used));
    memory.totalBytes = Math.min(memory.totalBytes, limitBytes);
    memory.availableBytes = Math.max(0, Math.min(memory.availableBytes, limitBytes - heldBytes));
  }
  return memory;
}
