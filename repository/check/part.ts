import { forEachConcurrent } from '../../core/index.js';
import type { PartMap } from '../../formats/index.js';
import { Marks } from '../prune/marks.js';
import type { Repository } from '../repository.js';

const CONCURRENT_READS = 16;

/** Throws if a map or a pack that a part needs is lost, its deltas' bases included. It reads no page. */
export async function checkPartStored(
  repository: Repository,
  { segments }: PartMap,
  signal?: AbortSignal,
): Promise<void> {
  const marks = new Marks(repository, signal);
  await forEachConcurrent(segments, CONCURRENT_READS, (ref) => marks.addSegment(ref));
  await marks.addBases();
  await forEachConcurrent(marks.packs.values(), CONCURRENT_READS, ({ ref }) =>
    repository.packs.freshTable(ref, signal),
  );
}
