import { present } from '../../core/index.js';
import { malformed } from '../../formats/index.js';

/** Cuts a stream into pieces of chosen lengths. */
export class ByteQueue implements AsyncDisposable {
  readonly #source: AsyncIterator<Buffer>;
  #chunks: Buffer[] = [];
  #length = 0;

  constructor(
    source: AsyncIterable<Buffer>,
    private readonly onBytes: (count: number) => void,
  ) {
    this.#source = source[Symbol.asyncIterator]();
  }

  /** How much can be taken without waiting. */
  get length(): number {
    return this.#length;
  }

  async fill(length: number): Promise<void> {
    while (this.#length < length) {
      const step = await this.#source.next();
      if (step.done) throw malformed('stream', 'is cut short');
      this.#chunks.push(step.value);
      this.#length += step.value.length;
      this.onBytes(step.value.length);
    }
  }

  peek(length: number): Buffer {
    if (length > (this.#chunks[0]?.length ?? -1)) this.#chunks = [Buffer.concat(this.#chunks)];
    return present(this.#chunks[0]).subarray(0, length);
  }

  take(length: number): Buffer {
    const bytes = this.peek(length);
    this.#chunks[0] = present(this.#chunks[0]).subarray(length);
    this.#length -= length;
    return bytes;
  }

  /** For when all has been taken. A stream that is read to its end leaves its connection for the next request. */
  async finish(): Promise<void> {
    await this.#source.next();
  }

  async [Symbol.asyncDispose](): Promise<void> {
    await this.#source.return?.();
  }
}
