import { DIGEST_BYTES } from '../../core/index.js';
import { countBits, FRAME_PAGES, slotsOf } from '../../formats/index.js';
import { type Claim, mergeClaims, NO_CLAIM } from '../prune/claims.js';
import type { TableFacts } from '../prune/facts.js';
import type { ClaimedUse } from '../prune/marks.js';

/** The stored bytes of a pack's pages, by the claims on them. Each page is an equal share of its frame, plus its hash. */
export function pageShares({ lengths, presentMasks }: TableFacts, uses: Iterable<ClaimedUse>): Map<Claim, number> {
  const claims = new Array<Claim>(lengths.length * FRAME_PAGES).fill(NO_CLAIM);
  for (const { ranges, claim } of uses) {
    // Neighbours mostly have the same claim, and then go on sharing one.
    let [before, after] = [NO_CLAIM, claim];
    for (const [firstPage, count] of ranges) {
      for (let page = firstPage; page < firstPage + count; page++) {
        const held = claims[page] ?? NO_CLAIM;
        if (held !== before) [before, after] = [held, mergeClaims(held, claim)];
        claims[page] = after;
      }
    }
  }
  const shares = new Map<Claim, number>();
  for (const [frame, presentMask] of presentMasks.entries()) {
    const pageBytes = (lengths[frame] ?? 0) / countBits(presentMask) + DIGEST_BYTES;
    for (const slot of slotsOf(presentMask)) {
      const claim = claims[frame * FRAME_PAGES + slot] ?? NO_CLAIM;
      shares.set(claim, (shares.get(claim) ?? 0) + pageBytes);
    }
  }
  return shares;
}
