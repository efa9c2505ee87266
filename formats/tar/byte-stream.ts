const EMPTY: Buffer = Buffer.alloc(0);

/** Exact reads over chunks of any size. Whoever made the chunks closes them. */
export class ByteStream {
  /** Bytes consumed so far. */
  position = 0;
  #chunk = EMPTY;

  /** `seekForward` passes over bytes that `chunks` has not given yet, and says how many there were. */
  constructor(
    private readonly chunks: AsyncIterator<Buffer>,
    private readonly seekForward?: (length: number) => number,
  ) {}

  /** At most `length` bytes, without copying. Empty only at the end. */
  async readSome(length: number): Promise<Buffer> {
    while (this.#chunk.length === 0) {
      const next = await this.chunks.next();
      if (next.done) return EMPTY;
      this.#chunk = next.value;
    }
    const piece = this.#chunk.subarray(0, length);
    this.#chunk = this.#chunk.subarray(piece.length);
    this.position += piece.length;
    return piece;
  }

  /** Shorter than `length` only at the end. */
  async read(length: number): Promise<Buffer> {
    const pieces: Buffer[] = [];
    for (let left = length; left > 0; ) {
      const piece = await this.readSome(left);
      if (piece.length === length) return piece;
      if (piece.length === 0) break;
      pieces.push(piece);
      left -= piece.length;
    }
    return Buffer.concat(pieces);
  }

  async peek(length: number): Promise<Buffer> {
    const bytes = await this.read(length);
    this.#chunk = Buffer.concat([bytes, this.#chunk]);
    this.position -= bytes.length;
    return bytes;
  }

  /** Stops short only at the end. */
  async skipTo(position: number): Promise<void> {
    while (this.position < position) {
      if (this.#chunk.length === 0 && this.seekForward) {
        this.position += this.seekForward(position - this.position);
        return;
      }
      if ((await this.readSome(position - this.position)).length === 0) return;
    }
  }
}
