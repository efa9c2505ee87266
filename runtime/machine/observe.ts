import type { Observation, Touch } from '../../cache/index.js';
import { PAGE_BYTES, present } from '../../core/index.js';
import { hasGuestWrites, type SnapshotRecord } from '../../formats/index.js';
import type { BlockClient } from '../block/client.js';
import type { Origin } from './origin.js';
import type { ServedSnapshot } from './served-snapshot.js';

/** A sandbox that runs on teaches what it has read by then. */
const MAX_OBSERVED_MS = 600_000;

/**
 * Reports what a guest reads of the committed snapshots under it, once, at the latest when the result is called.
 * Guests share a memory file, and so its reads.
 */
export function observeReads(
  mount: BlockClient,
  { snapshot, memory }: Origin,
  diskFile: string,
  report: (observation: Observation) => void,
): () => Promise<void> {
  const isFresh = (source: ServedSnapshot | undefined): boolean => !!source?.record && !hasGuestWrites(source.record);
  const watched = [
    { part: 'disk', record: snapshot?.committedBase, file: diskFile },
    { part: 'memory', record: isFresh(memory) ? memory?.record : undefined, file: memory?.fileOf('memory') ?? '' },
  ].flatMap(({ record, ...read }) => (record?.parts[read.part] ? [{ record, ...read }] : []));
  const onFailure = mount.logUnlessEnded("A guest's reads were not noted");
  for (const { record, part, file } of watched)
    mount.call('logReads', file, present(record.parts[part]).size).catch(onFailure);

  const collect = async (): Promise<void> => {
    const taken = watched.splice(0);
    if (taken.length === 0) return;
    const [waitedMs, ...reads] = await Promise.all([
      mount.call('waitedMs', [diskFile]),
      ...taken.map(({ file }) => mount.call('readsOf', file)),
    ]);
    const isPartial = !isFresh(snapshot) || reads.includes(undefined);
    const touchesByRecord = new Map<SnapshotRecord, Touch[]>();
    for (const [at, { record, part }] of taken.entries()) {
      const touches = reads[at]?.map(({ offset, length }) => ({
        part,
        page: offset / PAGE_BYTES,
        count: length / PAGE_BYTES,
      }));
      if (touches) touchesByRecord.set(record, [...(touchesByRecord.get(record) ?? []), ...touches]);
    }
    for (const [record, touches] of touchesByRecord) report({ record, touches, waitedMs, isPartial });
  };
  const timer = setTimeout(() => collect().catch(onFailure), MAX_OBSERVED_MS).unref();
  return () => {
    clearTimeout(timer);
    return collect().catch(onFailure);
  };
}
