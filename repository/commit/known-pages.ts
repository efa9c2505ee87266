import { DIGEST_BYTES, forEachConcurrent, ignoreKinds, isKind, mapConcurrent, sharedWork } from '../../core/index.js';
import {
  type BaseRef,
  basePacksOf,
  distinctPacks,
  FRAME_PAGES,
  type PackRef,
  type PackTable,
} from '../../formats/index.js';
import type { RoundView } from '../handshake/round.js';
import { packKey } from '../keys.js';
import { faultAsBase } from '../pages/base-frames.js';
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
  /** Tables whose pages will stay. Undefined for a pack that is condemned or could not be read. */
  readonly #standingTables = new Map<string, Promise<PackTable | undefined>>();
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
    this.#standingTables.clear();
    this.#loadedPages = 0;
  }

  /** Gives whether any of the packs was new. */
  async load(packs: readonly PackRef[]): Promise<boolean> {
    const unseen = packs.filter(({ id }) => !this.#packs.has(id) && !this.#ownPackIds.has(id));
    const distinct = distinctPacks(unseen);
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

  /** Tells which pages of these packs a delta may rely on. They need the same leave from prune as a page that is reused. */
  async judgeBases(packs: readonly PackRef[]): Promise<(base: BaseRef) => boolean> {
    const stored = distinctPacks(packs).filter(({ id, digest }) => digest !== '' && !this.#ownPackIds.has(id));
    const tables = new Map(
      await mapConcurrent(stored, CONCURRENT_PACK_LOADS, async (ref) => {
        if (!this.#standingTables.has(ref.id)) this.#standingTables.set(ref.id, this.#fetchStandingTable(ref));
        return [ref.id, await this.#standingTables.get(ref.id)] as const;
      }),
    );
    return (base) => {
      const table = tables.get(base.pack.id);
      return table !== undefined && faultAsBase(table, base) === undefined;
    };
  }

  async #fetchStandingTable(ref: PackRef): Promise<PackTable | undefined> {
    if (await this.round.condemns(packKey(ref.id), this.signal)) return undefined;
    this.#loadedPages += ref.frameCount * FRAME_PAGES;
    return this.repository.packs.freshTable(ref, this.signal).catch(ignoreKinds('damaged'));
  }

  /** A delta that nothing uses may stay in its pack while its bases go. */
  async #withoutBaseless(pack: KnownPack, { frames }: PackTable): Promise<KnownPack> {
    const isUsable = await this.judgeBases(basePacksOf(frames));
    const [hashes, frameBytes] = [Buffer.from(pack.hashes), FRAME_PAGES * DIGEST_BYTES];
    for (const [index, { bases }] of frames.entries())
      if (bases && !bases.every(isUsable)) hashes.fill(0, index * frameBytes, (index + 1) * frameBytes);
    return { ref: pack.ref, hashes };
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
      const { table, hashes } = await this.repository.packs.freshHashes(ref, this.signal);
      let pack = { ref, hashes };
      this.#loadedPages += hashes.length / DIGEST_BYTES;
      if (!isCondemned) {
        this.#standingTables.set(ref.id, Promise.resolve(table));
        if (ref.hasDeltas) pack = await this.#withoutBaseless(pack, table);
        this.#table.addPack(pack);
      }
      this.#packs.set(ref.id, pack);
    } catch (error) {
      if (!isKind(error, 'damaged')) throw error;
      this.#packs.set(ref.id, undefined);
    }
  }
}
