// How a source tells a commit which stored pages its new ones resemble. All of it is only a hint.
import type { PartMap } from '../../formats/index.js';

/** A changed page that lies alone would cost its reader a whole base frame. */
const LEAST_RUN_PAGES = 4;

export interface PageStretch {
  first: number;
  end: number;
}

/** For each page that was asked about, the pages of `map` that it resembles, if any. */
export interface Likeness {
  map: PartMap;
  stretches: Array<PageStretch | undefined>;
}

/** Is given the positions of one window's new pages, in ascending order. Gives the closest likeness first. */
export type FindLikenesses = (positions: readonly number[]) => Promise<Likeness[]>;

/** For each page that was asked about, the indexes in `hashes` of the pages that it resembles. */
export interface SimilarHashes {
  hashes: Buffer;
  ofPages: number[][];
}

/** The pages at and beside the same offsets, where several in a row have changed. */
export function likenessInPlace(map: PartMap): FindLikenesses {
  return async (positions) => {
    const stretches = positions.map((position, at) => {
      let [before, after] = [0, 0];
      while (before < LEAST_RUN_PAGES && positions[at - before - 1] === position - before - 1) before++;
      while (after < LEAST_RUN_PAGES && positions[at + after + 1] === position + after + 1) after++;
      return before + 1 + after < LEAST_RUN_PAGES ? undefined : { first: Math.max(0, position - 1), end: position + 2 };
    });
    return [{ map, stretches }];
  };
}
