import {
  DIGEST_BYTES,
  damaged,
  present,
  RecentCache,
  type SnapyardError,
  sharedWork,
  sideBySide,
} from '../../core/index.js';
import {
  type BaseRef,
  type DecodableFrame,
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
import { BaseFrames } from './base-frames.js';

const CACHED_FRAME_ENTRIES = 200_000;
/** What a table takes in memory besides its entries. */
const ENTRIES_PER_TABLE = 16;

/** A frame as it came from the store, with the digest that it must have. */
export interface FetchedFrame extends DecodableFrame {
  index: number;
  digest: string;
  checksum: number;
  stored: Buffer;
  /** Of a delta, as its table names them. */
  bases?: readonly BaseRef[] | undefined;
}

type UseFrames<T> = (frames: FetchedFrame[]) => T | Promise<T>;

/** Reads tables and frames from the store. Compaction moves frames, so a table is fetched again after a bad read. */
export class PackReader {
  readonly #tables = new RecentCache<PackTable>({
    maxSize: CACHED_FRAME_ENTRIES,
    sizeCalculation: ({ frames }) => frames.length + ENTRIES_PER_TABLE,
  });
  readonly #arriving = new Map<string, Promise<PackTable>>();

  constructor(readonly backend: Backend) {}

  /** For upkeep, which meets packs that no map names. Undefined when there is no such pack. */
  identify(id: string, signal?: AbortSignal): Promise<PackRef | undefined> {
    const decode = (bytes: Buffer): PackRef => {
      const { frames } = decodeUnnamedPackTable(bytes);
      const pack = { id, digest: packDigest(frames.map(({ digest }) => digest)), frameCount: frames.length };
      return frames.some(({ bases }) => bases) ? { ...pack, hasDeltas: true } : pack;
    };
    const range = { offset: 0, length: packTableBytes({ frameCount: MAX_PACK_FRAMES, hasDeltas: true }) };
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

  /** The `soundHashes` of what the store holds now. */
  freshHashes(pack: PackRef, signal?: AbortSignal): Promise<{ table: PackTable; hashes: Buffer }> {
    return retryingDamage(this.backend, packKey(pack.id), async () => {
      const tableBytes = packTableBytes(pack);
      const head = await this.#fetch(pack, 0, tableBytes + pack.frameCount * FRAME_PAGES * DIGEST_BYTES, signal);
      const table = decodePackTable(head, pack);
      this.#tables.set(pack.id, table);
      return { table, hashes: soundHashes(table, head) };
    });
  }

  /**
   * Fetches frames, given in ascending order, in one request, and the bases of any deltas beside it. `use` must verify
   * them, with `decodeWithBases`, and check that they hold the pages it needs. When it finds damage, all is fetched
   * again and it is called again.
   */
  readFrames<T>(pack: PackRef, indexes: readonly number[], use: UseFrames<T>, signal?: AbortSignal): Promise<T> {
    return this.#withTable(pack, signal, async (table) => {
      const refs = indexes.flatMap((index) => table.frames[index]?.bases ?? []);
      if (refs.length === 0) return use(await this.#fetchFrames(pack, table, indexes, signal));
      const [frames, bases] = await sideBySide(
        this.#fetchFrames(pack, table, indexes, signal),
        BaseFrames.fetch(this, refs, signal),
      );
      const [loss] = bases.losses.values();
      if (loss) throw await this.#explainLostBase(pack, table, loss.error, signal);
      return use(frames.map((frame) => ({ ...frame, storedBases: bases.of(frame.bases) })));
    });
  }

  /** As `readFrames`, without fetching any base. */
  readStored<T>(pack: PackRef, indexes: readonly number[], use: UseFrames<T>, signal?: AbortSignal): Promise<T> {
    return this.#withTable(pack, signal, async (table) => use(await this.#fetchFrames(pack, table, indexes, signal)));
  }

  async #withTable<T>(
    pack: PackRef,
    signal: AbortSignal | undefined,
    read: (table: PackTable) => Promise<T>,
  ): Promise<T> {
    const known = await this.table(pack);
    return retryingDamage(this.backend, packKey(pack.id), async (attempt) =>
      read(attempt === 0 ? known : await this.#fetchTable(pack, signal)),
    );
  }

  async #fetchFrames(
    pack: PackRef,
    table: PackTable,
    indexes: readonly number[],
    signal?: AbortSignal,
  ): Promise<FetchedFrame[]> {
    const entries = indexes.map((index) => ({ index, ...present(table.frames[index]) }));
    if (entries.some(({ length }) => length === 0)) throw malformed('pack', 'lacks a frame that is in use');
    const [first, last] = [present(entries[0]), present(entries.at(-1))];
    const bytes = await this.#fetch(pack, first.offset, last.offset + last.length - first.offset, signal);
    return entries.map(({ index, digest, checksum, bases, offset, length }) => {
      const stored = bytes.subarray(offset - first.offset, offset - first.offset + length);
      return { index, digest, checksum, bases, stored };
    });
  }

  /** A frame may have stopped being a delta since `table` was read, and its bases have gone with good reason. */
  async #explainLostBase(pack: PackRef, table: PackTable, loss: SnapyardError, signal?: AbortSignal): Promise<Error> {
    if (!(await this.#fetchTable(pack, signal)).bytes.equals(table.bytes)) return malformed('pack', 'keeps changing');
    return damaged(loss.code, `A base of ${packKey(pack.id)} cannot be read: ${loss.message}`, loss.hint, loss);
  }

  async #fetchTable(pack: PackRef, signal?: AbortSignal): Promise<PackTable> {
    const table = decodePackTable(await this.#fetch(pack, 0, packTableBytes(pack), signal), pack);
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

/** The hash of each page, at its page number, from the start of a pack. Absent and damaged pages have zeros. */
export function soundHashes(table: PackTable, head: Buffer): Buffer {
  const { offset, length } = table.hashList;
  const hashes = decodeHashList(table, head.subarray(offset, offset + length));
  for (const [index, { isDamaged }] of table.frames.entries()) {
    if (isDamaged) hashes.fill(0, index * FRAME_PAGES * DIGEST_BYTES, (index + 1) * FRAME_PAGES * DIGEST_BYTES);
  }
  return hashes;
}
