import { closeSync, ftruncateSync, openSync, writeSync } from 'node:fs';
import { errorCode, isAllZero, MiB, PAGE_BYTES, systemCall } from '../../core/index.js';
import type { DiskSink } from '../../formats/index.js';

const fallocate = systemCall<[fd: number, mode: number, offset: number, length: number]>(
  'int fallocate(int, int, int64_t, int64_t)',
);
const PUNCH_HOLE_KEEPING_SIZE = 2 | 1;
const BATCH_BYTES = MiB;

/** A new sparse file. Neighbouring writes are joined, so that small files cost no system call each. */
export class DiskFile implements DiskSink, Disposable {
  readonly #fd: number;
  readonly #batch = Buffer.allocUnsafeSlow(BATCH_BYTES);
  #batchOffset = 0;
  #batchLength = 0;

  constructor(path: string) {
    this.#fd = openSync(path, 'w', 0o600);
  }

  write(offset: number, bytes: Buffer): void {
    const batchEnd = this.#batchOffset + this.#batchLength;
    const gap = offset - batchEnd;
    // The rest of a page belongs to whatever was written at its start, so filling it overwrites nothing.
    const isNeighbour = gap === 0 || (gap > 0 && offset <= Math.ceil(batchEnd / PAGE_BYTES) * PAGE_BYTES);
    if (isNeighbour && this.#batchLength + gap + bytes.length <= BATCH_BYTES) {
      this.#batch.fill(0, this.#batchLength, this.#batchLength + gap);
      this.#batchLength += gap;
    } else {
      this.#flush();
      this.#batchOffset = offset;
    }
    if (bytes.length <= BATCH_BYTES / 4 || this.#batchLength > 0) {
      this.#batchLength += bytes.copy(this.#batch, this.#batchLength);
    } else if (!isAllZero(bytes)) {
      this.#writeAll(offset, bytes);
    }
  }

  discard(offset: number, length: number): void {
    this.#flush();
    if (this.#punchHole(offset, length)) return;
    this.#batch.fill(0);
    for (let done = 0; done < length; done += BATCH_BYTES) {
      this.#writeAll(offset + done, this.#batch.subarray(0, length - done));
    }
  }

  finish(sizeBytes: number): void {
    this.#flush();
    ftruncateSync(this.#fd, sizeBytes);
  }

  [Symbol.dispose](): void {
    closeSync(this.#fd);
  }

  #punchHole(offset: number, length: number): boolean {
    if (process.platform !== 'linux') return false;
    try {
      fallocate(this.#fd, PUNCH_HOLE_KEEPING_SIZE, offset, length);
      return true;
    } catch (error) {
      if (errorCode(error) === 'ENOTSUP') return false;
      throw error;
    }
  }

  #flush(): void {
    const bytes = this.#batch.subarray(0, this.#batchLength);
    if (!isAllZero(bytes)) this.#writeAll(this.#batchOffset, bytes);
    this.#batchOffset = 0;
    this.#batchLength = 0;
  }

  #writeAll(offset: number, bytes: Buffer): void {
    for (let done = 0; done < bytes.length; ) {
      done += writeSync(this.#fd, bytes, done, bytes.length - done, offset + done);
    }
  }
}
