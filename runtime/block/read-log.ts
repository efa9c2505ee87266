import { type ByteRange, joinRange, PAGE_BYTES } from '../../core/index.js';
import { PageSet } from './page-set.js';

/** 1 GiB, in at most so many runs. A guest that reads more is streaming, and is nothing to learn from. */
const MAX_PAGES = 262_144;
const MAX_RANGES = 32_768;

/** The pages of a file that were read, each once and in order. */
export class ReadLog {
  /** Undefined once there were too many. */
  ranges: ByteRange[] | undefined = [];
  readonly #seen = new PageSet();
  #pages = 0;

  add(offset: number, length: number): void {
    for (let page = Math.floor(offset / PAGE_BYTES); this.ranges && page * PAGE_BYTES < offset + length; page++) {
      if (this.#seen.has(page)) continue;
      this.#seen.add({ offset: page * PAGE_BYTES, length: PAGE_BYTES });
      joinRange(this.ranges, page * PAGE_BYTES, PAGE_BYTES);
      if (++this.#pages > MAX_PAGES || this.ranges.length > MAX_RANGES) this.ranges = undefined;
    }
  }
}
