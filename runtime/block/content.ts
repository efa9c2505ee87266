import type { ByteRange, WorkOptions } from '../../core/index.js';

/** The bytes of one file on the mount. */
export interface Content {
  readonly size: number;
  /** The range lies within `size`. Local bytes come back at once, which spares the request a turn of the loop. */
  read(offset: number, length: number, request?: WorkOptions): Buffer | Promise<Buffer>;
  /** Absent from files that refuse writes. `bytes` is in use until the result settles. */
  write?(offset: number, bytes: Buffer, request: WorkOptions): Promise<void>;
  /** What is not a hole, in order. Without it the whole file counts as data. */
  dataRanges?(): Promise<ByteRange[]>;
  close(): void;
}

/**
 * Read-only content with several holders: its file, the layers stacked on it, and reads under way. It is
 * closed by the last of them. Its source can be swapped for another with the same bytes, which is how a
 * capture comes to be read from its commit while VMs use it.
 */
export class SharedContent implements Content {
  #source: { content: Content; reads: number; isRetired: boolean };
  #holders = 1;

  constructor(content: Content) {
    this.#source = { content, reads: 0, isRetired: false };
  }

  get size(): number {
    return this.#source.content.size;
  }

  hold(): this {
    this.#holders++;
    return this;
  }

  read(offset: number, length: number): Buffer | Promise<Buffer> {
    const source = this.#source;
    const bytes = source.content.read(offset, length);
    if (!(bytes instanceof Promise)) return bytes;
    source.reads++;
    return bytes.finally(() => {
      if (--source.reads === 0 && source.isRetired) source.content.close();
    });
  }

  async dataRanges(): Promise<ByteRange[]> {
    return (await this.#source.content.dataRanges?.()) ?? [{ offset: 0, length: this.size }];
  }

  swap(content: Content): void {
    if (content.size !== this.size) throw new Error('A file cannot change its size.');
    this.#retire();
    this.#source = { content, reads: 0, isRetired: false };
  }

  close(): void {
    if (--this.#holders === 0) this.#retire();
  }

  #retire(): void {
    this.#source.isRetired = true;
    if (this.#source.reads === 0) this.#source.content.close();
  }
}
