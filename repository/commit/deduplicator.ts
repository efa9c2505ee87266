import { setImmediate as nextTurn } from 'node:timers/promises';
import { present, sideBySide } from '../../core/index.js';
import type { BaseRef, PackRef } from '../../formats/index.js';
import type { StoredPage } from '../pages/moved-pages.js';
import type { BaseChoice } from './base-choice.js';
import type { KnownPages } from './known-pages.js';
import type { FindLikenesses } from './likeness.js';
import type { MapWriter } from './map-writer.js';
import type { PackWriter } from './pack-writer.js';
import { isZeroHash, type PageAddress, sameHash } from './page-table.js';
import { PAGES_PER_TURN } from './turns.js';
import type { Window } from './windows.js';

/** Sharing fewer pages than this is not worth the requests that one more pack costs every reader. */
const LEAST_PAGES_OF_NEW_PACK = 16;
/** A diff loads a parent pack's hashes only if it covers a page for each 64 frames, so that its cost follows its size. */
const FRAMES_PER_COMPARED_PAGE = 64;

type PagesByIndex = ReadonlyArray<StoredPage | undefined>;

export interface Examined {
  window: Window;
  /** The pages that stay as in the parent, and the indexes of the others that are not zeros. */
  kept: PagesByIndex;
  changed: number[];
}

/**
 * Decides for each page whether it is zeros, stays as in the parent, is stored elsewhere already, or is new.
 * No loop over pages stands in an async function, which V8 would compile whole, again and again.
 */
export class Deduplicator {
  readonly #packsInUse = new Set<string>();

  constructor(
    private readonly known: KnownPages,
    private readonly writer: PackWriter,
    private readonly usesIndex: boolean,
    /** Without it, no delta is written. */
    private readonly baseChoice: BaseChoice | undefined,
  ) {}

  /** Fetches what it takes to decide. `isAwaited` gives up a little sharing, so that this is two round trips. */
  async examine(window: Window, map: MapWriter, isDiff: boolean, isAwaited = false): Promise<Examined> {
    const { positions, hashes } = window;
    this.known.forgetIfFull();
    for (const { id } of await map.open(positions)) this.#packsInUse.add(id);
    const filled = [...positions.keys()].filter((index) => !isZeroHash(hashes, index));
    const discovering = this.usesIndex && isAwaited ? this.known.discover(hashes, filled, 1) : undefined;
    const [kept] = await sideBySide(this.#findUnchanged(filled, window, map, isDiff), discovering);
    const changed = filled.filter((index) => !kept[index]);
    if (this.usesIndex && !isAwaited) await this.known.discover(hashes, changed);
    return { window, kept, changed };
  }

  async add({ window, kept, changed }: Examined, map: MapWriter, findLikenesses?: FindLikenesses): Promise<void> {
    const { positions, pages, hashes, fill } = window;
    this.#adoptPacks(hashes, changed);
    const lacking = fill || findLikenesses ? changed.filter((index) => !this.#findUsable(hashes, index)) : [];
    const [bases] = await sideBySide(this.baseChoice?.choose(window, lacking, findLikenesses), fill?.(pages, lacking));

    for (let next = 0; next < positions.length; ) {
      if (next > 0) await nextTurn();
      if (this.writer.mustFlush) await this.writer.flush();
      next = this.#place(window, kept, bases, map, next);
    }
  }

  /** Maps pages from `first` on, for one turn or until the writer must be flushed. Gives the next page. */
  #place(
    { positions, pages, hashes }: Window,
    kept: PagesByIndex,
    basesByIndex: ReadonlyMap<number, BaseRef[]> | undefined,
    map: MapWriter,
    first: number,
  ): number {
    const end = Math.min(positions.length, first + PAGES_PER_TURN);
    let index = first;
    for (; index < end && !this.writer.mustFlush; index++) {
      const bases = basesByIndex?.get(index);
      if (bases) this.writer.makeRoomFor(bases);
      if (this.writer.mustFlush) break;
      const page = isZeroHash(hashes, index) ? undefined : (kept[index] ?? this.#store(pages, hashes, index, bases));
      map.set(present(positions[index]), page);
    }
    return index;
  }

  /** These need no permission from prune, because the parent keeps them alive. */
  async #findUnchanged(
    indexes: readonly number[],
    { positions, hashes }: Window,
    map: MapWriter,
    isDiff: boolean,
  ): Promise<PagesByIndex> {
    const below = positions.map((position) => map.parentPage(position));
    const worthLoading = countByPack(indexes.map((index) => below[index]?.pack)).filter(
      ({ pack, count }) => !isDiff || count * FRAMES_PER_COMPARED_PAGE >= pack.frameCount,
    );
    await this.known.load(worthLoading.map(({ pack }) => pack));
    return below.map((page, index) => {
      const loaded = page && this.known.loaded(page.pack.id);
      return loaded && sameHash(loaded.hashes, page.packPage, hashes, index) ? page : undefined;
    });
  }

  #adoptPacks(hashes: Buffer, indexes: readonly number[]): void {
    const found = indexes.map((index) => this.known.find(hashes, index)?.pack.ref);
    const least = Math.min(LEAST_PAGES_OF_NEW_PACK, indexes.length / 4);
    for (const { pack, count } of countByPack(found)) if (count >= least) this.#packsInUse.add(pack.id);
  }

  #findUsable(hashes: Buffer, index: number): PageAddress | undefined {
    const address = this.known.find(hashes, index);
    return address && this.#packsInUse.has(address.pack.ref.id) ? address : undefined;
  }

  #store(pages: Buffer, hashes: Buffer, index: number, bases?: readonly BaseRef[]): StoredPage {
    let address = this.#findUsable(hashes, index);
    if (!address) {
      address = this.writer.add(pages, hashes, index, bases);
      this.known.addOwn(address);
      this.#packsInUse.add(address.pack.ref.id);
    }
    return { pack: address.pack.ref, packPage: address.packPage };
  }
}

function countByPack(packs: ReadonlyArray<PackRef | undefined>): Array<{ pack: PackRef; count: number }> {
  const counts = new Map<string, { pack: PackRef; count: number }>();
  for (const pack of packs) {
    if (!pack) continue;
    const entry = counts.get(pack.id);
    if (entry) entry.count++;
    else counts.set(pack.id, { pack, count: 1 });
  }
  return [...counts.values()];
}
