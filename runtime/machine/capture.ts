import { abortable, type ByteRange, errorCode, MiB, type WorkOptions } from '../../core/index.js';
import type { SnapshotRecord } from '../../formats/index.js';
import { Lease } from '../../repository/index.js';
import { PageSet } from '../block/page-set.js';
import { totalBytes } from '../system/write-ranges.js';
import { type CaptureManifest, removeCaptureFolder } from './capture-folder.js';
import type { CaptureStore, CommitOptions } from './capture-store.js';
import { type FileLocation, ServedSnapshot } from './served-snapshot.js';

/** A guest that dirtied more than this was streaming data, and its next start will not touch it all. */
const MAX_HOT_BYTES = 64 * MiB;

/** A snapshot that is on this node only, until it is committed. VMs can start from it at once. */
export class Capture extends ServedSnapshot {
  #parent: ServedSnapshot | undefined;
  #memoryParent: ServedSnapshot | undefined;
  #committing: Promise<SnapshotRecord> | undefined;
  addedBytes = 0;

  constructor(
    location: FileLocation,
    private readonly store: CaptureStore,
    readonly folder: string,
    private readonly manifest: CaptureManifest,
    parent: ServedSnapshot | undefined,
    memoryParent: ServedSnapshot | undefined,
  ) {
    const partSizes = Object.fromEntries(Object.entries(manifest.parts).map(([part, { size }]) => [part, size]));
    super(location, { id: manifest.id, details: manifest.details, partSizes });
    this.#parent = parent?.hold();
    this.#memoryParent = memoryParent?.hold();
  }

  override get dependencies(): SnapshotRecord[] {
    if (this.record) return [this.record];
    // While the memory's parent is uncommitted, so is the other, which then leads to all that both need.
    const needed = [...(this.#parent?.dependencies ?? []), this.#memoryParent?.committedBase];
    return [...new Set(needed.filter((record) => record !== undefined))];
  }

  override get committedBase(): SnapshotRecord | undefined {
    return this.record ?? this.#parent?.committedBase;
  }

  /**
   * Stores it, after the captures that it lies over. From then on its files are read from the repository,
   * under a lease. It happens once: only a call that follows a failure tries again.
   */
  commit(options: CommitOptions = {}, work: WorkOptions = {}): Promise<SnapshotRecord> {
    this.#committing ??= this.#commit(options, work).catch((error: unknown) => {
      this.#committing = undefined;
      throw error;
    });
    return this.#committing;
  }

  /** Also deletes the local files, so it must be committed or no longer wanted. */
  override async settle(): Promise<void> {
    await Promise.all([removeCaptureFolder(this.folder), super.settle()]);
  }

  override async remove(): Promise<void> {
    await super.remove();
    await this.#releaseParents();
  }

  protected override async findHotMemory(): Promise<ByteRange[]> {
    if (this.record) return super.findHotMemory();
    const { memory } = this.manifest.parts;
    if (!memory) return [];
    const inherited = (memory.inherits ? await (this.#memoryParent ?? this.#parent)?.hotMemory() : undefined) ?? [];
    const known = new PageSet(inherited);
    const changed = new PageSet(memory.layers.flatMap(({ ranges }) => ranges));
    // The parent's come first, since they are in the order in which a guest touches them.
    const all = [...inherited, ...changed.ranges(memory.size, known)];
    return totalBytes(all) <= MAX_HOT_BYTES ? all : inherited;
  }

  async #commit(options: CommitOptions, work: WorkOptions): Promise<SnapshotRecord> {
    await using _held = this.hold();
    const committed = async (base: ServedSnapshot | undefined): Promise<SnapshotRecord | undefined> =>
      base instanceof Capture ? base.commit({}, work) : base?.record;
    const parents = { parent: await committed(this.#parent), memoryParent: await committed(this.#memoryParent) };
    const beforePublish = async (record: SnapshotRecord): Promise<void> => {
      const lease = new Lease(this.store.storage.repository, record, 'capture');
      const protection = Promise.all([this.keepLease(lease), lease.isHeld]);
      await Promise.all([abortable(protection, work.signal), options.beforePublish?.(record)]);
    };
    const { record, addedBytes } = await this.store.commit(this.manifest, parents, { ...options, beforePublish }, work);

    await this.location.mount.call('serveSnapshot', this.location.prefix, record).catch((error: unknown) => {
      // With no mount nothing reads the local files, and the commit stands.
      if (errorCode(error) !== 'mount-ended') throw error;
    });
    this.record = record;
    this.addedBytes = addedBytes;
    await this.#releaseParents();
    return record;
  }

  async #releaseParents(): Promise<void> {
    const parents = [this.#parent, this.#memoryParent];
    this.#parent = this.#memoryParent = undefined;
    await Promise.all(parents.map((parent) => parent?.[Symbol.asyncDispose]()));
  }
}
