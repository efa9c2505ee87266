import { LRUCache } from 'lru-cache';
import { DIGEST_BYTES, forEachConcurrent, isAllZero, MiB, present } from '../../core/index.js';
import { hashAt, type PackRef } from '../../formats/index.js';
import { packKey } from '../keys.js';
import type { Repository } from '../repository.js';
import { missingObject } from '../verified-read.js';
import type { StoredPage } from './moved-pages.js';

const CACHED_LIST_BYTES = 64 * MiB;
const CONCURRENT_REQUESTS = 16;

/** The positions in `pages` that each pack holds. */
export function groupByPack(pages: ReadonlyArray<StoredPage | undefined>): Array<{ pack: PackRef; indexes: number[] }> {
  const groups = new Map<string, { pack: PackRef; indexes: number[] }>();
  for (const [index, page] of pages.entries()) {
    if (!page) continue;
    if (!groups.has(page.pack.id)) groups.set(page.pack.id, { pack: page.pack, indexes: [] });
    groups.get(page.pack.id)?.indexes.push(index);
  }
  return [...groups.values()];
}

/** Tells the hashes of stored pages from their packs' hash lists, which are 128 times smaller than the pages. */
export class PageHashes {
  readonly #lists: LRUCache<string, Buffer, PackRef>;

  constructor(
    private readonly repository: Repository,
    signal: AbortSignal | undefined,
  ) {
    this.#lists = new LRUCache({
      maxSize: CACHED_LIST_BYTES,
      sizeCalculation: (list) => list.length + 1,
      ignoreFetchAbort: true,
      fetchMethod: async (_id, _stale, { context: pack }) => (await repository.packs.freshHashes(pack, signal)).hashes,
    });
  }

  /** One hash for each entry. Undefined stands for a page of zeros, and gets a hash of zeros. */
  async of(pages: ReadonlyArray<StoredPage | undefined>): Promise<Buffer> {
    const hashes = Buffer.alloc(pages.length * DIGEST_BYTES);
    await forEachConcurrent(groupByPack(pages), CONCURRENT_REQUESTS, async ({ pack, indexes }) => {
      const list = await this.#lists.forceFetch(pack.id, { context: pack });
      for (const index of indexes) {
        const hash = hashAt(list, present(pages[index]).packPage);
        if (isAllZero(hash)) throw missingObject(this.repository.backend, `A page of ${packKey(pack.id)}`);
        hash.copy(hashes, index * DIGEST_BYTES);
      }
    });
    return hashes;
  }
}
