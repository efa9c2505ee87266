import { existsSync, readdirSync, statSync } from 'node:fs';
import { join } from 'node:path';
import { errorMessage, GiB, isDiskFull, KiB, log, MiB, PAGE_BYTES, type Settings } from '../../core/index.js';
import { hasSlots } from '../../formats/index.js';
import { Extents } from './extents.js';
import { HashIndex, type Slot } from './hash-index.js';
import { appendItems, type Files, type Item, type ItemName, keyOf, MAX_ITEM_BYTES, readItem } from './items.js';
import { LANES, type LaneName } from './lane.js';

/** The name carries the version of everything in the folder. */
const FOLDER_NAME = 'data-v1';
const LEAST_BOUND_BYTES = 128 * KiB;
const INDEX_SHARE = 1 / 32;
const MAX_WRITE_BYTES = MiB;
const PAUSE_AFTER_FAILURE_MS = 1000;

/** `reuse` protects the item from scans, and `pass` does not. */
export type Access = 'reuse' | 'pass';

export interface SurveyedItem extends Pick<Slot, 'key' | 'mask' | 'length'> {
  read(): Buffer | undefined;
}

/**
 * The bounded store on disk, shared by every process of a node. Calls are synchronous and never throw: what
 * cannot be read is a miss, and what cannot be written is left out. What it gives has passed only a CRC.
 */
export class DiskCache implements Disposable {
  readonly folder: string;
  readonly boundBytes: number;
  /** Why the last write failed, if it did. */
  failure: unknown;
  readonly #extentBytes: number;
  #files: Files | undefined;
  #pausedUntilMs = 0;
  #hasWarned = false;

  constructor({ cacheDir, cacheSize }: Pick<Settings, 'cacheDir' | 'cacheSize'>) {
    this.folder = join(cacheDir, FOLDER_NAME);
    this.boundBytes = cacheSize;
    // Small enough to evict in fine steps, large enough for any item, and at most about a thousand files.
    const bytes = Math.max(Math.min(cacheSize / 8, 320 * KiB), Math.min(cacheSize / 128, 8 * MiB), cacheSize / 1024);
    this.#extentBytes = Math.floor(Math.min(bytes, GiB) / PAGE_BYTES) * PAGE_BYTES;
  }

