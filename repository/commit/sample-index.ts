// The sampled index: a few page hashes of each pack, each leading to that pack. It is only a hint.
import { forEachConcurrent, isKind } from '../../core/index.js';
import { decodeDocument, encodeDocument, INDEX_ENTRY, type PackRef, sampleHashes } from '../../formats/index.js';
import { indexKey } from '../keys.js';
import type { Repository } from '../repository.js';

export const CONCURRENT_INDEX_REQUESTS = 32;

export async function lookUpSample(
  { backend }: Repository,
  key: string,
  signal?: AbortSignal,
): Promise<PackRef | undefined> {
  const bytes = await backend.get(key, { signal });
  try {
    return bytes && decodeDocument(INDEX_ENTRY, bytes);
  } catch (error) {
    if (isKind(error, 'damaged')) return undefined;
    throw error;
  }
}

export function sampleKeys(hashes: Buffer): string[] {
  return sampleHashes(hashes).map(indexKey);
}

export function indexPack(
  { backend }: Repository,
  pack: PackRef,
  keys: readonly string[],
  signal?: AbortSignal,
): Promise<void> {
  const entry = encodeDocument(INDEX_ENTRY, pack);
  return forEachConcurrent(keys, CONCURRENT_INDEX_REQUESTS, (key) =>
    backend.put(key, entry, { expendable: true, signal }),
  );
}
