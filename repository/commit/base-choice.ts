import { ignoreKinds, present } from '../../core/index.js';
import { type BaseRef, FRAME_PAGES, MAX_FRAME_BASES } from '../../formats/index.js';
import { locatePages, type StoredPage } from '../pages/moved-pages.js';
import type { Repository } from '../repository.js';
import type { KnownPages } from './known-pages.js';
import type { FindLikenesses, Likeness, SimilarHashes } from './likeness.js';
import type { Window } from './windows.js';

type Candidates = Array<Array<StoredPage | undefined>>;

/** Adds pages to a list that has each frame once. */
export function joinBases(bases: BaseRef[], more: readonly BaseRef[]): BaseRef[] {
  for (const { pack, index, mask } of more) {
    const same = bases.find((base) => base.index === index && base.pack.id === pack.id);
    if (same) same.mask |= mask;
    else bases.push({ pack, index, mask });
  }
  return bases;
}

/** Turns a source's hints into bases that the commit may rely on. */
export class BaseChoice {
  constructor(
    private readonly repository: Repository,
    private readonly known: KnownPages,
    private readonly signal: AbortSignal | undefined,
  ) {}

  /** By index, for those of a window's new pages that have any. */
  async choose(window: Window, indexes: readonly number[], find?: FindLikenesses): Promise<Map<number, BaseRef[]>> {
    const chosen = new Map<number, BaseRef[]>();
    const take = async (candidates: Candidates | undefined = []): Promise<void> => {
      const isUsable = await this.known.judgeBases(candidates.flat().flatMap((page) => page?.pack ?? []));
      for (const [at, pages] of candidates.entries()) {
        const bases = joinBases([], pages.flatMap((page) => (page ? baseAt(page) : [])).filter(isUsable));
        const index = present(indexes[at]);
        if (bases.length > 0 && !chosen.has(index)) chosen.set(index, bases.slice(0, MAX_FRAME_BASES));
      }
    };
    if (indexes.length === 0) return chosen;
    // What a hint leads to may have been pruned or be damaged.
    const similar = await window.findSimilar?.(indexes).catch(ignoreKinds('damaged'));
    if (similar) await take(await this.#byHash(similar));
    for (const likeness of (await find?.(indexes.map((index) => present(window.positions[index])))) ?? [])
      if (chosen.size < indexes.length) await take(await this.#byPlace(likeness).catch(ignoreKinds('damaged')));
    return chosen;
  }

  async #byHash({ hashes, ofPages }: SimilarHashes): Promise<Candidates> {
    await this.known.discover(hashes, [...new Set(ofPages.flat())]);
    return ofPages.map((indexes) =>
      indexes.map((index) => {
        const address = this.known.find(hashes, index);
        return address && { pack: address.pack.ref, packPage: address.packPage };
      }),
    );
  }

  async #byPlace({ map, stretches }: Likeness): Promise<Candidates> {
    const positions: number[] = [];
    const ends = stretches.map(({ first, end } = { first: 0, end: 0 }) => {
      for (let position = first; position < end; position++) positions.push(position);
      return positions.length;
    });
    const pages = await locatePages(this.repository, map, positions, this.signal);
    return ends.map((end, at) => pages.slice(ends[at - 1] ?? 0, end));
  }
}

function baseAt({ pack, packPage }: StoredPage): BaseRef {
  return { pack, index: Math.floor(packPage / FRAME_PAGES), mask: 1 << (packPage % FRAME_PAGES) };
}
