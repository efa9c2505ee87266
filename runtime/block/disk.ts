import { type ByteRange, isDiskFull, MiB, PAGE_BYTES } from '../../core/index.js';
import { inBatches, totalBytes } from '../system/write-ranges.js';
import type { Content, SharedContent } from './content.js';
import { Layer, type LayerFile } from './layer.js';
import { LocalFile } from './local-file.js';
import { PageSet } from './page-set.js';

/** A VM's disk: a shared base, and the VM's own writes in an upper. */
export class Disk implements Content {
  #upper: Layer;
  #sealed: Layer[] = [];
  /** Writes that the upper had no room for. They lie over it, in memory, until it has. */
  #overflow: { layer: Layer; bytes: number } | undefined;
  #allowedOverflowBytes = 0;
  /** What has been written to this upper since `beginDiscard`. */
  #rewritten: PageSet | undefined;
  #isClosed = false;

  /** `claimSpace` throws when an upper may not grow by that much. */
  constructor(
    base: SharedContent,
    upperFile: LocalFile,
    private readonly claimSpace: (bytes: number) => void = () => {},
  ) {
    this.#upper = new Layer(upperFile, base.hold());
  }

  get size(): number {
    return this.#upper.size;
  }

  read(offset: number, length: number): Buffer | Promise<Buffer> {
    return (this.#overflow?.layer ?? this.#upper).read(offset, length);
  }

  /** `bytes` is used only during the call. One that fails for want of space can be made again. */
  write(offset: number, bytes: Buffer): void | Promise<void> {
    const edges = [offset, offset + bytes.length].filter((edge) => edge % PAGE_BYTES !== 0 && edge !== this.size);
    const missing = edges.map((edge) => Math.floor(edge / PAGE_BYTES)).filter((page) => !this.#hasWritten(page));
    if (missing[0] !== undefined) return this.#writeAfterCopying(missing[0], offset, Buffer.from(bytes));
    this.#store(offset, bytes);
  }

  /**
   * Lets this many more bytes wait in memory when there is no space, because a VMM cannot be stopped while one of its
   * writes is unanswered. It throws if more than that waits already and cannot be stored.
   */
  allowOverflow(bytes: number): void {
    if (bytes > 0 && (this.#overflow?.bytes ?? 0) > bytes) this.#storeOverflow();
    this.#allowedOverflowBytes = bytes;
  }

  /** Gives what the upper holds, if that is so much, for the guest to say what of it is free. */
  beginDiscard(leastBytes: number): ByteRange[] {
    const held = this.#upper.pages.ranges(this.size);
    if (totalBytes(held) < leastBytes) return [];
    this.#rewritten = new PageSet();
    return held;
  }

  /**
   * Takes out of the upper what was free at some time since `beginDiscard`, and has not been written since then.
   * To the guest that is as if it had put other bytes in free blocks.
   */
  discard(free: readonly ByteRange[]): void {
    const rewritten = this.#rewritten;
    this.#rewritten = undefined;
    if (!rewritten || this.#overflow) return;
    for (const range of common(this.#upper.pages.ranges(this.size, rewritten), free)) this.#upper.drop(range);
  }

  /** Freezes all that was written so far, and goes on in a new upper. It may use any space that is free. */
  seal(nextUpperFile: LocalFile): void {
    try {
      this.#storeOverflow();
    } catch (error) {
      nextUpperFile.close();
      throw error;
    }
    this.#rewritten = undefined;
    this.#sealed.push(this.#upper);
    this.#upper = new Layer(nextUpperFile, this.#upper);
  }

  /** The uppers that were sealed over the present base, lowest first. */
  sealedLayers(): LayerFile[] {
    return this.#sealed.map(({ file, pages }) => ({ path: file.path, ranges: pages.ranges(this.size) }));
  }

  /** Replaces the base and the sealed uppers with content that equals them together. */
  rebase(base: SharedContent): void {
    const former = this.#upper.below;
    this.#upper.below = base.hold();
    this.#sealed = [];
    former.close();
  }

  close(): void {
    this.#isClosed = true;
    (this.#overflow?.layer ?? this.#upper).close();
  }

  #hasWritten(page: number): boolean {
    return this.#upper.pages.has(page) || (this.#overflow?.layer.pages.has(page) ?? false);
  }

  /** An upper holds whole pages, so a page that is written in part is first copied up. */
  async #writeAfterCopying(page: number, offset: number, bytes: Buffer): Promise<void> {
    const upper = this.#upper;
    const start = page * PAGE_BYTES;
    const original = await upper.read(start, Math.min(PAGE_BYTES, this.size - start));
    // The upper's descriptor may be another disk's by now.
    if (this.#isClosed) throw new Error('The disk was closed during a write.');
    if (upper === this.#upper && !this.#hasWritten(page)) this.#store(start, original);
    await this.write(offset, bytes);
  }

  #store(offset: number, bytes: Buffer): void {
    this.#rewritten?.add({ offset, length: bytes.length });
    const mayOverflow = bytes.length <= this.#allowedOverflowBytes;
    if (this.#overflow && mayOverflow) return void this.#storeInMemory(offset, bytes);
    try {
      this.claimSpace((this.#overflow?.bytes ?? 0) + this.#upper.addedBytes(offset, bytes.length));
      this.#storeOverflow();
      this.#upper.store(offset, bytes);
    } catch (error) {
      if (!mayOverflow || !isDiskFull(error)) throw error;
      this.#storeInMemory(offset, bytes);
    }
  }

  #storeInMemory(offset: number, bytes: Buffer): void {
    this.#overflow ??= { layer: new Layer(LocalFile.inMemory(), this.#upper), bytes: 0 };
    const { layer } = this.#overflow;
    const addedBytes = layer.addedBytes(offset, bytes.length);
    // A page that is written in part is in the upper, if it is not here.
    for (const edge of [offset, offset + bytes.length]) {
      const page = Math.floor(edge / PAGE_BYTES);
      if (edge % PAGE_BYTES === 0 || layer.pages.has(page) || !this.#upper.pages.has(page)) continue;
      const start = page * PAGE_BYTES;
      layer.store(start, this.#upper.file.read(start, Math.min(PAGE_BYTES, this.size - start)));
    }
    layer.store(offset, bytes);
    this.#overflow.bytes += addedBytes;
    this.#allowedOverflowBytes -= addedBytes;
  }

  /** A failure on the way loses nothing, since the overflow still hides what it has copied. */
  #storeOverflow(): void {
    if (!this.#overflow) return;
    const { file, pages } = this.#overflow.layer;
    for (const batch of inBatches(pages.ranges(this.size), MiB)) {
      for (const { offset, length } of batch) this.#upper.store(offset, file.read(offset, length));
    }
    file.close();
    this.#overflow = undefined;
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
