import {
  blake3Hex,
  Cleanup,
  errorCode,
  errorMessage,
  ignoring,
  isKind,
  log,
  type RefName,
  type WorkOptions,
} from '../../core/index.js';
import type { SnapshotRecord } from '../../formats/index.js';
import {
  BUILD_CACHE_PREFIX,
  Lease,
  noteUse,
  OVERTAKEN,
  type Ref,
  type Repository,
  readRef,
  removeReferences,
} from '../../repository/index.js';
import { lockWork } from '../../runtime/index.js';

/** Raise it when the same inputs come to give another result. Older entries then age out. */
const CACHE_VERSION = 2;
const CONCURRENT_LOOKUPS = 8;
const MAX_ATTEMPTS = 3;

export interface CachedStep {
  kind: 'layer' | 'image' | 'run' | 'edit' | 'boot' | 'start';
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
  /** The ids of all the results that this build has used, and of the layers under them. */
  readonly usedIds = new Set<string>();
  readonly #leases = new Cleanup();

  constructor(
    private readonly repository: Repository,
    private readonly options: WorkOptions & { stateDir: string; noCache?: boolean | undefined },
  ) {}

  /** Of the builds on this node that lack the same result, one makes it while the others wait. */
  async obtain({ kind, inputs, force, make, onHit }: CachedStep): Promise<SnapshotRecord> {
    const name = nameOf(kind, inputs);
    if (force || this.options.noCache) return this.#use(this.hold(await make(name)));
    let found = await this.#take(await this.#readRef(name));
    if (!found) {
      await using _lock = await lockWork(`${this.repository.backend.location} ${name.name}:${name.tag}`, this.options);
      found = await this.#take(await this.#readRef(name));
      if (!found) return this.#use(this.hold(await make(name)));
    }
    onHit?.();
    return found;
  }

  /** The last of the inputs that has a result. */
  async findLast(
    kind: CachedStep['kind'],
    inputsList: readonly unknown[],
  ): Promise<{ index: number; record: SnapshotRecord } | undefined> {
    for (let end = this.options.noCache ? 0 : inputsList.length; end > 0; end -= CONCURRENT_LOOKUPS) {
      const batch = inputsList.slice(Math.max(0, end - CONCURRENT_LOOKUPS), end).reverse();
      const refs = await Promise.all(batch.map((inputs) => this.#readRef(nameOf(kind, inputs))));
      for (const [back, ref] of refs.entries()) {
        const record = await this.#take(ref);
        if (record) return { index: end - 1 - back, record };
      }
    }
    return undefined;
  }

  hold(record: SnapshotRecord): SnapshotRecord {
    this.#leases.use(new Lease(this.repository, record, 'build'));
    return record;
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.#leases[Symbol.asyncDispose]();
  }

  #use(record: SnapshotRecord): SnapshotRecord {
    for (const id of [...(record.steps ?? []), record.id]) this.usedIds.add(id);
    return record;
  }

  /** One that cannot be read is removed, since it could not be replaced. */
  async #readRef(name: RefName): Promise<Ref | undefined> {
    const { signal } = this.options;
    try {
      return await readRef(this.repository, name, signal);
    } catch (error) {
      if (!isKind(error, 'damaged')) throw error;
      log.warn(`A cached step is dropped: ${errorMessage(error)}`);
      await ignoring(['name-not-found'], removeReferences(this.repository, [name], signal));
      return undefined;
    }
  }

  async #take(ref: Ref | undefined): Promise<SnapshotRecord | undefined> {
    const { repository } = this;
    // Prune may be taking it just now, and then it is a miss.
    if (!ref || !(await this.#leases.use(new Lease(repository, ref.record, 'build')).isHeld)) return undefined;
    await noteUse(repository, ref, this.options.signal);
    return this.#use(ref.record);
  }
}

/**
 * A commit cannot read a stream twice. So when prune calls it off, or takes the layer under it while the build is
 * stalled, all of `make` runs again.
 */
export function outlastingPrune(make: CachedStep['make']): CachedStep['make'] {
  return async (name) => {
    for (let attempt = 1; ; attempt++) {
      try {
        return await make(name);
      } catch (error) {
        const code = errorCode(error);
        if (attempt === MAX_ATTEMPTS || (code !== OVERTAKEN && code !== 'snapshot-not-found')) throw error;
        log.info(`A step starts again: ${errorMessage(error)}`);
      }
    }
  };
}

function nameOf(kind: CachedStep['kind'], inputs: unknown): RefName {
  return { name: BUILD_CACHE_PREFIX + kind, tag: blake3Hex(Buffer.from(JSON.stringify([CACHE_VERSION, inputs]))) };
}
