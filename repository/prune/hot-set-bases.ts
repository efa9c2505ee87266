import { ignoreKinds, mapped } from '../../core/index.js';
import { decodeHotSetBases, HOT_SET_PREFIX_BYTES } from '../../formats/index.js';
import { hotSetKey } from '../keys.js';
import { getVerified } from '../verified-read.js';
import { type ClaimedObject, snapshotObjects } from './claimed-objects.js';
import { CLAIMS, type Claim, hasAny, isKept, mergeClaims } from './claims.js';
import { type Marks, questionAbout } from './marks.js';

/** Marks the hot sets that living ones build on. They outlive their own snapshots. `claimByAge` is that of a young object. */
export async function markHotSetBases(marks: Marks, claimByAge: (object: ClaimedObject) => Claim): Promise<void> {
  const { repository, signal } = marks.scan;
  using living = marks.scan.rows<ClaimedObject>();
  let isAnyUnrooted = false;
  for await (const object of snapshotObjects(marks, 'Comparing hot sets', '.hot')) {
    const claim = mergeClaims(object.claim, claimByAge(object));
    isAnyUnrooted ||= !hasAny(claim, CLAIMS.root);
    if (isKept(claim)) living.add(object.key, { ...object, claim });
  }
  if (!isAnyUnrooted) return;
  const answers = marks.scan.recall({
    kind: 'hot-sets',
    questions: mapped(living, ([, object]) => questionAbout(object, object)),
    read: async ({ key, stamp }) => {
      const options = { range: { offset: 0, length: HOT_SET_PREFIX_BYTES }, signal };
      const bases = await getVerified(repository.backend, key, decodeHotSetBases, options).catch(
        ignoreKinds('damaged'),
      );
      return bases && { value: bases.map(hotSetKey), stamp };
    },
  });
  for await (const [{ claim }, bases = []] of marks.scan.inPhase('Reading hot sets', answers, living.count))
    for (const key of bases) marks.sharedSets.add(key, claim);
}
