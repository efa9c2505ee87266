import { logFailure, present } from '../../core/index.js';
import { type RecordName, recordName } from '../../formats/index.js';
import { recordKey } from '../keys.js';
import type { Repository } from '../repository.js';
import { covers, Permit, type Reading, type Scope } from './permit.js';

/** Enough for the largest fork. */
const SPARE_CELLS = 100;
/** Each cell that prune fences is a tombstone, so after a fence a node keeps only as many ready as it has since used. */
const SPARE_CELLS_BESIDE_PRUNE = 4;
const MAX_RECORDS = 256;
/** A snapshot is kept from prune, and a fence is remembered, for so long. */
const RECENT_MS = 600_000;
const CELL_WAIT_MS = 60_000;
/** Far less than the time for which a fence's tombstone stays. */
const MAX_AGE_MS = 24 * 3_600_000;

/** The reading of a cell whose key is new. */
export const NEVER_WRITTEN: Reading = Symbol('never written');

export interface ReadCell {
  key: string;
  reading: Reading;
}

/** Keeps one permit for a node: for the snapshots that it has used of late, and for the cells that it will write next. */
export class Permits implements AsyncDisposable {
  #current: Permit | undefined;
  #spares: Array<{ key: string; drawnMs: number }> = [];
  readonly #waitingCells = new Map<string, { reading: Reading; sinceMs: number }>();
  #neededRecords = new Map<string, RecordName>();
  /** What the renewal under way asks for. */
  #draft: Scope | undefined;
  #renewing: Promise<unknown> = Promise.resolve();
  #nextRenewal: Promise<void> | undefined;
  #fencedMs = Number.NEGATIVE_INFINITY;
  #takenSinceFence = 0;

  constructor(
    private readonly repository: Repository,
    private readonly newKey: () => string,
    private readonly signal: AbortSignal,
  ) {}

  /** The key of a cell that has never been written. */
  takeKey(): string {
    const nowMs = this.repository.world.nowMs();
    // Prune deletes an old tombstone with no condition, so a key that may have one must never be written.
    this.#spares = this.#spares.filter(({ drawnMs }) => nowMs - drawnMs < MAX_AGE_MS);
    const demand = nowMs - this.#fencedMs < RECENT_MS ? this.#takenSinceFence++ : SPARE_CELLS;
    const least = Math.min(SPARE_CELLS, Math.max(SPARE_CELLS_BESIDE_PRUNE, demand));
    if (this.#spares.length <= least) {
      while (this.#spares.length <= 2 * least) this.#spares.push({ key: this.newKey(), drawnMs: nowMs });
      if (this.#current) this.#renewSoon().catch(logFailure('A permit was not renewed', 'debug'));
    }
    const { key } = present(this.#spares.shift());
    this.#waitingCells.set(key, { reading: NEVER_WRITTEN, sinceMs: nowMs });
    return key;
  }

  /** Gets a permit for these, unless there is one. It leaves out what prune has taken, or may take. */
  async prepare(pins: readonly RecordName[], cell?: ReadCell): Promise<void> {
    if (!this.#covering(pins, cell) && this.#draft && covers(this.#draft, pins, cell)) await this.#renewing;
    if (this.#covering(pins, cell)) return;
    for (const pin of pins) this.#neededRecords.set(recordKey(pin), recordName(pin));
    if (cell) this.#waitingCells.set(cell.key, { reading: cell.reading, sinceMs: this.repository.world.nowMs() });
    await this.#renewSoon();
  }

  /** `write` gives a version if it has won. It is not called when there is no permit for it. */
  async use(
    pins: readonly RecordName[],
    cell: ReadCell,
    write: () => Promise<string | undefined>,
  ): Promise<string | undefined> {
    const permit = this.#covering(pins, cell);
    this.#waitingCells.delete(cell.key);
    if (!permit) return undefined;
    const { records } = permit.scope;
    for (const pin of pins) {
      records.delete(recordKey(pin));
      records.set(recordKey(pin), { ...recordName(pin), usedMs: this.repository.world.nowMs() });
    }
    return permit.use(write);
  }

  /** For a new cell that has turned out to be written. The other spare ones will be too. */
  noteFence(): void {
    this.#fencedMs = this.repository.world.nowMs();
    this.#takenSinceFence = 0;
    this.#spares = [];
  }

  async [Symbol.asyncDispose](): Promise<void> {
    await this.#replace(undefined);
  }

  #covering(pins: readonly RecordName[], cell?: ReadCell): Permit | undefined {
    const permit = this.#current;
    const isFresh = permit && this.repository.world.nowMs() - permit.madeMs < MAX_AGE_MS;
    return isFresh && covers(permit.scope, pins, cell) ? permit : undefined;
  }

  /** One renewal runs at a time, and the next serves all who have asked meanwhile. */
  #renewSoon(): Promise<void> {
    this.#nextRenewal ??= this.#renewing.then(() => {
      this.#nextRenewal = undefined;
      const renewal = this.#renew();
      this.#renewing = renewal.catch(() => {});
      return renewal;
    });
    return this.#nextRenewal;
  }

  async #renew(): Promise<void> {
    const nowMs = this.repository.world.nowMs();
    const [former, needed] = [this.#current, this.#neededRecords];
    this.#neededRecords = new Map();
    const recent = [...(former?.scope.records ?? [])].filter(
      ([key, { usedMs }]) => nowMs - usedMs < RECENT_MS && !needed.has(key),
    );
    const records = new Map(recent.slice(-MAX_RECORDS));
    for (const [key, name] of needed) records.set(key, { ...name, usedMs: nowMs });
    const cells = new Map(this.#spares.map(({ key }) => [key, NEVER_WRITTEN]));
    for (const [key, { reading, sinceMs }] of this.#waitingCells) {
      if (nowMs - sinceMs < CELL_WAIT_MS) cells.set(key, reading);
      else this.#waitingCells.delete(key);
    }
    this.#draft = { records, cells };
    try {
      const checks = { former, needed: new Set(needed.keys()) };
      void this.#replace(await Permit.obtain(this.repository, this.#draft, checks, this.signal));
    } finally {
      this.#draft = undefined;
    }
  }

  async #replace(permit: Permit | undefined): Promise<void> {
    const former = this.#current;
    this.#current = permit;
    await former?.retire();
  }
}
