import { mapped } from '../../core/index.js';
import { PREFIXES } from '../keys.js';
import { parseRefPattern } from '../names/pattern.js';
import { type ClaimedObject, packObjects, segmentObjects, snapshotObjects } from '../prune/claimed-objects.js';
import { CLAIMS, type Claim, hasAny, isKept } from '../prune/claims.js';
import { Marks } from '../prune/marks.js';
import { compactionBytes, markForPlan } from '../prune/plan.js';
import { untilNotOvertaken } from '../prune/rounds.js';
import type { Repository } from '../repository.js';
import { Cursor } from '../spill/cursor.js';
import { openMemo, Scan, type ScanOptions } from '../spill/scan.js';
import { NameRows, type NameUsage } from './name-rows.js';
import { OWNERS, type Owner, ownerOfClaim, ownerOfKey, ownerOfSnapshotObject } from './owners.js';
import { pageShares } from './page-shares.js';

const SNAPSHOT_PREFIXES = [PREFIXES.snapshots, PREFIXES.maps, PREFIXES.packs];
const CELL_PREFIXES = [PREFIXES.refs, PREFIXES.sandboxes];

export interface UsageOptions extends ScanOptions {
  /** Which rows to give, as `parseRefPattern` reads it. The totals are always the whole repository's. */
  pattern?: string;
  /** One row for all the tags of a name. */
  isByName?: boolean;
  /** Only so many rows for names. */
  limit?: number;
}

export interface UsageTotals {
  /** The repository's format version. Null while there is no repository. */
  format: number | null;
  /** How many have a name. */
  snapshots: number;
  /** The sizes of their parts. */
  logicalBytes: number;
  /** Every object in the repository. */
  storedBytes: number;
  /** The stored pages that two or more rows use. */
  sharedBytes: number;
  /** What prune would free now, with no grace period. */
  reclaimableBytes: number;
  /** They add up to `storedBytes`. */
  owners: Array<{ owner: Owner; storedBytes: number }>;
}

export interface Usage extends UsageTotals {
  /** The largest `freedBytes` first. */
  names: NameUsage[];
}

export type UseUsage<T> = (totals: UsageTotals, names: Iterable<NameUsage>) => Promise<T>;

export function measureUsage(repository: Repository, options: UsageOptions = {}): Promise<Usage> {
  return withUsage(repository, options, async (totals, names) => ({ ...totals, names: [...names] }));
}

/** Reads refs, maps and pack tables, and no page. `use` gets the rows for names one by one, since there may be millions. */
export async function withUsage<T>(repository: Repository, options: UsageOptions, use: UseUsage<T>): Promise<T> {
  const { signal, limit = Number.POSITIVE_INFINITY } = options;
  const pattern = parseRefPattern(options.pattern ?? '*');
  if (!(await repository.exists(signal))) return use(emptyTotals(), []);
  using memo = openMemo(repository, options);
  const measure = async (): Promise<T> => {
    using scan = new Scan(repository, options, memo);
    const marks = new Marks(scan);
    const rows = new NameRows(marks, pattern, options.isByName);
    const totals = await countBytes(marks, rows);
    const { names, ...named } = await rows.finish();
    const format = (await repository.readConfig(signal))?.format ?? null;
    return await use(
      { ...totals, ...named, format },
      firstOf(
        limit,
        mapped(names, ([, row]) => row),
      ),
    );
  };
  return await untilNotOvertaken(repository, measure, signal);
}

function emptyTotals(): UsageTotals {
  const owners = OWNERS.map((owner) => ({ owner, storedBytes: 0 }));
  return { format: null, snapshots: 0, logicalBytes: 0, storedBytes: 0, sharedBytes: 0, reclaimableBytes: 0, owners };
}

function* firstOf<T>(count: number, items: Iterable<T>): Generator<T> {
  let given = 0;
  for (const item of items) {
    if (given++ === count) return;
    yield item;
  }
}

async function countBytes(marks: Marks, rows: NameRows): Promise<UsageTotals> {
  const { scan } = marks;
  const totals = emptyTotals();
  const own = (owner: Owner, bytes: number): void => {
    for (const row of totals.owners) if (row.owner === owner) row.storedBytes += bytes;
  };
  const credit = (claim: Claim, bytes: number): void => {
    if (claim.row !== undefined && !hasAny(claim, CLAIMS.sandbox | CLAIMS.lease | CLAIMS.commit))
      rows.credit(claim.row, bytes);
  };
  // It stays foreign unless one of the walks below meets it.
  const takeOver = ({ size, claim }: ClaimedObject): void => {
    own('foreign', -size);
    if (!isKept(claim)) totals.reclaimableBytes += size;
  };
  const countWhole = (object: ClaimedObject, owner: Owner): void => {
    takeOver(object);
    own(owner, object.size);
    credit(object.claim, object.size);
  };

  await scan.listAhead('', [...SNAPSHOT_PREFIXES, ...CELL_PREFIXES], (object) => {
    totals.storedBytes += object.size;
    own(
      SNAPSHOT_PREFIXES.some((prefix) => object.key.startsWith(prefix)) ? 'foreign' : ownerOfKey(object),
      object.size,
    );
  });
  await markForPlan(marks, { graceMs: 0 }, (ref, claim) => rows.mark(ref, claim));
  for await (const object of snapshotObjects(marks, 'Counting snapshots'))
    countWhole(object, ownerOfSnapshotObject(object.key, object.claim));
  for await (const object of segmentObjects(marks, 'Counting maps')) countWhole(object, ownerOfClaim(object.claim));

  const uses = new Cursor(marks.packUses);
  for await (const pack of packObjects(marks, 'Counting pages', ({ ref }) => marks.readTable(ref))) {
    const { key, size, claim, live, table } = pack;
    takeOver(pack);
    if (live && isKept(claim)) totals.reclaimableBytes += compactionBytes(pack, live.masks);
    let restBytes = size;
    for (const [pageClaim, bytes] of table ? pageShares(table, uses.take(key)) : []) {
      const wholeBytes = Math.min(restBytes, Math.floor(bytes));
      restBytes -= wholeBytes;
      own(ownerOfClaim(pageClaim), wholeBytes);
      credit(pageClaim, bytes);
      if (hasAny(pageClaim, CLAIMS.severalRows)) totals.sharedBytes += bytes;
    }
    // Its table, and what rounding left.
    own(ownerOfClaim(claim), restBytes);
  }
  return { ...totals, sharedBytes: Math.round(totals.sharedBytes) };
}
