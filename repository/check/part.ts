import { forEachConcurrent } from '../../core/index.js';
import type { PartMap } from '../../formats/index.js';
import { CLAIMS } from '../prune/claims.js';
import { Marks } from '../prune/marks.js';
import type { Repository } from '../repository.js';
import { Scan } from '../spill/scan.js';

const CONCURRENT_READS = 16;

/** Throws if a map or a pack that a part needs is lost, its deltas' bases included. It reads no page. */
export async function checkPartStored(
  repository: Repository,
  { segments }: PartMap,
  signal?: AbortSignal,
): Promise<void> {
  using scan = new Scan(repository, { signal });
  // A listing would cost as much as the repository is large.
  const marks = new Marks(scan, async () => []);
  marks.addSegments(segments, { flags: CLAIMS.whole });
  const readKeys = new Set<string>();
  await marks.followSegments((key, read) => {
    readKeys.add(key);
    return read();
  });
  await forEachConcurrent(marks.packs(), CONCURRENT_READS, async ({ key, ref }) => {
    if (!readKeys.has(key)) await repository.packs.freshTable(ref, signal);
  });
}
