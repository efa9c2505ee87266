// How much of the state directory's file system guests may still fill.
import { statfsSync, statSync } from 'node:fs';
import { DiskCache } from '../../cache/index.js';
import { MiB, type Settings, type SnapyardError, unavailable } from '../../core/index.js';

/** Guests leave this much for the node's small files: notes, manifests and the folders of VMMs. */
export const HEADROOM_BYTES = 8 * MiB;
/** Asking the file system before every small write would slow them all. */
const BYTES_BETWEEN_CHECKS = MiB;

/** The cache gives way until this much is spare, so that it alone never makes a node full. */
const SPARE_BESIDE_CACHE = { share: 1 / 16, maxBytes: 256 * MiB };

export type SpaceSettings = Pick<Settings, 'stateDir' | 'cacheDir' | 'cacheSize'>;

export interface StateSpace {
  totalBytes: number;
  /** What is free beyond the headroom and a whole reserve. It is negative when those are short. */
  spareBytes: number;
  /** The blocks that the reserve has, which are fewer than its length while a pause has borrowed them. */
  heldBytes: number;
  /** How many more it may take now. */
  takableBytes: number;
}

/** The file at `reservePath` need not exist. */
export function measureSpace(stateDir: string, reservePath: string): StateSpace {
  const { blocks, bavail, bsize } = statfsSync(stateDir);
  const reserve = statSync(reservePath, { throwIfNoEntry: false });
  const heldBytes = reserve ? Math.min(reserve.size, reserve.blocks * 512) : 0;
  // A file system that gives no size, as ramfs does, has no limit that could be kept away from.
  const totalBytes = blocks * bsize || Number.MAX_SAFE_INTEGER;
  const takableBytes = (blocks ? bavail * bsize : totalBytes) - HEADROOM_BYTES;
  return { totalBytes, heldBytes, takableBytes, spareBytes: takableBytes + heldBytes - (reserve?.size ?? 0) };
}

/** Measures after a cache on the same file system has given up enough for `bytes` more, if it can. */
export function makeSpace(settings: SpaceSettings, reservePath: string, bytes = 0): StateSpace {
  const space = measureSpace(settings.stateDir, reservePath);
  const wantedBytes = bytes + Math.min(space.totalBytes * SPARE_BESIDE_CACHE.share, SPARE_BESIDE_CACHE.maxBytes);
  if (space.spareBytes >= wantedBytes) return space;
  using cache = new DiskCache(settings);
  cache.giveWayTo(settings.stateDir, wantedBytes - space.spareBytes);
  return measureSpace(settings.stateDir, reservePath);
}

/** Gives the function to call before an upper grows. It throws `disk-full` when the bytes are not spare. */
export function spaceClaims(settings: SpaceSettings, reservePath: string): (bytes: number) => void {
  let uncheckedBytes = 0;
  return (bytes) => {
    if (bytes > uncheckedBytes) {
      const { spareBytes } = makeSpace(settings, reservePath, bytes);
      if (spareBytes < bytes) throw stateDirFull(settings.stateDir);
      uncheckedBytes = Math.max(bytes, Math.min(spareBytes, BYTES_BETWEEN_CHECKS));
    }
    uncheckedBytes -= bytes;
  };
}

export function stateDirFull(stateDir: string, cause?: unknown): SnapyardError {
  const hint = 'Free some there, or pause or remove a sandbox that has written much.';
  return unavailable('disk-full', `No space is left in the state directory ${stateDir}.`, hint, cause);
}
