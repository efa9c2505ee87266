import { newNonce } from '../../core/index.js';
import type { RecordName, SnapshotRecord } from '../../formats/index.js';
import type { BlockClient } from '../block/client.js';
import { Capture } from './capture.js';
import { type CaptureManifest, MEMORY_PARTS } from './capture-folder.js';
import type { CaptureStore } from './capture-store.js';
import { type FileLocation, factsOf, ServedSnapshot } from './served-snapshot.js';

/** The snapshots on a mount, by id. A few that nobody holds stay, so that their next start finds a warm page cache. */
export class MountedSnapshots implements AsyncDisposable {
  readonly #byId = new Map<string, ServedSnapshot>();
  /** Oldest first. */
  readonly #idle = new Set<ServedSnapshot>();
  readonly #opening = new Map<string, Promise<unknown>>();

  constructor(
    private readonly mount: BlockClient,
    private readonly store: CaptureStore,
    private readonly maxIdle: number,
  ) {}

  /** A new hold, if it is here already. One that was pruned and stored again has the same id, but another nonce. */
  takeCommitted({ id, nonce }: RecordName): ServedSnapshot | undefined {
    const snapshot = this.#byId.get(id);
    if (snapshot?.record?.nonce !== nonce) return undefined;
    this.#idle.delete(snapshot);
    return snapshot.hold();
  }

  async serve(record: SnapshotRecord): Promise<ServedSnapshot> {
    const { id } = record;
    while (this.#opening.has(id)) await this.#opening.get(id)?.catch(() => {});
    const known = this.takeCommitted(record);
    if (known) return known;
    const opening = this.#open(record, false);
    this.#opening.set(id, opening);
    try {
      const snapshot = await opening;
      this.#byId.set(id, snapshot);
      return snapshot;
    } finally {
      this.#opening.delete(id);
    }
  }

  /** Files of its own, with an empty page cache, so that every read of them is seen. */
  serveToRecord(record: SnapshotRecord): Promise<ServedSnapshot> {
    return this.#open(record, true);
  }

  async serveCapture(
    folder: string,
    manifest: CaptureManifest,
    parent: ServedSnapshot | undefined,
    memoryParent: ServedSnapshot | undefined,
  ): Promise<Capture> {
    const location = this.#newLocation();
    const files = Object.entries(manifest.parts).map(([part, { size, inherits, layers }]) => {
      const base = MEMORY_PARTS.includes(part) ? (memoryParent ?? parent) : parent;
      return { name: location.prefix + part, size, layers, below: inherits ? base?.fileOf(part) : undefined };
    });
    await this.mount.serveLayers(files);
    const capture = new Capture(location, this.store, folder, manifest, parent, memoryParent);
    this.#byId.set(capture.id, capture);
    return capture;
  }

  /** The mount is about to go, and the files with it. Captures that are still held keep their folders. */
  async [Symbol.asyncDispose](): Promise<void> {
    await Promise.all([...this.#byId.values()].map((snapshot) => snapshot.keepLease(undefined)));
  }

  async #open(record: SnapshotRecord, recordsTouches: boolean): Promise<ServedSnapshot> {
    const location = this.#newLocation();
    await this.mount.serveSnapshot(location.prefix, record, recordsTouches);
    return new ServedSnapshot(location, factsOf(record), record);
  }

  #newLocation(): FileLocation {
    return { mount: this.mount, prefix: `${newNonce()}.`, onIdle: (snapshot) => this.#retire(snapshot) };
  }

  async #retire(snapshot: ServedSnapshot): Promise<void> {
    if (!snapshot.record || this.#byId.get(snapshot.id) !== snapshot) return this.#remove(snapshot);
    this.#idle.add(snapshot);
    const evicted = [...this.#idle].slice(0, Math.max(0, this.#idle.size - this.maxIdle));
    const removals = evicted.map((oldest) => this.#remove(oldest));
    await Promise.all([...removals, snapshot.settle()]);
  }

  #remove(snapshot: ServedSnapshot): Promise<void> {
    this.#idle.delete(snapshot);
    if (this.#byId.get(snapshot.id) === snapshot) this.#byId.delete(snapshot.id);
    return snapshot.remove();
  }
}
