import { LRUCache } from 'lru-cache';
import { DIGEST_BYTES, present, sharedWork } from '../../core/index.js';
import {
  decodeHashList,
  decodePackTable,
  decodeUnnamedPackTable,
  FRAME_PAGES,
  MAX_PACK_FRAMES,
  malformed,
  type PackRef,
  type PackTable,
  packDigest,
  packTableBytes,
} from '../../formats/index.js';
import type { Backend } from '../backends/backend.js';
import { packKey } from '../keys.js';
import { explainMissing, getVerified, retryingDamage } from '../verified-read.js';

const CACHED_FRAME_ENTRIES = 200_000;

/** A frame as it came from the store, with the digest that it must have. */
export interface FetchedFrame {
  index: number;
  digest: string;
  checksum: number;
  stored: Buffer;
}

/** Reads tables and frames from the store. Compaction moves frames, so a table is fetched again after a bad read. */
export class PackReader {
  readonly #tables = new LRUCache<string, PackTable>({
    maxSize: CACHED_FRAME_ENTRIES,
    sizeCalculation: ({ frames }) => frames.length + 1,
  });
  readonly #arriving = new Map<string, Promise<PackTable>>();

  constructor(private readonly backend: Backend) {}

  /** For upkeep, which meets packs that no map names. Undefined when there is no such pack. */
  identify(id: string, signal?: AbortSignal): Promise<PackRef | undefined> {
    const decode = (bytes: Buffer): PackRef => {
      const { frames } = decodeUnnamedPackTable(bytes);
      return { id, digest: packDigest(frames.map(({ digest }) => digest)), frameCount: frames.length };
    };
    const range = { offset: 0, length: packTableBytes(MAX_PACK_FRAMES) };
    return getVerified(this.backend, packKey(id), decode, { range, signal });
  }

  /** The digests are right. The places may be out of date. */
  table(pack: PackRef): Promise<PackTable> {
    const known = this.#tables.get(pack.id);
    return known ? Promise.resolve(known) : sharedWork(this.#arriving, pack.id, () => this.freshTable(pack));
  }

  freshTable(pack: PackRef, signal?: AbortSignal): Promise<PackTable> {
    return retryingDamage(this.backend, packKey(pack.id), () => this.#fetchTable(pack, signal));
  }

  /** Supplies a table that was decoded from a copy, to save its request. */
  remember(pack: PackRef, table: PackTable): void {
    if (!this.#tables.has(pack.id)) this.#tables.set(pack.id, table);
  }

  /** The hash of each page that the store holds now, at its page number. Absent and damaged pages have zeros. */
  freshHashes(pack: PackRef, signal?: AbortSignal): Promise<Buffer> {
    return retryingDamage(this.backend, packKey(pack.id), async () => {
      const tableBytes = packTableBytes(pack.frameCount);
      const head = await this.#fetch(pack, 0, tableBytes + pack.frameCount * FRAME_PAGES * DIGEST_BYTES, signal);
      // A copy, since a slice would keep the whole reply alive.
      const table = decodePackTable(Buffer.from(head.subarray(0, tableBytes)), pack);
      this.#tables.set(pack.id, table);
      const { offset, length } = table.hashList;
      const hashes = decodeHashList(table, head.subarray(offset, offset + length));
      for (const [index, { isDamaged }] of table.frames.entries()) {
        if (isDamaged) hashes.fill(0, index * FRAME_PAGES * DIGEST_BYTES, (index + 1) * FRAME_PAGES * DIGEST_BYTES);
      }
      return hashes;
    });
  }

  /**
   * Fetches frames, given in ascending order, in one request. `use` must verify them, with `decodeFrame`,
   * and check that they hold the pages it needs. When it finds damage, all is fetched again and it is called again.
   */
  async readFrames<T>(
    pack: PackRef,
    indexes: readonly number[],
    use: (frames: FetchedFrame[]) => T | Promise<T>,
    signal?: AbortSignal,
  ): Promise<T> {
    const known = await this.table(pack);
    return retryingDamage(this.backend, packKey(pack.id), async (attempt) => {
      const { frames } = attempt === 0 ? known : await this.#fetchTable(pack, signal);
      const entries = indexes.map((index) => ({ index, ...present(frames[index]) }));
      if (entries.some(({ length }) => length === 0)) throw malformed('pack', 'lacks a frame that is in use');
      const [first, last] = [present(entries[0]), present(entries.at(-1))];
      const bytes = await this.#fetch(pack, first.offset, last.offset + last.length - first.offset, signal);
      return use(
        entries.map(({ index, digest, checksum, offset, length }) => {
          return {
            index,
            digest,
            checksum,
            stored: bytes.subarray(offset - first.offset, offset - first.offset + length),
          };
        }),
      );
    });
  }

  async #fetchTable(pack: PackRef, signal?: AbortSignal): Promise<PackTable> {
    const table = decodePackTable(await this.#fetch(pack, 0, packTableBytes(pack.frameCount), signal), pack);
    this.#tables.set(pack.id, table);
    return table;
  }

  async #fetch(pack: PackRef, offset: number, length: number, signal?: AbortSignal): Promise<Buffer> {
    if (length === 0) return Buffer.alloc(0);
    const bytes = await this.backend.get(packKey(pack.id), { range: { offset, length }, signal });
    if (!bytes) throw await explainMissing(this.backend, packKey(pack.id), signal);
    return bytes;
  }
}

/** Splits ascending frame indexes into requests. A short gap is read over, since that is cheaper than a request. */
export function groupIntoRequests(indexes: Iterable<number>, maxSpanFrames = 128, maxGapFrames = 8): number[][] {
  const requests: number[][] = [];
  for (const index of indexes) {
    const open = requests.at(-1);
    const fits = open && index - present(open[0]) < maxSpanFrames && index - present(open.at(-1)) <= maxGapFrames + 1;
    if (fits) open.push(index);
    else requests.push([index]);
  }
  return requests;
}
