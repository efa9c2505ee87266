import { blake3Hex, Cleanup, type RefName, type WorkOptions } from '../../core/index.js';
import type { SnapshotRecord } from '../../formats/index.js';
import { BUILD_CACHE_PREFIX, Lease, type Repository, readRef, tagSnapshot } from '../../repository/index.js';

/** Raise it when the same inputs come to give another result. Older entries then age out. */
const CACHE_VERSION = 1;
/** Prune drops entries by the time of their tag, so one that is in use is tagged again. */
const RETAG_AFTER_MS = 24 * 3_600_000;

export interface CachedStep {
  kind: 'image' | 'run' | 'edit' | 'boot';
  /** All that the result depends on, as JSON. An earlier result stands in it by its snapshot's id. */
  inputs: unknown;
  /** Makes it again although it is there. */
  force?: boolean | undefined;
  /** Commits the result under `name`. */
  make(name: RefName): Promise<SnapshotRecord>;
  onHit?(): void;
}

/** The results of steps, as snapshots under `build-cache/`. Each is kept from prune until this is disposed. */
export class StepCache implements AsyncDisposable {
  /** The ids of all the results that this build has used. */
  readonly usedIds: string[] = [];
  readonly #leases = new Cleanup();

  constructor(
    private readonly repository: Repository,
    private readonly options: WorkOptions & { noCache?: boolean | undefined },
  ) {}

  async obtain({ kind, inputs, force, make, onHit }: CachedStep): Promise<SnapshotRecord> {
    const tag = blake3Hex(Buffer.from(JSON.stringify([CACHE_VERSION, inputs])));
    const name = { name: BUILD_CACHE_PREFIX + kind, tag };
    const found = force || this.options.noCache ? undefined : await this.#find(name);
    if (found) onHit?.();
    const record = found ?? this.hold(await make(name));
    this.usedIds.push(record.id);
    return record;
  }

  hold(record: SnapshotRecord): SnapshotRecord {
    this.#leases.use(new Lease(this.repository, record, 'build'));
    return record;
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.#leases[Symbol.asyncDispose]();
  }

  async #find(name: RefName): Promise<SnapshotRecord | undefined> {
    const { repository } = this;
    const { signal } = this.options;
    const ref = await readRef(repository, name, signal);
    // Prune may be taking it just now, and then it is a miss.
    if (!ref || !(await this.#leases.use(new Lease(repository, ref.record, 'build')).isHeld)) return undefined;
    if (repository.world.nowMs() - ref.taggedMs > RETAG_AFTER_MS) {
      await tagSnapshot(repository, ref.record, [name], signal);
    }
    return ref.record;
  }
}
