import { badInput, formatSize, unavailable } from '../../core/index.js';

/** Bounds the memory that requests hold together. A `ReadBudget` bounds only one pass of one of them. */
export class ReadPool {
  heldBytes = 0;

  constructor(readonly limitBytes: number) {}
}

/** One request's part of a pool. It is refused and never waits, since those that wait would keep what they hold. */
export class ReadShare implements Disposable {
  #heldBytes = 0;
  #refusal: Error | undefined;
  #isDisposed = false;

  constructor(private readonly pool: ReadPool) {}

  get heldBytes(): number {
    return this.#heldBytes;
  }

  take(bytes: number): void {
    if (this.#refusal) throw this.#refusal;
    // Reads that were started side by side may outlive a request that failed.
    if (this.#isDisposed) return;
    this.#heldBytes += bytes;
    this.pool.heldBytes += bytes;
    if (this.pool.heldBytes <= this.pool.limitBytes) return;
    const limit = `${formatSize(this.pool.limitBytes)} that the server has for reading files`;
    this.#refusal =
      this.#heldBytes > this.pool.limitBytes
        ? badInput(
            'over-limit',
            `This needs more than the ${limit}.`,
            'Name a folder further down, or use snapyard files.',
          )
        : unavailable('too-many-reads', `Other requests hold too much of the ${limit}.`, 'Try again shortly.');
    // At once, or the others would be refused too while this one unwinds.
    this.shrinkTo(0);
    throw this.#refusal;
  }

  shrinkTo(bytes: number): void {
    const freed = Math.max(0, this.#heldBytes - bytes);
    this.#heldBytes -= freed;
    this.pool.heldBytes -= freed;
  }

  [Symbol.dispose](): void {
    this.#isDisposed = true;
    this.shrinkTo(0);
  }
}
