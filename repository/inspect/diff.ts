import { PAGE_BYTES, type WorkOptions } from '../../core/index.js';
import type { SnapshotRecord } from '../../formats/index.js';
import { sameHash } from '../commit/page-table.js';
import { Lease } from '../handshake/lease.js';
import { movedPages } from '../pages/moved-pages.js';
import { PageHashes } from '../pages/page-hashes.js';
import type { Repository } from '../repository.js';

/** Counted in whole pages, place by place. What lies past a part's end, or in a missing part, counts as zeros. */
export interface PartDifference {
  /** Null when the snapshot has no such part. */
  sizeA: number | null;
  sizeB: number | null;
  /** The sum of the next three. */
  differentBytes: number;
  /** Data in both. */
  changedBytes: number;
  /** Zeros in A, data in B. */
  addedBytes: number;
  removedBytes: number;
}

export interface SnapshotDifference {
  a: string;
  b: string;
  isIdentical: boolean;
  parts: Record<string, PartDifference>;
}

/** Compares maps and page hashes, and reads no page. */
export async function diffSnapshots(
  repository: Repository,
  a: SnapshotRecord,
  b: SnapshotRecord,
  { signal, onProgress }: WorkOptions = {},
): Promise<SnapshotDifference> {
  await using _leaseOnA = new Lease(repository, a, 'diff');
  await using _leaseOnB = new Lease(repository, b, 'diff');
  const hashes = new PageHashes(repository, signal);
  const [mapsA, mapsB] = [new Map(Object.entries(a.parts)), new Map(Object.entries(b.parts))];
  const parts = new Map<string, PartDifference>();

  for (const part of new Set([...mapsA.keys(), ...mapsB.keys()])) {
    const [mapA, mapB] = [mapsA.get(part), mapsB.get(part)];
    const total = Math.max(mapA?.size ?? 0, mapB?.size ?? 0);
    const counts = { changedBytes: 0, addedBytes: 0, removedBytes: 0 };
    for await (const { positions, before, after } of movedPages(repository, mapA, mapB, signal)) {
      const [hashesA, hashesB] = await Promise.all([
        hashes.of(before.map((page, index) => after[index] && page)),
        hashes.of(after.map((page, index) => before[index] && page)),
      ]);
      for (const [index, position] of positions.entries()) {
        const bytes = Math.min(PAGE_BYTES, total - position * PAGE_BYTES);
        if (!before[index]) counts.addedBytes += bytes;
        else if (!after[index]) counts.removedBytes += bytes;
        else if (!sameHash(hashesA, index, hashesB, index)) counts.changedBytes += bytes;
      }
      onProgress?.({ phase: `Comparing ${part}`, done: (positions.at(-1) ?? 0) * PAGE_BYTES, total });
    }
    const differentBytes = counts.changedBytes + counts.addedBytes + counts.removedBytes;
    parts.set(part, { sizeA: mapA?.size ?? null, sizeB: mapB?.size ?? null, differentBytes, ...counts });
  }
  const isIdentical = [...parts.values()].every((part) => part.differentBytes === 0 && part.sizeA === part.sizeB);
  return { a: a.id, b: b.id, isIdentical, parts: Object.fromEntries(parts) };
}
