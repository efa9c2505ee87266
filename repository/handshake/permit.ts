import { abortable, logFailure, mapConcurrent, newNonce, sideBySide } from '../../core/index.js';
import { encodeDocument, OUTCOME, type RecordName, recordName } from '../../formats/index.js';
import { PERMIT_PREFIX, recordKey } from '../keys.js';
import type { Repository } from '../repository.js';
import { exists } from '../verified-read.js';
import { RoundView, readRound } from './round.js';

const CONCURRENT_CHECKS = 64;
const MAX_LOOKS_AT_ROUND = 3;
const RELEASE_TIMEOUT_MS = 2000;

/**
 * Stands for one reading of a cell, and for the versions that the reader has written on top of it. A collector's
 * fence breaks that line of versions, so a write that continues it is known to come before any fence.
 */
export type Reading = symbol;

export interface Scope {
  /** By key, the least recently used first. */
  records: Map<string, RecordName & { usedMs: number }>;
  cells: Map<string, Reading>;
}

/**
 * The writer's half of the prune handshake, done ahead of time: an outcome with no marker, for cells that were read
 * before it was put. A collector fences those cells before it deletes the outcome. So each may be pointed at any of the
 * records with a single conditional write, however much later.
 */
export class Permit {
  /** Its records are those that were found to be safe. */
  readonly scope: Scope;
  readonly madeMs: number;
  readonly #key: string;
  /** The version of the round's cell under which they were. */
  #roundVersion: string | undefined;
  /** A write whose fate is unknown counts for good, so that only a collector ends the permit. */
  #writes = 0;
  #isRetired = false;

  private constructor(
    private readonly repository: Repository,
    cells: Scope['cells'],
  ) {
    this.#key = PERMIT_PREFIX + newNonce(repository.world);
    this.scope = { records: new Map(), cells };
    this.madeMs = repository.world.nowMs();
  }

  /**
   * Takes two round trips. Those of the records that `former` has need no check while no prune has moved on since.
   * Otherwise they are left out, unless they are in `needed`.
   */
  static async obtain(
    repository: Repository,
    { records, cells }: Scope,
    { former, needed }: { former: Permit | undefined; needed: ReadonlySet<string> },
    signal: AbortSignal,
  ): Promise<Permit> {
    const permit = new Permit(repository, cells);
    const outcome = {
      kind: 'commit' as const,
      records: [...records.values()].map(recordName),
      cells: [...cells.keys()],
    };
    try {
      const putting = repository.backend.put(permit.#key, encodeDocument(OUTCOME, outcome), { signal });
      let [before] = await sideBySide(readRound(repository, signal), putting);
      for (let look = 0; look < MAX_LOOKS_AT_ROUND; look++) {
        const view = new RoundView(repository, before);
        const known = former && former.#roundVersion === before.version ? former.scope.records : undefined;
        const isSafe = async (key: string): Promise<boolean> =>
          known?.has(key) ||
          (needed.has(key) && !(await view.condemns(key, signal)) && exists(repository.backend, key, signal));
        // Only this look at the round is sure to follow the put. If it shows no change, the checks beside it hold.
        const [after, verdicts] = await sideBySide(
          readRound(repository, signal),
          mapConcurrent([...records.keys()], CONCURRENT_CHECKS, isSafe),
        );
        if (after.version === before.version) {
          permit.#roundVersion = after.version;
          permit.scope.records = new Map([...records].filter((_, at) => verdicts[at]));
          break;
        }
        before = after;
      }
      return permit;
    } catch (error) {
      void permit.retire();
      throw error;
    }
  }

  async use<T>(write: () => Promise<T>): Promise<T> {
    this.#writes++;
    const result = await write();
    if (--this.#writes === 0 && this.#isRetired) void this.retire();
    return result;
  }

  /** It is deleted once its writes have ended. This never fails. */
  async retire(): Promise<void> {
    this.#isRetired = true;
    if (this.#writes > 0) return;
    const signal = AbortSignal.timeout(RELEASE_TIMEOUT_MS);
    await abortable(this.repository.backend.delete([this.#key], { signal }), signal).catch(
      logFailure('A permit is left for prune to clear', 'debug'),
    );
  }
}

export function covers(
  { records, cells }: Scope,
  pins: readonly RecordName[],
  cell?: { key: string; reading: Reading },
): boolean {
  return (!cell || cells.get(cell.key) === cell.reading) && pins.every((pin) => records.has(recordKey(pin)));
}
