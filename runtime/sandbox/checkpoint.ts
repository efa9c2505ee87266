import { present } from '../../core/index.js';
import { type RecordName, recordName, type SnapshotRecord } from '../../formats/index.js';
import { loadRecord } from '../../repository/index.js';
import type { Host } from '../machine/host.js';
import type { ServedSnapshot } from '../machine/served-snapshot.js';

/** The snapshot that a sandbox would start from. It is on the mount only while that is of use. */
export class Checkpoint {
  #committed: RecordName;
  #served: ServedSnapshot | undefined;
  /** Of `#committed`, once it has been seen. It saves a resume a request. */
  #record: SnapshotRecord | undefined;

  constructor(
    private readonly host: Host,
    committed: RecordName,
    served?: ServedSnapshot,
  ) {
    this.#committed = committed;
    this.#served = served?.hold();
  }

  /** The checkpoint itself, or while that is only captured, the commit that it lies over. */
  get committed(): RecordName {
    return recordName(this.#served?.committedBase ?? this.#committed);
  }

  /** What must stay in the repository for it. */
  get dependencies(): RecordName[] {
    return [this.committed, ...(this.#served?.dependencies ?? [])];
  }

  get captureId(): string | undefined {
    return this.#served?.record ? undefined : this.#served?.id;
  }

  /** The sandbox's record pins it, so it needs no lease. */
  async serve(signal: AbortSignal): Promise<ServedSnapshot> {
    const { snapshots, repository } = this.host;
    this.#served ??=
      snapshots.takeCommitted(this.#committed) ??
      (await snapshots.serve(this.#record ?? (await loadRecord(repository, this.#committed, signal))));
    return present(this.#served);
  }

  /** Takes over the caller's hold. The change itself is made at once. */
  async moveTo(snapshot: ServedSnapshot | undefined): Promise<void> {
    const former = this.#served;
    this.#committed = this.committed;
    this.#record = former?.committedBase ?? this.#record;
    this.#served = snapshot;
    await former?.[Symbol.asyncDispose]();
  }
}