  get(name: ItemName, access: Access = 'reuse'): Buffer | undefined {
    let bytes: Buffer | undefined;
    this.#find(name, access, (slot, files) => {
      bytes = hasSlots(slot.mask, name.mask ?? 0) ? readItem(files, slot) : undefined;
      return bytes !== undefined;
    });
    return bytes;
  }

  /** Every copy of a frame that holds any page of `mask`. */
  partialCopies(digest: string, mask: number): Buffer[] {
    const copies: Buffer[] = [];
    this.#find({ kind: 'frame', digest }, 'pass', (slot, files) => {
      const bytes = (slot.mask & mask) === 0 ? undefined : readItem(files, slot);
      if (bytes) copies.push(bytes);
      return false;
    });
    return copies;
  }

  /** Asks only the index. A frame's pages may be spread over several copies. */
  has(name: ItemName, access: Access = 'pass'): boolean {
    let heldMask = 0;
    return this.#find(name, access, (slot, { extents }) => {
      if (!extents.exists(slot.extent)) return false;
      heldMask |= slot.mask;
      return hasSlots(heldMask, name.mask ?? 0);
    });
  }

  /** The pages and stored bytes of all copies of a frame. Asks only the index. */
  heldOfFrame(digest: string): { mask: number; length: number } {
    const held = { mask: 0, length: 0 };
    this.#find({ kind: 'frame', digest }, 'pass', (slot, { extents }) => {
      if (!extents.exists(slot.extent)) return false;
      held.mask |= slot.mask;
      held.length += slot.length;
      return false;
    });
    return held;
  }

  /** Forgets every copy of something that failed its digest. */
  drop(name: ItemName): void {
    this.#find(name, 'pass', (slot, { index }) => {
      index.remove(slot);
      return false;
    });
  }

  put(items: readonly Item[], lane: LaneName): void {
    const batchBytes = Math.min(MAX_WRITE_BYTES, this.#extentBytes / 8);
    let batch: Item[] = [];
    let length = 0;
    for (const item of items) {
      if (item.bytes.length > Math.min(this.#extentBytes, MAX_ITEM_BYTES)) continue;
      if (batch.length > 0 && length + item.bytes.length > batchBytes) {
        this.#append(batch, length, lane);
        [batch, length] = [[], 0];
      }
      batch.push(item);
      length += item.bytes.length;
    }
    if (batch.length > 0) this.#append(batch, length, lane);
  }

  /** Everything that is held. It reads the whole index, and may throw. */
  *survey(kind?: number): Generator<SurveyedItem> {
    if (!existsSync(this.folder)) return;
    const files = this.#openFiles(true);
    for (const slot of files.index.slots()) {
      if ((kind ?? slot.key[3]) !== slot.key[3] || !files.extents.exists(slot.extent)) continue;
      yield { key: slot.key, mask: slot.mask, length: slot.length, read: () => readItem(files, slot) };
    }
  }

  /** Differs after any process has written to the cache or cleared it. */
  changeMark(): string {
    const ends = Object.keys(LANES).map((lane) => join(this.folder, `${lane}-end`));
    return ends.map((folder) => existsSync(folder) && readdirSync(folder)).join();
  }

  /** Safe while other processes use the cache. It may throw. */
  clear(): void {
    if (!existsSync(this.folder)) return;
    const { index, extents } = this.#openFiles();
    index.shrinkTo(0);
    extents.giveUp(Number.POSITIVE_INFINITY);
  }

  /** Evicts about this much if the cache shares its file system with `folder`, whose files cannot be fetched again. */
  giveWayTo(folder: string, bytes: number): void {
    try {
      const isShared = statSync(this.folder, { throwIfNoEntry: false })?.dev === statSync(folder).dev;
      if (isShared) this.#openFiles(true).extents.giveUp(bytes);
    } catch (error) {
      log.debug(`The cache gave up no space: ${errorMessage(error)}`);
    }
  }

  [Symbol.dispose](): void {
    this.#close();
    this.#pausedUntilMs = Number.POSITIVE_INFINITY;
  }

  #find(name: ItemName, access: Access, accept: (slot: Slot, files: Files) => boolean): boolean {
    let slot: Slot | undefined;
    try {
      const files = this.#files ?? this.#usableFiles();
      slot = files?.index.find(keyOf(name), (candidate) => accept(candidate, files));
      if (slot && access === 'reuse') files?.extents.markReused(slot.extent);
    } catch (error) {
      this.#fail(error);
    }
    return slot !== undefined;
  }

  #append(items: readonly Item[], length: number, lane: LaneName): void {
    try {
      const files = this.#usableFiles();
      if (!files) return;
      try {
        appendItems(files, items, length, lane);
      } catch (error) {
        if (!isDiskFull(error) || !files.extents.giveUp(1)) throw error;
        appendItems(files, items, length, lane);
      }
      this.failure = undefined;
    } catch (error) {
      this.#fail(error);
    }
  }

  #usableFiles(): Files | undefined {
    const isOff = this.boundBytes < LEAST_BOUND_BYTES;
    return isOff || performance.now() < this.#pausedUntilMs ? undefined : this.#openFiles();
  }

  #openFiles(isOnlyLooking = false): Files {
    if (this.#files) return this.#files;
    const indexBytes = HashIndex.bytesWithin(this.boundBytes * INDEX_SHARE);
    const foldersBytes = 8 * PAGE_BYTES + this.boundBytes / 2048;
    const extents = new Extents(this.folder, this.#extentBytes, this.boundBytes - indexBytes - foldersBytes);
    this.#files = { extents, index: new HashIndex(join(this.folder, 'index'), indexBytes) };
    if (isOnlyLooking) return this.#files;
    // The last process may have had a larger bound, or died while it was evicting.
    this.#files.index.shrinkTo(indexBytes);
    extents.makeRoom();
    return this.#files;
  }

  #fail(error: unknown): void {
    this.failure = error;
    this.#pausedUntilMs = performance.now() + PAUSE_AFTER_FAILURE_MS;
    // A full disk can still be read. After any other failure the folder may be gone, so start afresh.
    if (!isDiskFull(error)) this.#close();
    if (!this.#hasWarned) log.warn(`Going on without writing to the cache ${this.folder}: ${errorMessage(error)}.`);
    this.#hasWarned = true;
  }

  #close(): void {
    this.#files?.index.close();
    this.#files?.extents.close();
    this.#files = undefined;
  }
}
