import { DIGEST_BYTES, forEachConcurrent, isKind, mapConcurrent, sharedWork } from '../../core/index.js';
import type { PackRef } from '../../formats/index.js';
import type { RoundView } from '../handshake/round.js';
import { packKey } from '../keys.js';
import type { Repository } from '../repository.js';
import { copyHash, type KnownPack, type PageAddress, PageTable } from './page-table.js';
import { CONCURRENT_INDEX_REQUESTS, lookUpSample, sampleKeys } from './sample-index.js';

/** About 100 MiB of hashes and table. Past it the writer starts afresh, and finds packs through the index again. */
const MAX_KNOWN_PAGES = 2_000_000;
const CONCURRENT_PACK_LOADS = 32;
/** Packs that were found leave fewer pages unknown, whose own lowest hashes may lead to more. */
const DISCOVERY_PASSES = 3;

/** The stored pages that one commit has learned of. */
export class KnownPages {
  #table = new PageTable();
  /** Undefined for a pack that could not be read. */
  readonly #packs = new Map<string, KnownPack | undefined>();
  readonly #ownPackIds = new Set<string>();
  readonly #loading = new Map<string, Promise<void>>();
  #loadedPages = 0;

  constructor(
    private readonly repository: Repository,
    private readonly round: RoundView,
    private readonly signal: AbortSignal | undefined,
  ) {}

  /** A page that this commit may refer to. */
  find(hashes: Buffer, index: number): PageAddress | undefined {
    return this.#table.find(hashes, index);
  }

  /** A pack that was loaded, for comparing with. Its pages may be condemned. */
  loaded(id: string): KnownPack | undefined {
    return this.#packs.get(id);
  }

  addOwn(address: PageAddress): void {
    this.#ownPackIds.add(address.pack.ref.id);
    this.#table.set(address);
  }

  forgetIfFull(): void {
    if (Math.max(this.#table.size, this.#loadedPages) < MAX_KNOWN_PAGES) return;
    this.#table = new PageTable();
    this.#packs.clear();
    this.#ownPackIds.clear();
    this.#loadedPages = 0;
  }

  /** Gives whether any of the packs was new. */
  async load(packs: readonly PackRef[]): Promise<boolean> {
    const unseen = packs.filter(({ id }) => !this.#packs.has(id) && !this.#ownPackIds.has(id));
    const distinct = [...new Map(unseen.map((pack) => [pack.id, pack])).values()];
    await forEachConcurrent(distinct, CONCURRENT_PACK_LOADS, async (pack) => {
      if (!this.#packs.has(pack.id)) await sharedWork(this.#loading, pack.id, () => this.#loadPack(pack));
    });
    return distinct.length > 0;
  }

  /** Asks the index for the packs that hold the pages at `indexes`. */
  async discover(hashes: Buffer, indexes: readonly number[], passes = DISCOVERY_PASSES): Promise<void> {
    const asked = new Set<string>();
    for (let pass = 0; pass < passes; pass++) {
      const keys = sampleKeys(this.#unknownHashes(hashes, indexes)).filter((key) => !asked.has(key));
      for (const key of keys) asked.add(key);
      const packs = await mapConcurrent(keys, CONCURRENT_INDEX_REQUESTS, (key) =>
        lookUpSample(this.repository, key, this.signal),
      );
      if (!(await this.load(packs.filter((pack) => pack !== undefined)))) return;
    }
  }

  #unknownHashes(hashes: Buffer, indexes: readonly number[]): Buffer {
    const unknown = Buffer.allocUnsafe(indexes.length * DIGEST_BYTES);
    let count = 0;
    for (const index of indexes) if (!this.find(hashes, index)) copyHash(hashes, index, unknown, count++);
    return unknown.subarray(0, count * DIGEST_BYTES);
  }

  async #loadPack(ref: PackRef): Promise<void> {
    // In this order: only a table fetched after the round was consulted shows pages that will stay.
    const isCondemned = await this.round.condemns(packKey(ref.id), this.signal);
    try {
      const pack = { ref, hashes: await this.repository.packs.freshHashes(ref, this.signal) };
      this.#packs.set(ref.id, pack);
      this.#loadedPages += pack.hashes.length / DIGEST_BYTES;
      if (!isCondemned) this.#table.addPack(pack);
    } catch (error) {
      if (!isKind(error, 'damaged')) throw error;
      this.#packs.set(ref.id, undefined);
    }
  }
}
