import { type ByteRange, KiB, MiB } from '../../core/index.js';

const RUNS = 16;
/** Shorter runs are common in a guest's scattered reads, and the kernel reads ahead of those by itself. */
const LEAST_RUN_BYTES = 256 * KiB;
const MAX_AHEAD_BYTES = 16 * MiB;
/** The kernel splits a large read, and its pieces may come out of order. */
const SLACK_BYTES = 64 * KiB;

/** Reads that follow one another. The longer the run is, the further ahead of it data is fetched. */
export class SequentialRun {
  /** Until a run needs a request it is left alone, so that a warm start asks for nothing. */
  hasFetched = false;
  #bytes = 0;
  #fetchedTo = 0;

  constructor(private end: number) {}

  isContinuedBy(offset: number, end: number): boolean {
    return offset <= this.end + SLACK_BYTES && end > this.end - SLACK_BYTES;
  }

  extend(offset: number, end: number): void {
    this.#bytes += Math.max(0, end - Math.max(offset, this.end));
    this.end = Math.max(this.end, end);
  }

  /** What to fetch now. The window is topped up in large steps, to keep requests few. */
  nextRange(): ByteRange | undefined {
    const aheadBytes = Math.min(MAX_AHEAD_BYTES, this.#bytes);
    const offset = Math.max(this.#fetchedTo, this.end);
    if (!this.hasFetched || this.#bytes < LEAST_RUN_BYTES || offset - this.end > aheadBytes * 0.75) return undefined;
    this.#fetchedTo = this.end + aheadBytes;
    return { offset, length: this.#fetchedTo - offset };
  }
}

/** Tells apart the sequential readers of one part. */
export class ReadAhead {
  /** The most recent first. */
  readonly #runs: SequentialRun[] = [];

  follow(offset: number, length: number): SequentialRun {
    const end = offset + length;
    const at = this.#runs.findIndex((run) => run.isContinuedBy(offset, end));
    const run = this.#runs[at] ?? new SequentialRun(offset);
    if (at > 0) this.#runs.splice(at, 1);
    if (at !== 0 && this.#runs.unshift(run) > RUNS) this.#runs.pop();
    run.extend(offset, end);
    return run;
  }
}
