import { type ByteRange, joinRange, PAGE_BYTES } from '../../core/index.js';

export const BLOCK_PAGES = 32_768;

/** A bitmap of page numbers, whose cost follows the pages it holds and not the size of the disk. */
export class PageSet {
  protected readonly blocks = new Map<number, Int32Array>();

  constructor(ranges: Iterable<ByteRange> = []) {
    for (const range of ranges) this.add(range);
  }

  has(page: number): boolean {
    const bit = page % BLOCK_PAGES;
    const word = this.blocks.get(Math.floor(page / BLOCK_PAGES))?.[bit >>> 5] ?? 0;
    return (word & (1 << bit)) !== 0;
  }

  /** Adds every page that the range touches. */
  add({ offset, length }: ByteRange): void {
    for (let page = Math.floor(offset / PAGE_BYTES); page * PAGE_BYTES < offset + length; page++) {
      const index = Math.floor(page / BLOCK_PAGES);
      const block = this.blocks.get(index) ?? new Int32Array(BLOCK_PAGES / 32);
      this.blocks.set(index, block);
      const bit = page % BLOCK_PAGES;
      block[bit >>> 5] = (block[bit >>> 5] ?? 0) | (1 << bit);
    }
  }

  delete({ offset, length }: ByteRange): void {
    for (let page = Math.floor(offset / PAGE_BYTES); page * PAGE_BYTES < offset + length; page++) {
      const [block, bit] = [this.blocks.get(Math.floor(page / BLOCK_PAGES)), page % BLOCK_PAGES];
      if (block) block[bit >>> 5] = (block[bit >>> 5] ?? 0) & ~(1 << bit);
    }
  }

  /** The runs of pages, in order, cut off at `sizeBytes`. */
  ranges(sizeBytes: number, without?: PageSet): ByteRange[] {
    const ranges: ByteRange[] = [];
    for (const [index, block] of [...this.blocks].sort(([a], [b]) => a - b)) {
      for (let bit = 0; bit < BLOCK_PAGES; bit++) {
        const word = block[bit >>> 5] ?? 0;
        if (word === 0) bit += 31;
        if ((word & (1 << bit)) === 0) continue;
        const page = index * BLOCK_PAGES + bit;
        if (without?.has(page)) continue;
        const offset = page * PAGE_BYTES;
        joinRange(ranges, offset, Math.min(PAGE_BYTES, sizeBytes - offset));
      }
    }
    return ranges;
  }
}
