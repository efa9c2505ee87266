import { setTimeout as delay } from 'node:timers/promises';
import type { Touch } from '../../cache/index.js';
import { type ByteRange, errorMessage, log } from '../../core/index.js';
import { detailsOf, type SnapshotDetails, type SnapshotRecord } from '../../formats/index.js';
import type { Lease } from '../../repository/index.js';
import type { BlockClient } from '../block/client.js';

/** A pause, a removal and a stop all let go of leases, and must not wait for a store that is away. */
const RELEASE_WAIT_MS = 2000;

/** A lease, or the marker of a commit. */
type Protection = AsyncDisposable & Pick<Lease, 'isHeld'>;

export interface SnapshotFacts {
  id: string;
  details: SnapshotDetails;
  partSizes: Record<string, number>;
}

/** Where a snapshot's files lie, and who is told when nobody holds it any more. */
export interface FileLocation {
  mount: BlockClient;
  prefix: string;
  onIdle(snapshot: ServedSnapshot): Promise<void>;
}

/**
 * A snapshot whose parts are files on the mount. All its VMs share those files, and so the page cache.
 * It has a count of holders, and disposing of it lets go of one hold.
 */
export class ServedSnapshot implements AsyncDisposable {
  readonly id: string;
  readonly details: SnapshotDetails;
  readonly partSizes: Readonly<Record<string, number>>;
  #holders = 1;
  #lease: Protection | undefined;
  #hotMemory: Promise<ByteRange[]> | undefined;
  #hasWorkingSets = false;
  #warming: Promise<void> | undefined;
  readonly #removal = new AbortController();

  constructor(
    protected readonly location: FileLocation,
    facts: SnapshotFacts,
    /** Absent from a capture until it is committed. */
    public record?: SnapshotRecord,
  ) {
    this.id = facts.id;
    this.details = facts.details;
    this.partSizes = facts.partSizes;
  }

  get holders(): number {
    return this.#holders;
  }

  has(part: string): boolean {
    return Object.hasOwn(this.partSizes, part);
  }

  fileOf(part: string): string {
    return this.location.prefix + part;
  }

  pathOf(part: string): string {
    return this.location.mount.pathOf(this.fileOf(part));
  }

  /** The committed snapshot that its reads end up in. A capture of a staging file has none. */
  get committedBase(): SnapshotRecord | undefined {
    return this.record;
  }

  /** The committed snapshot that holds its kernel, if any does. */
  get storedKernel(): SnapshotRecord | undefined {
    return this.record;
  }

  /** Every committed snapshot that it needs. */
  get dependencies(): SnapshotRecord[] {
    return this.record ? [this.record] : [];
  }

  /** The memory that a restore is likely to touch. */
  hotMemory(): Promise<ByteRange[]> {
    this.#hotMemory ??= this.findHotMemory();
    return this.#hotMemory;
  }

  /** Loads the hot memory into the page cache in bulk, once. It is only a hint, so it never fails. */
  warm(): Promise<void> {
    const { signal } = this.#removal;
    this.#warming ??= this.hotMemory()
      .then((ranges) => this.location.mount.preload(this.fileOf('memory'), ranges, signal))
      .catch((error: unknown) => log.debug('Hot pages were not loaded.', { reason: errorMessage(error) }));
    return this.#warming;
  }

  /** They follow the hot set, if `warm` was called first. */
  loadWorkingSets(): void {
    const { mount, prefix } = this.location;
    if (this.record && !this.#hasWorkingSets)
      mount.call('loadWorkingSets', prefix).catch(mount.logUnlessEnded('Working sets were not loaded'));
    this.#hasWorkingSets ||= !!this.record;
  }

  /** Resolves once the reads of its memory that are waiting now have been answered. */
  awaitMemoryReads(): Promise<void> {
    return this.location.mount.call('awaitReads', this.fileOf('memory'));
  }

  /** What has been read, of a snapshot that was served to record that. */
  touches(): Promise<Touch[]> {
    return this.location.mount.call('touches', this.location.prefix);
  }

  /** Keeps the lease until nobody holds the snapshot, in place of any earlier one. */
  async keepLease(lease: Protection | undefined): Promise<void> {
    const former = this.#lease;
    this.#lease = lease;
    if (former && lease) await lease.isHeld;
    if (former) await Promise.race([former[Symbol.asyncDispose](), delay(RELEASE_WAIT_MS, undefined, { ref: false })]);
  }

  /** Gives up what is needed only until something else keeps the snapshot from prune, or nobody uses it. */
  settle(): Promise<void> {
    return this.keepLease(undefined);
  }

  hold(): this {
    this.#holders++;
    return this;
  }

  async [Symbol.asyncDispose](): Promise<void> {
    if (--this.#holders === 0) await this.location.onIdle(this);
  }

  /** Takes the files off the mount. Only `MountedSnapshots` calls it. */
  async remove(): Promise<void> {
    this.#removal.abort();
    const files = Object.keys(this.partSizes).map((part) => this.fileOf(part));
    await this.location.mount.remove(files, this.location.prefix);
    await this.settle();
  }

  protected findHotMemory(): Promise<ByteRange[]> {
    return this.location.mount.call('loadHotSet', this.location.prefix, 'memory');
  }
}

export function factsOf(record: SnapshotRecord): SnapshotFacts {
  const partSizes = Object.fromEntries(Object.entries(record.parts).map(([part, { size }]) => [part, size]));
  return { id: record.id, details: detailsOf(record), partSizes };
}
