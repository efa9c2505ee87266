import { abortable, type ByteRange, ignoring, isKind, MiB, present, type WorkOptions } from '../../core/index.js';
import type { SnapshotRecord } from '../../formats/index.js';
import { checkSpared, Lease } from '../../repository/index.js';
import { PageSet } from '../block/page-set.js';
import { totalBytes } from '../system/write-ranges.js';
import { type CaptureManifest, removeCaptureFolder } from './capture-folder.js';
import type { CaptureStore, CommitOptions, Parents } from './capture-store.js';
import type { Committer } from './committer.js';
import { type FileLocation, ServedSnapshot } from './served-snapshot.js';

/** A guest that dirtied more than this was streaming data, and its next start will not touch it all. */
const MAX_HOT_BYTES = 64 * MiB;

/** A snapshot that is on this node only, until it is committed. VMs can start from it at once. */
export class Capture extends ServedSnapshot {
  #parent: ServedSnapshot | undefined;
  #memoryParent: ServedSnapshot | undefined;
  #committing: Promise<SnapshotRecord> | undefined;
  #isReadFromCommit = false;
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
    // While the memory's parent is uncommitted, so is the other, which then leads to all that both need.
    const needed = [this.record, ...(this.#parent?.dependencies ?? []), this.#memoryParent?.committedBase];
    return [...new Set(needed.filter((record) => record !== undefined))];
  }

  override get committedBase(): SnapshotRecord | undefined {
    return this.record ?? this.#parent?.committedBase;
  }

  override get storedKernel(): SnapshotRecord | undefined {
    if (this.record || !this.manifest.parts.kernel?.inherits) return super.storedKernel;
    return (this.#memoryParent ?? this.#parent)?.storedKernel;
  }

  /** Stores it, and from then on reads its files from the repository, under a lease. */
  async commit(options: CommitOptions = {}, work: WorkOptions = {}): Promise<SnapshotRecord> {
    const beforePublish = async (record: SnapshotRecord): Promise<void> => {
      const lease = new Lease(this.store.storage.repository, record, 'capture');
      const protection = Promise.all([this.keepLease(lease), lease.isHeld]);
      await Promise.all([abortable(protection, work.signal), options.beforePublish?.(record)]);
    };
    const record = await this.#storeOnce(
      (parent) => parent.commit({}, work),
      async (parents) => {
        const committed = await this.store.commit(this.manifest, parents, { ...options, beforePublish }, work);
        this.addedBytes = committed.addedBytes;
        return committed.record;
      },
    );
    await this.readFromCommit();
    return record;
  }

  /** Stores it for a sandbox, and keeps it from prune until it is settled. `onStored` comes a little before that. */
  upload(
    committer: Committer,
    signal: AbortSignal,
    onStored: (record: SnapshotRecord) => void = () => {},
  ): Promise<SnapshotRecord> {
    return this.#storeOnce(
      (parent) => parent.upload(committer, signal),
      async (parents) => {
        const held = await committer.commit(this.manifest, parents, { onStored, signal });
        await this.keepLease({ ...held, isHeld: Promise.resolve(true) });
        return held.record;
      },
    );
  }

  /** Its protection lapses in a long outage. If prune has then taken the commit, this is a capture again, and gives true. */
  async forgetIfPruned(signal: AbortSignal): Promise<boolean> {
    try {
      await checkSpared(this.store.storage.repository, present(this.record), signal);
      return false;
    } catch (error) {
      if (!isKind(error, 'not-found')) throw error;
      this.record = this.#committing = undefined;
      return true;
    }
  }

  /** For one that an earlier daemon has stored. */
  rememberCommit(record: SnapshotRecord): void {
    this.record = record;
    this.#committing = Promise.resolve(record);
  }

  /** After this it needs neither its local files nor its parents, and cannot be stored again. */
  async readFromCommit(): Promise<void> {
    if (this.#isReadFromCommit) return;
    const { mount, prefix } = this.location;
    // With no mount nothing reads the local files, and the commit stands.
    await ignoring(['mount-ended'], mount.serveSnapshot(prefix, present(this.record)));
    this.#isReadFromCommit = true;
    await this.#releaseParents();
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
    if (this.#isReadFromCommit) return super.findHotMemory();
    const { memory } = this.manifest.parts;
    if (!memory) return [];
    const inherited = (memory.inherits ? await (this.#memoryParent ?? this.#parent)?.hotMemory() : undefined) ?? [];
    const known = new PageSet(inherited);
    const changed = new PageSet(memory.layers.flatMap(({ ranges }) => ranges));
    // The parent's come first, since they are in the order in which a guest touches them.
    const all = [...inherited, ...changed.ranges(memory.size, known)];
    return totalBytes(all) <= MAX_HOT_BYTES ? all : inherited;
  }

  /** The captures that it lies over go first. Only a call that follows a failure tries again. */
  #storeOnce(
    storeParent: (parent: Capture) => Promise<SnapshotRecord>,
    store: (parents: Parents) => Promise<SnapshotRecord>,
  ): Promise<SnapshotRecord> {
    const committed = async (base: ServedSnapshot | undefined): Promise<SnapshotRecord | undefined> =>
      base instanceof Capture ? storeParent(base) : base?.record;
    const attempt = async (): Promise<SnapshotRecord> => {
      await using _held = this.hold();
      this.record = await store({
        parent: await committed(this.#parent),
        memoryParent: await committed(this.#memoryParent),
      });
      return this.record;
    };
    this.#committing ??= attempt().catch((error: unknown) => {
      this.#committing = undefined;
      throw error;
    });
    return this.#committing;
  }

  async #releaseParents(): Promise<void> {
    const parents = [this.#parent, this.#memoryParent];
    this.#parent = this.#memoryParent = undefined;
    await Promise.all(parents.map((parent) => parent?.[Symbol.asyncDispose]()));
  }
}
