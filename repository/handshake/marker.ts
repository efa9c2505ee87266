import { conflict, errorMessage, log, newNonce } from '../../core/index.js';
import { encodeDocument, OUTCOME, type RecordName, recordName } from '../../formats/index.js';
import { type CellChange, type CellState, changeCell, writeCell } from '../cells.js';
import { heartbeatKey, markerKey, outcomeKey } from '../keys.js';
import type { Repository } from '../repository.js';
import { exists, getDocument } from '../verified-read.js';

export const OVERTAKEN = 'commit-overtaken';

/** A writer's claim that a commit is under way. Collectors wait for its outcome, or abort it once it has expired. */
export class Marker implements AsyncDisposable {
  readonly #id: string;
  readonly #stop = new AbortController();
  #heartbeats: Promise<void> = Promise.resolve();
  #hasBeaten = false;
  #hasOutcome = false;
  #writesInDoubt = 0;

  constructor(
    private readonly repository: Repository,
    private readonly signal: AbortSignal | undefined,
  ) {
    this.#id = newNonce(repository.world);
  }

  async put(): Promise<void> {
    const { backend, world, timing } = this.repository;
    const startedMs = world.nowMs();
    await backend.put(markerKey(this.#id), this.repository.describeHolder('commit'), { signal: this.signal });
    // A put that took so long may have been sent twice, with a collector clearing the marker in between.
    if (world.nowMs() - startedMs > timing.markerExpiryMs) this.#giveUp();
    this.#heartbeats = this.#beat();
  }

  /** Throws if a collector has called the commit off. If not, none has touched what it stored or relies on. */
  async checkStanding(): Promise<void> {
    const outcome = await getDocument(this.repository.backend, outcomeKey(this.#id), OUTCOME, this.signal);
    if (outcome?.kind === 'abort') this.#giveUp();
    await this.#checkPresent();
  }

  /** Makes `records` roots until the marker is dropped. Afterwards `cells` may be pointed at them. */
  async win(records: readonly RecordName[], cells: readonly string[]): Promise<void> {
    const { backend } = this.repository;
    const outcome = encodeDocument(OUTCOME, { kind: 'commit', records: records.map(recordName), cells: [...cells] });
    this.#hasOutcome = true;
    if (!(await backend.create(outcomeKey(this.#id), outcome, { signal: this.signal }))) {
      // Only this writer creates a commit, so one that is there came from a request whose reply was lost.
      if ((await getDocument(backend, outcomeKey(this.#id), OUTCOME, this.signal))?.kind !== 'commit') this.#giveUp();
    }
    await this.#checkPresent();
  }

  /** Changes one of the cells given to `win`. */
  publish(key: string, change: CellChange): Promise<CellState> {
    return changeCell(this.repository, key, change, this.signal, async (...write) => {
      // A collector drops the marker before it rewrites the cell. So either this check fails, or the
      // version that was read before it is older than that rewrite.
      await this.#checkPresent();
      this.#writesInDoubt++;
      const version = await writeCell(...write);
      this.#writesInDoubt--;
      return version;
    });
  }

  async [Symbol.asyncDispose](): Promise<void> {
    this.#stop.abort();
    await this.#heartbeats;
    // A write that failed may yet land, so its outcome stays a root until a collector fences it.
    if (this.#writesInDoubt > 0) return;
    const { backend } = this.repository;
    const rest = [
      ...(this.#hasOutcome ? [outcomeKey(this.#id)] : []),
      ...(this.#hasBeaten ? [heartbeatKey(this.#id)] : []),
    ];
    try {
      await backend.delete([markerKey(this.#id)]);
      if (rest.length > 0) await backend.delete(rest);
    } catch (error) {
      log.debug('A commit marker is left for prune to clear.', { reason: errorMessage(error) });
    }
  }

  async #checkPresent(): Promise<void> {
    if (!(await exists(this.repository.backend, markerKey(this.#id), this.signal))) this.#giveUp();
  }

  #giveUp(): never {
    throw conflict(OVERTAKEN, 'The commit stalled for so long that prune called it off.', 'Run the command again.');
  }

  async #beat(): Promise<void> {
    const { backend, world, timing } = this.repository;
    const { signal } = this.#stop;
    while (!signal.aborted) {
      try {
        await world.sleep(timing.heartbeatMs, signal);
        this.#hasBeaten = true;
        await backend.put(heartbeatKey(this.#id), this.repository.describeHolder('commit'), {
          expendable: true,
          signal,
        });
      } catch (error) {
        if (!signal.aborted) log.debug('A heartbeat failed.', { reason: errorMessage(error) });
      }
    }
  }
}
