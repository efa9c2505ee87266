import type { RecordName } from '../../formats/index.js';
import { type CellChange, type CellState, changeCell, readCell, writeCell } from '../cells.js';
import type { Repository } from '../repository.js';
import type { Reading } from './permit.js';
import { NEVER_WRITTEN, type Permits } from './permits.js';
import { withHandshake } from './writer.js';

/** A cell as this process last read or wrote it. While nobody else has changed it, a change is one request. */
export class KnownCell {
  reading: Reading;
  #state: CellState | undefined;

  constructor(
    private readonly repository: Repository,
    readonly key: string,
    { isNew = false } = {},
  ) {
    this.reading = isNew ? NEVER_WRITTEN : Symbol();
    this.#state = isNew ? { value: null, version: undefined } : undefined;
  }

  async read(signal?: AbortSignal): Promise<Buffer | null> {
    return this.#learn(await readCell(this.repository, this.key, signal)).value;
  }

  /** Does ahead of time what a change needs that makes it point at `pins`. */
  async prepare(permits: Permits, pins: readonly RecordName[], signal?: AbortSignal): Promise<void> {
    if (!this.#state) await this.read(signal);
    await permits.prepare(pins, this);
  }

  /** One change runs at a time. `newPins` are the snapshots that it may come to point at. */
  async change(
    change: CellChange,
    newPins: readonly RecordName[],
    permits?: Permits,
    signal?: AbortSignal,
  ): Promise<void> {
    const { repository, key } = this;
    await repository.create(signal);
    const needsPermit = newPins.length > 0 && permits;
    // After a fence a new permit is quicker than the whole handshake, and all who met that fence share it.
    for (let attempts = needsPermit ? 2 : 1; attempts > 0; attempts--) {
      if (needsPermit) await this.prepare(permits, newPins, signal);
      if (await this.#changeAtOnce(change, newPins, permits, signal)) return;
      this.#state = undefined;
    }
    if (newPins.length === 0) return void this.#learn(await changeCell(repository, key, change, signal));
    await withHandshake(repository, newPins, signal, async ({ marker, sources }) => {
      await sources;
      await marker.win(newPins, [key]);
      this.#learn(await marker.publish(key, change));
    });
  }

  async #changeAtOnce(
    change: CellChange,
    newPins: readonly RecordName[],
    permits: Permits | undefined,
    signal: AbortSignal | undefined,
  ): Promise<boolean> {
    const known = this.#state;
    const value = known ? change(known.value) : 'unchanged';
    // Only the store can confirm that nothing is to be done.
    if (!known || value === 'unchanged') return false;
    const { reading } = this;
    const write = async (): Promise<string | undefined> => {
      let version: string | undefined;
      try {
        version = await writeCell(this.repository, this.key, { value, version: known.version }, signal);
      } finally {
        if (reading === this.reading) this.#state = version === undefined ? undefined : { value, version };
      }
      if (version === undefined && known.version === undefined && reading === NEVER_WRITTEN) permits?.noteFence();
      return version;
    };
    return (await (newPins.length === 0 ? write() : permits?.use(newPins, this, write))) !== undefined;
  }

  #learn(state: CellState): CellState {
    this.reading = Symbol();
    this.#state = state;
    return state;
  }
}
