import { closeSync, fstatSync, openSync, readSync, writeSync } from 'node:fs';
import { type ByteRange, isAllZero, PAGE_BYTES } from '../../core/index.js';
import { fallocate, PUNCH_HOLE_KEEPING_SIZE } from './local-file.js';
import { BLOCK_PAGES, PageSet } from './page-set.js';

const BLOCK_BYTES = BLOCK_PAGES / 8;
const BLOCKS_AT_ONCE = 64;

/**
 * What an upper's own file cannot tell: which pages it holds, since holes are blurred on some file systems, and the
 * writes that it had no room for. It is a file in memory that the owner holds, so it outlives the serving process and
 * never waits for a disk. Those writes lie in it at their own offsets, and the two bitmaps after them.
 */
export class Ledger {
  readonly storedPages: PageSet;
  readonly overflowPages: PageSet;
  #fd: number | undefined;

  constructor(path: string, diskBytes: number) {
    this.#fd = openSync(path, 'r+');
    const pages = Math.ceil(diskBytes / PAGE_BYTES);
    const bitmapBytes = Math.ceil(pages / BLOCK_PAGES) * BLOCK_BYTES;
    const usedBytes = fstatSync(this.#fd).size;
    const bitmapAt = (offset: number): PageSet =>
      new KeptPageSet(this, { offset, length: Math.min(bitmapBytes, usedBytes - offset) });
    this.storedPages = bitmapAt(pages * PAGE_BYTES);
    this.overflowPages = bitmapAt(pages * PAGE_BYTES + bitmapBytes);
  }

  read(offset: number, length: number): Buffer {
    const bytes = Buffer.alloc(length);
    readSync(this.#openFd, bytes, 0, length, offset);
    return bytes;
  }

  store(offset: number, bytes: Buffer): void {
    for (let done = 0; done < bytes.length; )
      done += writeSync(this.#openFd, bytes, done, bytes.length - done, offset + done);
  }

  punch({ offset, length }: ByteRange): void {
    fallocate(this.#openFd, PUNCH_HOLE_KEEPING_SIZE, offset, length);
  }

  close(): void {
    closeSync(this.#openFd);
    this.#fd = undefined;
  }

  get #openFd(): number {
    if (this.#fd === undefined) throw new Error('The disk was closed.');
    return this.#fd;
  }
}

/** Each change is in the ledger before the call returns. */
class KeptPageSet extends PageSet {
  /** `kept` is where the bitmap starts, and as much of it as was ever written. */
  constructor(
    private readonly ledger: Ledger,
    private readonly kept: ByteRange,
  ) {
    super();
    for (let first = 0; first * BLOCK_BYTES < kept.length; first += BLOCKS_AT_ONCE) {
      const bytes = ledger.read(kept.offset + first * BLOCK_BYTES, BLOCKS_AT_ONCE * BLOCK_BYTES);
      for (let at = 0; at < bytes.length && first * BLOCK_BYTES + at < kept.length; at += BLOCK_BYTES) {
        if (isAllZero(bytes, at, at + BLOCK_BYTES)) continue;
        this.blocks.set(first + at / BLOCK_BYTES, new Int32Array(bytes.buffer.slice(at, at + BLOCK_BYTES)));
      }
    }
  }

  override add(range: ByteRange): void {
    super.add(range);
    this.#keep(range);
  }

  override delete(range: ByteRange): void {
    super.delete(range);
    this.#keep(range);
  }

  #keep({ offset, length }: ByteRange): void {
    const end = Math.ceil((offset + length) / PAGE_BYTES / 8);
    for (let start = Math.floor(offset / PAGE_BYTES / 8), count = 0; start < end; start += count) {
      const block = this.blocks.get(Math.floor(start / BLOCK_BYTES));
      count = Math.min(end - start, BLOCK_BYTES - (start % BLOCK_BYTES));
      if (block) this.ledger.store(this.kept.offset + start, Buffer.from(block.buffer, start % BLOCK_BYTES, count));
    }
  }
}
