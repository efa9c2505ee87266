import { PAGE_BYTES } from '../../core/index.js';
import type { Content, SharedContent } from './content.js';
import { Layer, type LayerFile } from './layer.js';
import type { LocalFile } from './local-file.js';

/** A VM's disk: a shared base, and the VM's own writes in an upper. */
export class Disk implements Content {
  #upper: Layer;
  #sealed: Layer[] = [];

  constructor(base: SharedContent, upperFile: LocalFile) {
    this.#upper = new Layer(upperFile, base.hold());
  }

  get size(): number {
    return this.#upper.size;
  }

  read(offset: number, length: number): Buffer | Promise<Buffer> {
    return this.#upper.read(offset, length);
  }

  /** `bytes` is used only during the call. */
  write(offset: number, bytes: Buffer): void | Promise<void> {
    const edges = [offset, offset + bytes.length].filter((edge) => edge % PAGE_BYTES !== 0 && edge !== this.size);
    const missing = edges.map((edge) => Math.floor(edge / PAGE_BYTES)).filter((page) => !this.#upper.pages.has(page));
    if (missing[0] !== undefined) return this.#writeAfterCopying(missing[0], offset, Buffer.from(bytes));
    this.#store(offset, bytes);
  }

  /** Freezes all that was written so far, and goes on in a new upper. */
  seal(nextUpperFile: LocalFile): void {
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
    this.#upper.close();
  }

  /** An upper holds whole pages, so a page that is written in part is first copied up. */
  async #writeAfterCopying(page: number, offset: number, bytes: Buffer): Promise<void> {
    const upper = this.#upper;
    const start = page * PAGE_BYTES;
    const original = await upper.read(start, Math.min(PAGE_BYTES, this.size - start));
    if (upper === this.#upper && !upper.pages.has(page)) this.#store(start, original);
    await this.write(offset, bytes);
  }

  #store(offset: number, bytes: Buffer): void {
    this.#upper.file.store(offset, bytes);
    this.#upper.pages.add({ offset, length: bytes.length });
  }
}
