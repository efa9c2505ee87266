import { type ByteRange, MiB, PAGE_BYTES } from '../../core/index.js';
import { inBatches, totalBytes } from '../system/write-ranges.js';
import type { Content } from './content.js';
import { Layer, type LayerFile } from './layer.js';
import { Ledger } from './ledger.js';
import { LocalFile } from './local-file.js';
import type { PageSet } from './page-set.js';

export interface UpperFiles {
  path: string;
  ledgerPath: string;
}

/**
 * One run of a VM's writes, over what came before. Make one change at a time. A page's bytes are in place before the
 * ledger names it, and it is struck out before they go, so a process may be killed at any point.
 */
export class Upper implements Content {
  storedBytes: number;
  /** Writes that the file had no room for. They lie over it, in the ledger, until it has. */
  overflowBytes: number;
  readonly #stored: Layer;
  readonly #overflow: Layer;

  private constructor(
    private readonly file: LocalFile,
    private readonly ledger: Ledger,
    below: Content,
  ) {
    this.#stored = new Layer(file, below, ledger.storedPages);
    this.#overflow = new Layer(ledger, this.#stored, ledger.overflowPages);
    this.storedBytes = totalBytes(this.storedRanges());
    this.overflowBytes = totalBytes(ledger.overflowPages.ranges(below.size));
  }

  /** It takes up whatever an earlier process left in the files, and closes `below` when it is closed. */
  static open({ path, ledgerPath }: UpperFiles, below: Content): Upper {
    const file = new LocalFile(path, 'r+');
    try {
      return new Upper(file, new Ledger(ledgerPath, below.size), below);
    } catch (error) {
      file.close();
      throw error;
    }
  }

  get size(): number {
    return this.#stored.size;
  }

  get layerFile(): LayerFile {
    return { path: this.file.path, ranges: this.storedRanges() };
  }

  storedRanges(without?: PageSet): ByteRange[] {
    return this.#stored.pages.ranges(this.size, without);
  }

  has(page: number): boolean {
    return this.#stored.pages.has(page) || this.#overflow.pages.has(page);
  }

  /** How much the file would grow by with this write. */
  addedBytes(offset: number, length: number): number {
    return this.#stored.addedBytes(offset, length);
  }

  read(offset: number, length: number): Buffer | Promise<Buffer> {
    return (this.overflowBytes > 0 ? this.#overflow : this.#stored).read(offset, length);
  }

  /** A page that is written in part is here already, and there is no overflow. */
  async store(offset: number, bytes: Buffer): Promise<void> {
    const addedBytes = this.addedBytes(offset, bytes.length);
    await this.file.store(offset, bytes);
    if (addedBytes > 0) this.#stored.pages.add({ offset, length: bytes.length });
    this.storedBytes += addedBytes;
  }

  /** Gives how much more memory that takes. */
  async storeInMemory(offset: number, bytes: Buffer): Promise<number> {
    const { pages } = this.#overflow;
    const addedBytes = this.#overflow.addedBytes(offset, bytes.length);
    for (const edge of [offset, offset + bytes.length]) {
      const page = Math.floor(edge / PAGE_BYTES);
      if (edge % PAGE_BYTES === 0 || pages.has(page) || !this.#stored.pages.has(page)) continue;
      const start = page * PAGE_BYTES;
      this.ledger.store(start, await this.file.read(start, Math.min(PAGE_BYTES, this.size - start)));
    }
    this.ledger.store(offset, bytes);
    pages.add({ offset, length: bytes.length });
    this.overflowBytes += addedBytes;
    return addedBytes;
  }

  /** A failure on the way loses nothing, since the overflow still hides what it has copied. */
  async storeOverflow(): Promise<void> {
    if (this.overflowBytes === 0) return;
    const ranges = this.#overflow.pages.ranges(this.size);
    for (const { offset, length } of [...inBatches(ranges, MiB)].flat())
      await this.store(offset, this.ledger.read(offset, length));
    for (const range of ranges) this.#overflow.pages.delete(range);
    this.overflowBytes = 0;
    for (const range of ranges) this.ledger.punch(range);
  }

  /** What lies below shows again. The range is whole pages that are stored. */
  async drop(range: ByteRange): Promise<void> {
    this.storedBytes -= range.length - this.addedBytes(range.offset, range.length);
    this.#stored.pages.delete(range);
    await this.file.punch(range);
  }

  /** Gives what lay below before, which the caller then closes. */
  layOver(below: Content): Content {
    const former = this.#stored.below;
    this.#stored.below = below;
    return former;
  }

  close(): void {
    this.#overflow.close();
  }
}
