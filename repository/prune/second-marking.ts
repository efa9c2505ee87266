import type { CondemnedList } from '../../formats/index.js';
import { PREFIXES, packKey, parseObjectId, parseSnapshotKey, recordKey } from '../keys.js';
import type { Scan } from '../spill/scan.js';
import { CLAIMS } from './claims.js';
import { compactionOf } from './condemned-lists.js';
import { Marks } from './marks.js';
import { markRoots, markStoredRecords } from './roots.js';

/** What is left of a list after marking from all roots, and from every record that it does not condemn. */
export async function markAgain(scan: Scan, { deletions, compactions }: CondemnedList): Promise<CondemnedList> {
  const marks = new Marks(scan);
  const condemnedKeys = new Set(deletions.map(({ key }) => key));
  await markRoots(marks);
  await markStoredRecords(marks, ({ key }) => (condemnedKeys.has(key) ? undefined : { flags: CLAIMS.root }));

  // By the key under which each is marked. A file that snapyard did not put there is never dead.
  const markedKeyOf = (key: string): string => {
    const name = parseSnapshotKey(key);
    return name ? recordKey(name) : key;
  };
  const dead = new Set(
    deletions.flatMap(({ key }) => ((parseSnapshotKey(key) ?? parseObjectId(key)) ? markedKeyOf(key) : [])),
  );
  const thinned = new Set(compactions.map(({ pack }) => packKey(pack.id)));
  const verdict: CondemnedList = { deletions: [], compactions: [] };
  for await (const [key] of scan.inPhase('Sparing snapshots', marks.records())) dead.delete(key);
  // A list of records alone needs no look below them. So damaged garbage that waits for a later round stops nothing.
  if (thinned.size > 0 || deletions.some(({ key }) => !key.startsWith(PREFIXES.snapshots))) {
    await marks.followRecords();
    await marks.followSegments();
    for await (const [key] of scan.inPhase('Sparing maps', marks.segments())) dead.delete(key);
    for await (const { key, ref, masks } of scan.inPhase('Sparing pages', marks.packs())) {
      dead.delete(key);
      if (thinned.has(key)) verdict.compactions.push(compactionOf(ref, masks));
    }
  }
  verdict.deletions = deletions.filter(({ key }) => dead.has(markedKeyOf(key)));
  return verdict;
}
