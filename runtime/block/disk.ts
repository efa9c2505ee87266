import { abortable, type ByteRange, isDiskFull, PAGE_BYTES, present, type WorkOptions } from '../../core/index.js';
import { totalBytes } from '../system/write-ranges.js';
import type { Content, SharedContent } from './content.js';
import { type LayerFile, zeros } from './layer.js';
import { PageSet } from './page-set.js';
import { Upper, type UpperFiles } from './upper.js';

/**
 * A VM's disk: a shared base, and the VM's own writes in uppers. Changes take turns, so that one guest holds at most
 * one thread, and a seal falls between two writes. Reads wait for none of them.
 */
export class Disk implements Content {
  /** Lowest first. All but the last are sealed. */
  #uppers: Upper[] = [];
  #allowedOverflowBytes = 0;
  /** What has been written to the last upper since `beginDiscard`. */
  #rewritten: PageSet | undefined;
  #lastTurn: Promise<unknown> = Promise.resolve();
  #isClosed = false;

  /** `claimSpace` throws when an upper may not grow by that much. */
  constructor(
    base: SharedContent,
    uppers: readonly UpperFiles[],
    private readonly claimSpace: (bytes: number) => void = () => {},
  ) {
    const held = base.hold();
    try {
      for (const files of uppers) this.#uppers.push(Upper.open(files, this.#uppers.at(-1) ?? held));
    } catch (error) {
      (this.#uppers.at(-1) ?? held).close();
      throw error;
    }
  }

  get size(): number {
    return this.#upper.size;
  }

  /** All that lies over the base. */
  get writtenBytes(): number {
    return this.#uppers.reduce((sum, upper) => sum + upper.storedBytes + upper.overflowBytes, 0);
  }

  /** How much it would grow by with this write. */
  addedBytes(offset: number, length: number): number {
    return this.#upper.addedBytes(offset, length);
  }

  read(offset: number, length: number): Buffer | Promise<Buffer> {
    return this.#upper.read(offset, length);
  }

  /** One that fails for want of space can be made again. */
  async write(offset: number, bytes: Buffer, request: WorkOptions = {}): Promise<void> {
    const edges = [offset, offset + bytes.length].filter((edge) => edge % PAGE_BYTES !== 0 && edge !== this.size);
    const missingPage = await this.#inTurn(async () => {
      const missing = edges.map((edge) => Math.floor(edge / PAGE_BYTES)).find((page) => !this.#upper.has(page));
      if (missing === undefined) await this.#store(offset, bytes);
      return missing;
    });
    if (missingPage === undefined) return;
    await this.#copyUp(missingPage, request);
    await this.write(offset, bytes, request);
  }

