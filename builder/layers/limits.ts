import { badInput, formatSize, MiB } from '../../core/index.js';
import { MAX_UNPACKED_BYTES } from '../../formats/index.js';

/** What one image may hold, over all its layers. */
export interface Limits {
  entries: number;
  pathDepth: number;
  unpackedBytes: number;
  /** Names, link targets, extended attributes and sparse maps, which are all kept in memory. */
  metadataBytes: number;
}

export const LIMITS: Limits = {
  entries: 2_000_000,
  pathDepth: 512,
  unpackedBytes: MAX_UNPACKED_BYTES,
  metadataBytes: 512 * MiB,
};

const DESCRIPTIONS: Record<keyof Limits, (limit: number) => string> = {
  entries: (limit) => `${limit} entries`,
  pathDepth: (limit) => `${limit} levels in a path`,
  unpackedBytes: (limit) => `${formatSize(limit)} of unpacked data`,
  metadataBytes: (limit) => `${formatSize(limit)} of names and attributes`,
};

export function checkLimit(limits: Limits, name: keyof Limits, amount: number): void {
  if (amount <= limits[name]) return;
  throw badInput(
    'over-limit',
    `The image is over the limit of ${DESCRIPTIONS[name](limits[name])}.`,
    'Make it smaller, or make its disk elsewhere and use snapyard import.',
  );
}
