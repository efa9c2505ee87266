import type { Compaction, CondemnedList, PackRef } from '../../formats/index.js';
import type { Budget } from './budget.js';
import type { PrunePlan } from './plan.js';

/** A round's list is one document, which a collector holds whole. */
const ROUND_OBJECTS = 100_000;
/** A compaction counts as an object, and as one more for so many frames. */
const FRAMES_PER_OBJECT = 32;

export function compactionOf(pack: PackRef, masks: Iterable<number>): Compaction {
  const keep = Buffer.alloc(pack.frameCount * 2);
  for (const [frame, mask] of [...masks].entries()) keep.writeUInt16LE(mask, frame * 2);
  return { pack, keep };
}

export interface PlannedList extends CondemnedList {
  /** The size of its objects. */
  listedBytes: number;
  /** What its compactions should save. */
  savedBytes: number;
}

const emptyList = (): PlannedList => ({ deletions: [], compactions: [], listedBytes: 0, savedBytes: 0 });

/** A plan's garbage as the lists of one round after the other, as far as the budget's bytes reach. Asking for the next spends one. */
export function* condemnedLists({ garbage }: PrunePlan, budget: Budget): Generator<PlannedList> {
  let [list, weight, lastStem] = [emptyList(), 0, ''];
  for (const [, { key, size, compaction }] of garbage) {
    // What lies beside a record goes in the same round, or the record would keep it.
    const stem = key.replace(/\.\w+$/, '');
    if (stem !== lastStem && weight >= ROUND_OBJECTS) {
      yield list;
      budget.spentBytes += list.listedBytes;
      [list, weight] = [emptyList(), 0];
    }
    if (stem !== lastStem && !budget.hasRoom(list.listedBytes, size)) break;
    lastStem = stem;
    weight += 1 + (compaction?.masks.length ?? 0) / FRAMES_PER_OBJECT;
    list.listedBytes += size;
    list.savedBytes += compaction?.savedBytes ?? 0;
    if (compaction) list.compactions.push(compactionOf(compaction.pack, compaction.masks));
    else list.deletions.push({ key, size });
  }
  if (weight > 0) yield list;
  budget.spentBytes += list.listedBytes;
}
