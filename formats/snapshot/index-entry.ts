import { DIGEST_BYTES, isAllZero } from '../../core/index.js';
import type { DocumentFormat } from './document.js';
import { packRefField } from './fields.js';
import type { PackRef } from './pack-ref.js';

export const INDEX_ENTRY: DocumentFormat<PackRef> = {
  noun: 'index entry',
  magic: 'SYIX',
  version: 1,
  schema: packRefField,
};

const LEAST_SAMPLES = 4;

/**
 * The hashes, as hex, by which a set of pages is indexed and looked up: the 1 in 256 that start with a
 * zero byte, or the four lowest if those are fewer. Entries of all zeros stand for no page.
 */
export function sampleHashes(hashes: Buffer): string[] {
  const samples = new Set<string>();
  for (let firstByte = 0; firstByte < 256 && samples.size < LEAST_SAMPLES; firstByte++) {
    const found: string[] = [];
    for (let at = 0; at < hashes.length; at += DIGEST_BYTES) {
      if (hashes[at] !== firstByte || isAllZero(hashes, at, at + DIGEST_BYTES)) continue;
      found.push(hashes.toString('hex', at, at + DIGEST_BYTES));
    }
    for (const hash of found.sort()) if (firstByte === 0 || samples.size < LEAST_SAMPLES) samples.add(hash);
  }
  return [...samples];
}
