import {
  inBatchesOf,
  isoTime,
  log,
  mapConcurrent,
  type RefName,
  type SnapyardError,
  type WorkOptions,
} from '../../core/index.js';
import type { Ref } from '../names/refs.js';
import { removeName } from '../names/tagging.js';
import type { Repository } from '../repository.js';
import { withRoom } from '../reserve.js';
import { findRefs, type RefQuery, type RefSummary } from './find-refs.js';

const BATCH_NAMES = 256;
const CONCURRENT_REMOVALS = 8;

/** Removes the names that `findRefs` gives. As with a policy, one stays if it is pinned, damaged, or has moved since it was chosen. */
export async function removeChosenNames(
  repository: Repository,
  query: RefQuery,
  { dryRun, signal, onProgress }: WorkOptions & { dryRun?: boolean },
): Promise<{ removed: RefName[]; pinned: RefName[] }> {
  const remove = (chosen: RefSummary): Promise<boolean> => {
    const isSame = ({ record, taggedMs, pinned }: Ref): boolean =>
      !pinned && record.id === chosen.id && isoTime(taggedMs) === chosen.taggedAt;
    return withRoom(repository, () => removeName(repository, chosen, isSame, signal), signal);
  };
  const onDamage = ({ message }: SnapyardError): void => log.warn(`${message} It was left as it is.`);
  const [removed, pinned]: [RefName[], RefName[]] = [[], []];
  for await (const batch of inBatchesOf(BATCH_NAMES, findRefs(repository, query, { signal, onDamage }))) {
    const isGone = await mapConcurrent(
      batch,
      CONCURRENT_REMOVALS,
      async (ref) => !ref.pinned && (dryRun || remove(ref)),
    );
    for (const [at, { name, tag, pinned: isPinned }] of batch.entries()) {
      if (isPinned) pinned.push({ name, tag });
      else if (isGone[at]) removed.push({ name, tag });
    }
    onProgress?.({ phase: 'Removing', done: removed.length, unit: 'names' });
  }
  return { removed, pinned };
}
