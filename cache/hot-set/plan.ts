// Decides what a child's hot set leaves to its bases and its packs, and what it must hold itself.
import { KiB, present } from '../../core/index.js';
import { countBits, type HotEntry, MAX_HOT_SET_BASES, type PackRead, type RecordName } from '../../formats/index.js';
import { groupIntoRequests } from '../../repository/index.js';
import type { NeededFrame, Needs } from '../fetch/needs.js';

/** Less than this is cheaper to copy than to fetch with a request of its own. */
const LEAST_BYTES_PER_REQUEST = 32 * KiB;
/** A base or a pack read is given up when less of what it brings than this is needed. */
const LEAST_USEFUL_SHARE = 0.5;
const MAX_PACK_READS = 8;
/** Otherwise each of a long line of small commits would cost a request. */
const LEAST_FURTHER_READ_BYTES = 256 * KiB;
const PACK_READ_FRAMES = 64;
const PACK_READ_GAP_FRAMES = 2;

export interface BaseCandidate {
  name: RecordName;
  entries: readonly HotEntry[];
}

export interface Sharing {
  bases: RecordName[];
  packReads: PackRead[];
  /** What is left to copy. */
  own: Needs;
}

export function planSharing(needs: Needs, candidates: readonly BaseCandidate[]): Sharing {
  const bases: RecordName[] = [];
  const unused = new Set(candidates);
  let own = needs;
  // Each is judged by what it adds to those chosen before it, so a copy of a copy counts for nothing.
  while (bases.length < MAX_HOT_SET_BASES) {
    const [best] = [...unused]
      .map((candidate) => ({ candidate, ...usefulness(own, candidate.entries) }))
      .filter(({ usefulBytes, totalBytes }) => isWorthRequest(usefulBytes, totalBytes))
      .sort((a, b) => b.usefulBytes - a.usefulBytes);
    if (!best) break;
    bases.push(best.candidate.name);
    unused.delete(best.candidate);
    own = without(own, best.candidate.entries);
  }

  const groups = denseGroups(own.frames, needs);
  const referred = new Set(groups.flat());
  const packReads = groups.map((frames) => ({
    pack: present(frames[0]).pack,
    frames: frames.map(({ index, mask }) => ({ index, mask })),
  }));
  // A pack read starts beside the bases, so its table cannot wait for them.
  const tables = needs.tables.filter(
    (needed) => own.tables.includes(needed) || packReads.some(({ pack }) => pack.digest === needed.pack.digest),
  );
  return { bases, packReads, own: { ...own, tables, frames: own.frames.filter((frame) => !referred.has(frame)) } };
}

function isWorthRequest(usefulBytes: number, totalBytes: number): boolean {
  return usefulBytes >= LEAST_BYTES_PER_REQUEST && usefulBytes >= totalBytes * LEAST_USEFUL_SHARE;
}

function usefulness(needs: Needs, entries: readonly HotEntry[]): { usefulBytes: number; totalBytes: number } {
  const masks = new Map(needs.frames.map(({ digest, mask }) => [digest, mask]));
  const maps = new Set([...needs.segments, ...needs.tables.map(({ pack }) => pack)].map(({ digest }) => digest));
  let usefulBytes = 0;
  let totalBytes = 0;
  for (const { kind, digest, mask, length } of entries) {
    totalBytes += length;
    if (kind !== 'frame') usefulBytes += maps.has(digest) ? length : 0;
    else if (mask !== 0) usefulBytes += (length * countBits(mask & (masks.get(digest) ?? 0))) / countBits(mask);
  }
  return { usefulBytes, totalBytes };
}

function without(needs: Needs, entries: readonly HotEntry[]): Needs {
  const held = new Map(entries.map(({ kind, digest, mask }) => [kind + digest, mask]));
  return {
    ...needs,
    segments: needs.segments.filter(({ digest }) => !held.has(`segment${digest}`)),
    tables: needs.tables.filter(({ pack }) => !held.has(`table${pack.digest}`)),
    frames: needs.frames
      .map((frame) => ({ ...frame, mask: frame.mask & ~(held.get(`frame${frame.digest}`) ?? 0) }))
      .filter(({ mask }) => mask !== 0),
  };
}

/** What a commit has just written lies side by side in its pack, so a copy would only double its cost. */
function denseGroups(frames: readonly NeededFrame[], { tables }: Needs): NeededFrame[][] {
  const byPack = new Map<string, Map<number, NeededFrame>>();
  for (const frame of frames) {
    byPack.set(frame.pack.digest, (byPack.get(frame.pack.digest) ?? new Map()).set(frame.index, frame));
  }
  const groups = tables.flatMap(({ pack, table }) => {
    const byIndex = byPack.get(pack.digest) ?? new Map<number, NeededFrame>();
    // A delta's bases would be one more request.
    const indexes = [...byIndex.keys()].filter((index) => !table.frames[index]?.bases).sort((a, b) => a - b);
    return groupIntoRequests(indexes, PACK_READ_FRAMES, PACK_READ_GAP_FRAMES).map((request) => {
      const members = request.map((index) => present(byIndex.get(index)));
      const span = table.frames.slice(request[0], present(request.at(-1)) + 1);
      const usefulBytes = members.reduce((sum, { index, mask, length }) => {
        return sum + (length * countBits(mask)) / Math.max(1, countBits(present(table.frames[index]).presentMask));
      }, 0);
      return { members, usefulBytes, totalBytes: span.reduce((sum, { length }) => sum + length, 0) };
    });
  });
  return groups
    .filter(({ usefulBytes, totalBytes }) => isWorthRequest(usefulBytes, totalBytes))
    .sort((a, b) => b.usefulBytes - a.usefulBytes)
    .filter(({ usefulBytes }, at) => at === 0 || usefulBytes >= LEAST_FURTHER_READ_BYTES)
    .slice(0, MAX_PACK_READS)
    .map(({ members }) => members);
}
