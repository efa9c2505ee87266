import type { ForeignCache } from '../../cache/index.js';
import { KiB, logFailure, MiB, present } from '../../core/index.js';
import type { ByteSource, ReadOptions } from '../../formats/index.js';

/** The unit of fetching and caching. At LZ4's usual ratio it holds about as much of a disk as a frame does. */
const CHUNK_BYTES = 32 * KiB;
const MAX_READ_AHEAD_CHUNKS = (2 * MiB) / CHUNK_BYTES;

export type ChunkStore = Pick<ForeignCache, 'get' | 'put'>;

export type RangeFetcher = (offset: number, length: number) => Promise<Buffer>;

/** A remote blob, read in aligned chunks through the cache. Readers of one chunk share its request. */
export class CachedBlob implements ByteSource {
  readonly #arriving = new Map<number, Promise<Buffer>>();
  /** The last request, from which reading in sequence is recognised. */
  #last = { end: -1, chunkCount: 0 };

  constructor(
    private readonly store: ChunkStore,
    private readonly key: string,
    readonly size: number,
    private readonly fetchRange: RangeFetcher,
  ) {}

  async read(offset: number, length: number, { refresh = false }: ReadOptions = {}): Promise<Buffer> {
    const first = Math.floor(offset / CHUNK_BYTES);
    const indexes = chunkIndexes(first, Math.ceil((offset + length) / CHUNK_BYTES));
    const held = refresh ? [] : indexes.map((index) => this.#held(index));
    const isMissing = (index: number): boolean => !held[index - first] && !this.#arriving.has(index);
    const chunks = indexes.map((index) => {
      if (isMissing(index)) {
        let end = index + 1;
        while (end < first + indexes.length && isMissing(end)) end++;
        this.#request(index, end === first + indexes.length && !refresh ? this.#endWithReadAhead(index, end) : end);
      }
      return held[index - first] ?? present(this.#arriving.get(index));
    });
    return Buffer.concat(await Promise.all(chunks)).subarray(offset % CHUNK_BYTES, (offset % CHUNK_BYTES) + length);
  }

  /** Puts all of the blob into the cache, from a copy at hand. */
  async fillFrom(copy: ByteSource): Promise<void> {
    for (let index = 0; index * CHUNK_BYTES < this.size; index++) {
      this.store.put(this.#keyOf(index), await copy.read(index * CHUNK_BYTES, this.#lengthOf(index)));
    }
  }

  #held(index: number): Buffer | undefined {
    const chunk = this.store.get(this.#keyOf(index));
    return chunk?.length === this.#lengthOf(index) ? chunk : undefined;
  }

  /** A request that starts where the last one ended is twice as long. */
  #endWithReadAhead(start: number, neededEnd: number): number {
    const wantedCount = start === this.#last.end ? Math.min(MAX_READ_AHEAD_CHUNKS, 2 * this.#last.chunkCount) : 0;
    const limit = Math.min(start + wantedCount, Math.ceil(this.size / CHUNK_BYTES));
    let end = neededEnd;
    while (end < limit && !this.#arriving.has(end) && !this.#held(end)) end++;
    this.#last = { end, chunkCount: end - start };
    return end;
  }

  #request(start: number, end: number): void {
    const offset = start * CHUNK_BYTES;
    const fetched = this.fetchRange(offset, Math.min(this.size, end * CHUNK_BYTES) - offset);
    for (const index of chunkIndexes(start, end)) {
      const at = (index - start) * CHUNK_BYTES;
      const arriving = fetched
        .then((bytes) => {
          const chunk = bytes.subarray(at, at + CHUNK_BYTES);
          this.store.put(this.#keyOf(index), chunk);
          return chunk;
        })
        .finally(() => this.#arriving.delete(index));
      // Nobody waits for a chunk that is read ahead.
      arriving.catch(logFailure('A chunk of a layer did not arrive', 'debug'));
      this.#arriving.set(index, arriving);
    }
  }

  #keyOf(index: number): string {
    return `${this.key}/${index * CHUNK_BYTES}+${CHUNK_BYTES}`;
  }

  #lengthOf(index: number): number {
    return Math.min(CHUNK_BYTES, this.size - index * CHUNK_BYTES);
  }
}

function chunkIndexes(start: number, end: number): number[] {
  return Array.from({ length: end - start }, (_, step) => start + step);
}
