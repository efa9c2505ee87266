import { present } from '../../core/index.js';
import type { PackRef } from '../../formats/index.js';
import type { StoredPage } from '../pages/moved-pages.js';
import type { KnownPages } from './known-pages.js';
import type { MapWriter } from './map-writer.js';
import type { PackWriter } from './pack-writer.js';
import { isZeroHash, type PageAddress, sameHash } from './page-table.js';
import { inTurns } from './turns.js';
import type { Window } from './windows.js';

/** Sharing fewer pages than this is not worth the requests that one more pack costs every reader. */
const LEAST_PAGES_OF_NEW_PACK = 16;
/** A diff loads a parent pack's hashes only if it covers a page for each 64 frames, so that its cost follows its size. */
const FRAMES_PER_COMPARED_PAGE = 64;

/** Decides for each page whether it is zeros, stays as in the parent, is stored elsewhere already, or is new. */
export class Deduplicator {
  readonly #packsInUse = new Set<string>();

  constructor(
    private readonly known: KnownPages,
    private readonly writer: PackWriter,
  ) {}

  async addWindow({ positions, pages, hashes, fill }: Window, map: MapWriter, isDiff: boolean): Promise<void> {
    this.known.forgetIfFull();
    for (const { id } of await map.open(positions)) this.#packsInUse.add(id);
    const filled = [...positions.keys()].filter((index) => !isZeroHash(hashes, index));
    const kept = await this.#findUnchanged(filled, positions, hashes, map, isDiff);
    const changed = filled.filter((index) => !kept.has(index));
    await this.known.discover(hashes, changed);
    this.#adoptPacks(hashes, changed);
    await fill?.(
      pages,
      changed.filter((index) => !this.#findUsable(hashes, index)),
    );

    for await (const indexes of inTurns([...positions.keys()])) {
      for (const index of indexes) {
        if (this.writer.mustFlush) await this.writer.flush();
        const page = isZeroHash(hashes, index) ? undefined : (kept.get(index) ?? this.#store(pages, hashes, index));
        map.set(present(positions[index]), page);
      }
    }
  }

  /** These need no permission from prune, because the parent keeps them alive. */
  async #findUnchanged(
    indexes: readonly number[],
    positions: readonly number[],
    hashes: Buffer,
    map: MapWriter,
    isDiff: boolean,
  ): Promise<Map<number, StoredPage>> {
    const below = new Map<number, StoredPage>();
    for (const index of indexes) {
      const page = map.parentPage(present(positions[index]));
      if (page) below.set(index, page);
    }
    const counts = countByPack([...below.values()].map(({ pack }) => pack));
    const worthLoading = counts.filter(
      ({ pack, count }) => !isDiff || count * FRAMES_PER_COMPARED_PAGE >= pack.frameCount,
    );
    await this.known.load(worthLoading.map(({ pack }) => pack));
    for (const [index, { pack, packPage }] of below) {
      const loaded = this.known.loaded(pack.id);
      if (!loaded || !sameHash(loaded.hashes, packPage, hashes, index)) below.delete(index);
    }
    return below;
  }

  #adoptPacks(hashes: Buffer, indexes: readonly number[]): void {
    const found = indexes.flatMap((index) => this.known.find(hashes, index)?.pack.ref ?? []);
    const least = Math.min(LEAST_PAGES_OF_NEW_PACK, indexes.length / 4);
    for (const { pack, count } of countByPack(found)) if (count >= least) this.#packsInUse.add(pack.id);
  }

  #findUsable(hashes: Buffer, index: number): PageAddress | undefined {
    const address = this.known.find(hashes, index);
    return address && this.#packsInUse.has(address.pack.ref.id) ? address : undefined;
  }

  #store(pages: Buffer, hashes: Buffer, index: number): StoredPage {
    let address = this.#findUsable(hashes, index);
    if (!address) {
      address = this.writer.add(pages, hashes, index);
      this.known.addOwn(address);
      this.#packsInUse.add(address.pack.ref.id);
    }
    return { pack: address.pack.ref, packPage: address.packPage };
  }
}

function countByPack(packs: readonly PackRef[]): Array<{ pack: PackRef; count: number }> {
  const counts = new Map<string, { pack: PackRef; count: number }>();
  for (const pack of packs) {
    const entry = counts.get(pack.id);
    if (entry) entry.count++;
    else counts.set(pack.id, { pack, count: 1 });
  }
  return [...counts.values()];
}
