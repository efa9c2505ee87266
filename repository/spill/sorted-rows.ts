import { type ByteRange, errorMessage, log, present, unavailable } from '../../core/index.js';
import { ifReadable } from '../../formats/index.js';
import type { LocalFile, LocalFiles } from './local-files.js';
import { decodeBlock, encodeBlocks, lineOf, type Row, rowsOf } from './row-blocks.js';

/** Where a block lies in the file, or the block itself if the disk did not take it. */
type Block = ByteRange | Buffer;

/** Takes any number of rows in any order, and gives them in the order of their keys, as often as it is asked. */
export class SortedRows<T> implements Iterable<Row<T>>, Disposable {
  count = 0;
  #held: string[] = [];
  #heldBytes = 0;
  /** Each is sorted. */
  readonly #runs: Block[][] = [];
  #file: LocalFile | undefined;
  #fileBytes = 0;
  #hasWriteFailed = false;

  constructor(private readonly files: LocalFiles) {}

  add(key: string, value: T): void {
    const line = lineOf(key, value);
    this.#held.push(line);
    this.#heldBytes += line.length;
    this.count++;
    if (this.#heldBytes >= this.files.heldBytes) this.#spill();
  }

  [Symbol.iterator](): Generator<Row<T>> {
    return rowsOf(this.lines());
  }

  /** Of the rows that have been added so far. */
  lines(): IterableIterator<string> {
    if (this.#runs.length === 0) return this.#held.sort().slice().values();
    if (this.#held.length > 0) this.#spill();
    return mergeAll(this.#runs.map((run) => this.#linesOf(run)));
  }

  [Symbol.dispose](): void {
    this.#file?.[Symbol.dispose]();
    this.#file = undefined;
  }

  #spill(): void {
    this.#runs.push(Array.from(encodeBlocks(this.#held.sort()), (bytes) => this.#store(bytes)));
    this.#held = [];
    this.#heldBytes = 0;
  }

  /** A full disk may be the repository's, which only a prune can free. */
  #store(bytes: Buffer): Block {
    if (this.#hasWriteFailed) return bytes;
    try {
      this.#file ??= this.files.createScratch();
      this.#file.write(bytes, this.#fileBytes);
    } catch (error) {
      log.warn(`A list cannot be written to the state directory, so it stays in memory: ${errorMessage(error)}`);
      this.#hasWriteFailed = true;
      return bytes;
    }
    this.#fileBytes += bytes.length;
    return { offset: this.#fileBytes - bytes.length, length: bytes.length };
  }

  *#linesOf(run: readonly Block[]): Generator<string> {
    for (const block of run) {
      const lines = ifReadable(() => decodeBlock(Buffer.isBuffer(block) ? block : present(this.#file).read(block)));
      // A lost row may be the one that keeps an object alive.
      if (!lines) {
        const message = 'A temporary file did not give back what was written to it.';
        throw unavailable('scratch-damaged', message, 'Check the disk of the state directory, and run this again.');
      }
      yield* lines;
    }
  }
}

function mergeAll(runs: Array<IterableIterator<string>>): IterableIterator<string> {
  if (runs.length === 1) return present(runs[0]);
  const half = runs.length >> 1;
  return mergeTwo(mergeAll(runs.slice(0, half)), mergeAll(runs.slice(half)));
}

function* mergeTwo(left: IterableIterator<string>, right: IterableIterator<string>): Generator<string> {
  let next = right.next();
  for (const line of left) {
    for (; !next.done && next.value < line; next = right.next()) yield next.value;
    yield line;
  }
  for (; !next.done; next = right.next()) yield next.value;
}

/** For a key that must sort as a whole number does. */
export function sortableNumber(value: number): string {
  return String(value).padStart(String(Number.MAX_SAFE_INTEGER).length, '0');
}
