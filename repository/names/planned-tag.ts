import { logFailure, type RefName, sideBySide } from '../../core/index.js';
import { encodeDocument, RECORD, type SnapshotRecord } from '../../formats/index.js';
import { KnownCell } from '../handshake/known-cell.js';
import type { Permits } from '../handshake/permits.js';
import { refKey } from '../keys.js';
import type { Repository } from '../repository.js';
import { pointingAt } from './tagging.js';

const logUnprepared = logFailure('A tag was not prepared', 'debug');

/** A name for a snapshot that this node is about to commit. All but its last write is done beside that commit. */
export class PlannedTag {
  readonly #cell: KnownCell;
  #prepared: Promise<unknown>;
  /** By how much the store's clock is ahead of this process's. */
  #clockOffsetMs: number | undefined;

  constructor(
    private readonly repository: Repository,
    private readonly permits: Permits,
    name: RefName,
    private readonly signal: AbortSignal,
  ) {
    this.#cell = new KnownCell(repository, refKey(name));
    this.#prepared = sideBySide(this.#cell.read(signal), this.#readClock()).catch(logUnprepared);
  }

  prepare(record: SnapshotRecord): void {
    this.#prepared = this.#prepared
      .then(() => this.#cell.prepare(this.permits, [record], this.signal))
      .catch(logUnprepared);
  }

  async pointAt(record: SnapshotRecord): Promise<void> {
    await this.#prepared;
    const offsetMs = this.#clockOffsetMs ?? (await this.#readClock());
    const change = pointingAt(encodeDocument(RECORD, record), Math.floor(this.repository.world.nowMs() + offsetMs));
    await this.#cell.change(change, [record], this.permits, this.signal);
  }

  async #readClock(): Promise<number> {
    const { backend, world } = this.repository;
    this.#clockOffsetMs = (await backend.nowMs({ signal: this.signal })) - world.nowMs();
    return this.#clockOffsetMs;
  }
}
