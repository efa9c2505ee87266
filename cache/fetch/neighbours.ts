// Files of one folder lie side by side on a disk, and so in its packs. What is near a miss is likely to be read next.
import { type FrameEntry, framePieces, type PackRef, type PackTable, type Segment } from '../../formats/index.js';
import type { FrameWant } from './peer-source.js';

/** A window ends where this share of it in a row is of no use. */
const MAX_GAP_SHARE = 1 / 8;
/** A folder's files are not read in their order, but a miss has to wait for what lies before it. */
const BEHIND = 0.15;

const usesBySegment = new WeakMap<Segment, Map<string, Uint16Array>>();

/** For each frame of the pack, the pages of it that the segment maps. */
export function framesInUse(segment: Segment, pack: PackRef): Uint16Array | undefined {
  let uses = usesBySegment.get(segment);
  if (!uses) {
    uses = new Map(segment.packs.map(({ id, frameCount }) => [id, new Uint16Array(frameCount)]));
    for (const piece of framePieces(segment.runs)) {
      const masks = uses.get(piece.pack.id);
      if (masks) masks[piece.frame] = (masks[piece.frame] ?? 0) | piece.mask;
    }
    usesBySegment.set(segment, uses);
  }
  return uses.get(pack.id);
}

export interface FetchCosts {
  isAtHand(frame: FrameEntry, mask: number): boolean;
  /** Is asked once for each frame that would be fetched. */
  bytesOfBases(frame: FrameEntry): number;
}

/** The frames in use around those from `first` to `last`, within `windowBytes`, without those that `isAtHand`. */
export function neighboursOf(
  { frames }: PackTable,
  inUse: Uint16Array,
  { first, last, windowBytes }: { first: number; last: number; windowBytes: number },
  { isAtHand, bytesOfBases }: FetchCosts,
): FrameWant[] {
  const found = new Map<string, FrameWant>();
  let leftBytes = 0;
  for (const [from, step, share] of [
    [first, -1, BEHIND],
    [last, 1, 1 - BEHIND],
  ] as const) {
    leftBytes += windowBytes * share;
    for (let [index, gapBytes] = [from + step, 0]; gapBytes <= windowBytes * MAX_GAP_SHARE; index += step) {
      const [frame, mask] = [frames[index], inUse[index]];
      if (!frame || frame.length > leftBytes) break;
      leftBytes -= frame.length;
      const isWanted = mask && frame.length > 0 && !found.has(frame.digest) && !isAtHand(frame, mask);
      if (isWanted) leftBytes -= bytesOfBases(frame);
      if (isWanted) found.set(frame.digest, { index, digest: frame.digest, mask });
      gapBytes = isWanted ? 0 : gapBytes + frame.length;
    }
  }
  return [...found.values()];
}
