import { DIGEST_BYTES, forEachConcurrent, present } from '../../core/index.js';
import { countBits, type PackRef, type PackTable } from '../../formats/index.js';
import type { Marks } from '../prune/marks.js';
import { CONCURRENT_READS } from '../prune/roots.js';
import type { Repository } from '../repository.js';

export interface Owner {
  /** Grows by what this owner alone uses. */
  freedBytes: number;
}

interface OwnedPack {
  ref: PackRef;
  /** Masks, one for each frame. */
  used: Uint16Array;
  shared: Uint16Array;
  /** The pages that each owner was first to use. No page is in two, so these never outnumber the pages. */
  claims: Array<{ owner: Owner; frames: Uint16Array; masks: Uint16Array }>;
}

/** Finds which pages have one owner and which have several, seeing each owner's pages once. */
export class PageOwners {
  readonly #packs = new Map<string, OwnedPack>();

  /** Give each owner once. Undefined stands for several. */
  add(owner: Owner | undefined, marks: Marks): void {
    for (const { ref, masks } of marks.packs.values()) {
      const { used, shared, claims } = this.#packOf(ref);
      const [frames, firstUses]: [number[], number[]] = [[], []];
      for (const [frame, mask] of masks.entries()) {
        const before = present(used[frame]);
        used[frame] = before | mask;
        shared[frame] = present(shared[frame]) | (owner ? before & mask : mask);
        if ((mask & ~before) === 0) continue;
        frames.push(frame);
        firstUses.push(mask & ~before);
      }
      if (owner) claims.push({ owner, frames: Uint16Array.from(frames), masks: Uint16Array.from(firstUses) });
    }
  }

  /** Credits each owner with its own pages, except those in `held`. Gives the stored bytes of the shared ones. */
  async settle(repository: Repository, held: Marks, signal?: AbortSignal): Promise<number> {
    let sharedBytes = 0;
    await forEachConcurrent(this.#packs.values(), CONCURRENT_READS, async ({ ref, shared, claims }) => {
      const table = await repository.packs.freshTable(ref, signal);
      const heldMasks = held.packs.get(ref.id)?.masks;
      for (const [frame, mask] of shared.entries()) sharedBytes += storedBytesOf(table, frame, mask);
      for (const { owner, frames, masks } of claims) {
        for (const [at, frame] of frames.entries()) {
          const alone = present(masks[at]) & ~present(shared[frame]) & ~(heldMasks?.[frame] ?? 0);
          owner.freedBytes += storedBytesOf(table, frame, alone);
        }
      }
    });
    return Math.round(sharedBytes);
  }

  #packOf(ref: PackRef): OwnedPack {
    if (!this.#packs.has(ref.id)) {
      const [used, shared] = [new Uint16Array(ref.frameCount), new Uint16Array(ref.frameCount)];
      this.#packs.set(ref.id, { ref, used, shared, claims: [] });
    }
    return present(this.#packs.get(ref.id));
  }
}

/** Pages are compressed together, so each counts as an equal share of its frame, plus its hash. */
function storedBytesOf({ frames }: PackTable, frame: number, mask: number): number {
  const { length, presentMask } = present(frames[frame]);
  const pages = countBits(mask & presentMask);
  return pages === 0 ? 0 : pages * (length / countBits(presentMask) + DIGEST_BYTES);
}