  /**
   * Lets this many more bytes wait in memory when there is no space, because a VMM cannot be stopped while one of its
   * writes is unanswered. It throws if more than that waits already and cannot be stored.
   */
  allowOverflow(bytes: number): Promise<void> {
    return this.#inTurn(async () => {
      if (bytes > 0 && this.#upper.overflowBytes > bytes) await this.#upper.storeOverflow();
      this.#allowedOverflowBytes = bytes;
    });
  }

  /** Gives what the upper holds, if that is so much, for the guest to say what of it is free. */
  beginDiscard(leastBytes: number): Promise<ByteRange[]> {
    return this.#inTurn(async () => {
      const held = this.#upper.storedRanges();
      if (totalBytes(held) < leastBytes) return [];
      this.#rewritten = new PageSet();
      return held;
    });
  }

  /**
   * Takes out of the upper what was free at some time since `beginDiscard`, and has not been written since then.
   * To the guest that is as if it had put other bytes in free blocks.
   */
  discard(free: readonly ByteRange[]): Promise<void> {
    return this.#inTurn(async () => {
      const rewritten = this.#rewritten;
      this.#rewritten = undefined;
      if (!rewritten || this.#upper.overflowBytes > 0) return;
      for (const range of common(this.#upper.storedRanges(rewritten), free)) await this.#upper.drop(range);
    });
  }

  /** Freezes all that was written so far, and goes on in new uppers: on every disk or on none. It may use any free space. */
  static async sealAll(disks: readonly Disk[], nextFiles: readonly UpperFiles[]): Promise<void> {
    const seal = async (): Promise<void> => {
      for (const disk of disks) await disk.#upper.storeOverflow();
      const next: Upper[] = [];
      try {
        for (const [at, disk] of disks.entries()) {
          disk.#refuseIfClosed();
          next.push(Upper.open(present(nextFiles[at]), zeros(disk.size)));
        }
      } catch (error) {
        for (const upper of next) upper.close();
        throw error;
      }
      for (const [at, disk] of disks.entries()) {
        present(next[at]).layOver(disk.#upper);
        disk.#uppers.push(present(next[at]));
        disk.#rewritten = undefined;
      }
    };
    const sealing = Promise.all(disks.map((disk) => disk.#lastTurn)).then(seal);
    for (const disk of disks) disk.#lastTurn = sealing.catch(() => {});
    await sealing;
  }

  /** The uppers that were sealed over the present base, lowest first. */
  sealedLayers(): LayerFile[] {
    return this.#uppers.slice(0, -1).map(({ layerFile }) => layerFile);
  }

  /** Replaces the base and the sealed uppers with content that equals them together. */
  rebase(base: SharedContent): void {
    this.#uppers = [this.#upper];
    this.#upper.layOver(base.hold()).close();
  }

  close(): void {
    this.#isClosed = true;
    this.#upper.close();
  }

  get #upper(): Upper {
    return present(this.#uppers.at(-1));
  }

  #refuseIfClosed(): void {
    if (this.#isClosed) throw new Error('The disk was closed.');
  }

  #inTurn<T>(change: () => Promise<T>): Promise<T> {
    const result = this.#lastTurn.then(() => {
      this.#refuseIfClosed();
      return change();
    });
    this.#lastTurn = result.catch(() => {});
    return result;
  }

  /** An upper holds whole pages. The read may wait for the store, so it takes no turn. */
  async #copyUp(page: number, { signal }: WorkOptions): Promise<void> {
    const upper = this.#upper;
    const start = page * PAGE_BYTES;
    const original = await abortable(
      Promise.resolve(upper.read(start, Math.min(PAGE_BYTES, this.size - start))),
      signal,
    );
    await this.#inTurn(async () => {
      if (upper === this.#upper && !upper.has(page)) await this.#store(start, original);
    });
  }

  async #store(offset: number, bytes: Buffer): Promise<void> {
    const upper = this.#upper;
    this.#rewritten?.add({ offset, length: bytes.length });
    const mayOverflow = bytes.length <= this.#allowedOverflowBytes;
    if (upper.overflowBytes === 0 || !mayOverflow) {
      try {
        this.claimSpace(upper.overflowBytes + upper.addedBytes(offset, bytes.length));
        await upper.storeOverflow();
        return await upper.store(offset, bytes);
      } catch (error) {
        if (!mayOverflow || !isDiskFull(error)) throw error;
      }
    }
    this.#allowedOverflowBytes -= await upper.storeInMemory(offset, bytes);
  }
}

/** The whole pages that lie in both. `held` is in order. `free` is a guest's word, so its size must not set the cost. */
function* common(held: readonly ByteRange[], free: readonly ByteRange[]): Generator<ByteRange> {
  const sorted = free.toSorted((a, b) => a.offset - b.offset);
  for (let [h, f] = [0, 0], [a, b] = [held[0], sorted[0]]; a && b; [a, b] = [held[h], sorted[f]]) {
    const [heldEnd, freeEnd] = [a.offset + a.length, b.offset + b.length];
    const offset = Math.ceil(Math.max(a.offset, b.offset) / PAGE_BYTES) * PAGE_BYTES;
    const length = Math.floor(Math.min(heldEnd, freeEnd) / PAGE_BYTES) * PAGE_BYTES - offset;
    if (length > 0) yield { offset, length };
    if (heldEnd <= freeEnd) h++;
    else f++;
  }
}
