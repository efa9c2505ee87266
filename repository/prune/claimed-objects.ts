// The stored objects, each beside the claims on it. A file that snapyard did not put there is left out, so it is never dead.
import { mapped } from '../../core/index.js';
import { isWorkingSet } from '../../formats/index.js';
import type { ListedObject } from '../backends/backend.js';
import { PREFIXES, parseObjectId, parseSnapshotKey, recordKey, snapshotPrefix } from '../keys.js';
import { Cursor, folded } from '../spill/cursor.js';
import { CLAIMS, type Claim, hasAny, mergeClaims, NO_CLAIM } from './claims.js';
import type { TableFacts } from './facts.js';
import type { LivePack, Marks } from './marks.js';

export interface ClaimedObject extends ListedObject {
  claim: Claim;
}

export interface ClaimedPack extends ClaimedObject {
  live: LivePack | undefined;
  table: TableFacts | undefined;
}

/** Records and what lies beside them, or only those whose key ends in `ending`. */
export async function* snapshotObjects(marks: Marks, phase: string, ending = ''): AsyncGenerator<ClaimedObject> {
  const listing = await marks.scan.list(PREFIXES.snapshots);
  const records = new Cursor(marks.records());
  const sharedSets = new Cursor(folded(marks.sharedSets, mergeClaims));
  for await (const [key, listed] of marks.scan.inPhase(phase, listing, listing.count)) {
    const name = key.endsWith(ending) ? parseSnapshotKey(key) : undefined;
    // One in the wrong folder is out of order, and would take the cursor past others.
    if (!name || !key.startsWith(snapshotPrefix(name.id))) continue;
    const own = (isWorkingSet(name) ? undefined : records.find(recordKey(name))?.claim) ?? NO_CLAIM;
    const shared = name.kind === 'hot' && !hasAny(own, CLAIMS.root) ? sharedSets.find(key) : undefined;
    yield { key, ...listed, claim: shared ? mergeClaims(own, shared) : own };
  }
}

export async function* segmentObjects(marks: Marks, phase: string): AsyncGenerator<ClaimedObject> {
  const listing = await marks.scan.list(PREFIXES.maps);
  const segments = new Cursor(marks.segments());
  for await (const [key, listed] of marks.scan.inPhase(phase, listing, listing.count))
    if (parseObjectId(key) !== undefined) yield { key, ...listed, claim: segments.find(key)?.claim ?? NO_CLAIM };
}

/** A pack has its table if that is remembered, or `readTable` gives it. */
export async function* packObjects(
  marks: Marks,
  phase: string,
  readTable: (live: LivePack, size: number) => Promise<TableFacts | undefined>,
): AsyncGenerator<ClaimedPack> {
  const listing = await marks.scan.list(PREFIXES.packs);
  const lives = new Cursor(mapped(marks.packs(), (live): [string, LivePack] => [live.key, live]));
  const packs = marks.withTables(
    mapped(listing, ([key, listed]) => ({ key, ...listed, live: lives.find(key) })),
    async ({ live, size }) => live && readTable(live, size),
  );
  for await (const { pack, table } of marks.scan.inPhase(phase, packs, listing.count))
    if (parseObjectId(pack.key) !== undefined) yield { ...pack, claim: pack.live?.claim ?? NO_CLAIM, table };
}
