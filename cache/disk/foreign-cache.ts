import { blake3Hex, type Settings } from '../../core/index.js';
import { DiskCache } from './disk-cache.js';

/** Data that no repository vouches for. It shares the cache's bound, and is never read as pages or sent to peers. */
export interface ForeignCache extends Disposable {
  get(key: string): Buffer | undefined;
  /** Replaces what the key held. The bytes may be left out, or evicted at any time. */
  put(key: string, bytes: Buffer): void;
}

export function openForeignCache(settings: Settings): ForeignCache {
  const disk = new DiskCache(settings);
  const digestOf = (key: string): string => blake3Hex(Buffer.from(key));
  return {
    get: (key) => disk.get({ kind: 'foreign', digest: digestOf(key) }),
    put: (key, bytes) => disk.put([{ kind: 'foreign', digest: digestOf(key), bytes }], 'plain'),
    [Symbol.dispose]: () => disk[Symbol.dispose](),
  };
}
