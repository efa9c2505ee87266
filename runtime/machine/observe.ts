import type { Observation, Touch } from '../../cache/index.js';
import { PAGE_BYTES, present } from '../../core/index.js';
import type { SnapshotRecord } from '../../formats/index.js';
import type { BlockClient } from '../block/client.js';
import type { Origin } from './origin.js';

/** A sandbox that runs on teaches what it has read by then. */
const MAX_OBSERVED_MS = 600_000;

/**
 * Reports what a guest reads of its template and its blank, once, at the latest when the result is called. Nothing is
 * learnt from a sandbox's snapshot, whose pages a guest has written. Guests share a memory file, and so its reads.
 */
export function observeReads(
  mount: BlockClient,
  { snapshot, memory }: Origin,
  diskFile: string,
  report: (observation: Observation) => void,
): () => Promise<void> {
  const watched = [
    { part: 'disk', source: snapshot, file: diskFile },
    { part: 'memory', source: memory, file: memory?.fileOf('memory') ?? '' },
  ].flatMap(({ source, ...read }) =>
    source?.record && source.record.origin !== 'sandbox' ? [{ record: source.record, ...read }] : [],
  );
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
    if (reads.includes(undefined)) return;
    const touchesByRecord = new Map<SnapshotRecord, Touch[]>();
    for (const [at, { record, part }] of taken.entries()) {
      const touches = present(reads[at]).map(({ offset, length }) => ({
        part,
        page: offset / PAGE_BYTES,
        count: length / PAGE_BYTES,
      }));
      touchesByRecord.set(record, [...(touchesByRecord.get(record) ?? []), ...touches]);
    }
    for (const [record, touches] of touchesByRecord) report({ record, touches, waitedMs });
  };
  const timer = setTimeout(() => collect().catch(onFailure), MAX_OBSERVED_MS).unref();
  return () => {
    clearTimeout(timer);
    return collect().catch(onFailure);
  };
}
