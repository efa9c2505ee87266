import { present } from '../../core/index.js';
import { recordKey } from '../keys.js';
import { BUILD_CACHE_PREFIX, isCachedStep, type RefPattern } from '../names/pattern.js';
import { type Claim, mergeClaims, NO_CLAIM } from '../prune/claims.js';
import type { Marks } from '../prune/marks.js';
import type { NamedFacts } from '../prune/roots.js';
import { Cursor, folded } from '../spill/cursor.js';
import { type SortedRows, sortableNumber } from '../spill/sorted-rows.js';

export interface NameUsage {
  name: string;
  /** Null in a row for several tags. */
  tag: string | null;
  logicalBytes: number;
  /** What only this row keeps stored, and prune could free once it is removed. */
  freedBytes: number;
}

interface Amounts {
  logicalBytes?: number;
  freedBytes?: number;
  isWanted?: boolean;
}

function addAmounts(a: Amounts, b: Amounts): Amounts {
  return {
    logicalBytes: (a.logicalBytes ?? 0) + (b.logicalBytes ?? 0),
    freedBytes: (a.freedBytes ?? 0) + (b.freedBytes ?? 0),
    isWanted: a.isWanted || b.isWanted,
  };
}

/** The rows of `du` for names. One is known as its name, a space, and its tag if it has one. */
export class NameRows {
  readonly #amounts: SortedRows<Amounts>;
  /** By a record's key, a space and a row that has it. */
  readonly #logicalBytes: SortedRows<number>;
  /** By a step's id, the rows of the templates that were made from it. */
  readonly #stepUsers: SortedRows<Claim>;
  #usersInOrder: Cursor<Claim> | undefined;

  constructor(
    private readonly marks: Marks,
    private readonly pattern: RefPattern,
    private readonly isByName = false,
  ) {
    this.#amounts = marks.scan.rows();
    this.#logicalBytes = marks.scan.rows();
    this.#stepUsers = marks.scan.rows();
  }

  /** Marks a ref's record for its row. The refs must come as `judgeRefs` gives them: cached steps last, by id. */
  mark(ref: NamedFacts, claim: Claim): void {
    let users: Claim | undefined;
    if (isCachedStep(ref)) {
      this.#usersInOrder ??= new Cursor(folded(this.#stepUsers, mergeClaims));
      // A cached step goes with the templates that were made from it, so it counts as theirs.
      users = this.#usersInOrder.find(ref.id);
    }
    this.marks.addRecord(ref, mergeClaims(claim, users ?? this.#addRow(ref)), ref);
  }

  credit(row: string, freedBytes: number): void {
    this.#amounts.add(row, { freedBytes });
  }

  /** `names` has the largest `freedBytes` first. */
  async finish(): Promise<{ snapshots: number; logicalBytes: number; names: SortedRows<NameUsage> }> {
    const { scan } = this.marks;
    const totals = { snapshots: 0, logicalBytes: 0, names: scan.rows<NameUsage>() };
    let lastRecord = '';
    for await (const [key, logicalBytes] of scan.inPhase('Adding up', folded(this.#logicalBytes, Math.max))) {
      const record = key.slice(0, key.indexOf(' '));
      this.#amounts.add(key.slice(record.length + 1), { logicalBytes });
      if (record === lastRecord) continue;
      lastRecord = record;
      totals.snapshots++;
      totals.logicalBytes += logicalBytes;
    }
    for await (const [row, amounts] of scan.inPhase('Sorting names', folded(this.#amounts, addAmounts))) {
      const [name, tag] = row.split(' ');
      const [logicalBytes, freedBytes] = [amounts.logicalBytes ?? 0, Math.round(amounts.freedBytes ?? 0)];
      const key = `${sortableNumber(Number.MAX_SAFE_INTEGER - freedBytes)} ${row}`;
      if (amounts.isWanted) totals.names.add(key, { name: present(name), tag: tag || null, logicalBytes, freedBytes });
    }
    return totals;
  }

  #addRow(ref: NamedFacts): Claim {
    const row = isCachedStep(ref) ? `${BUILD_CACHE_PREFIX}* ` : `${ref.name} ${this.isByName ? '' : ref.tag}`;
    const claim = { ...NO_CLAIM, row };
    if (this.pattern.matches(ref)) this.#amounts.add(row, { isWanted: true });
    this.#logicalBytes.add(`${recordKey(ref)} ${row}`, ref.logicalBytes);
    for (const id of ref.steps && !isCachedStep(ref) ? [ref.id, ...ref.steps] : []) this.#stepUsers.add(id, claim);
    return claim;
  }
}
