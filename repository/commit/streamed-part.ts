import { asBuffer, conflict, DIGEST_BYTES, PAGE_BYTES, present } from '../../core/index.js';
import { OVERTAKEN } from '../handshake/marker.js';
import { runPageJob } from '../pages/workers.js';
import { WINDOW_PAGES, WINDOWS_AHEAD, type Window } from './windows.js';

/** Takes pages in any order. A write replaces the pages that it touches, so the pieces of one page come in a row. */
export interface PageSink {
  /** Is done with `bytes` when it returns. */
  write(offset: number, bytes: Buffer): void;
  /** Makes whole pages zeros. */
  discard(offset: number, length: number): void;
  /** Await it between writes, so that they do not run far ahead of the commit. It rejects once that has failed. */
  ready(): Promise<void> | undefined;
}

/** Ascending stretches of pages to be made zeros. */
type Discards = Array<{ start: number; end: number }>;

/** A build commits one stream after another, and new memory costs a fault for each page. */
const spare: ArrayBuffer[] = [];
const SPARE_KEPT_MS = 1000;

/** A part that is made while it is committed, over the parent's if there is one, and is never stored on the node. */
export class StreamedPart {
  readonly isDiff = true;
  /** Known once all windows are read. It may be less than the parent's, if what lies past it was discarded. */
  size = 0;
  #hasStarted = false;

  /** `produce` gives the part's size. */
  constructor(private readonly produce: (sink: PageSink) => Promise<number>) {}

  /** Each is in ascending order, and a later one overrides an earlier. */
  async *windows(): AsyncGenerator<Window> {
    if (this.#hasStarted) {
      throw conflict(OVERTAKEN, 'The commit stalled for so long that prune called it off.', 'Run the command again.');
    }
    this.#hasStarted = true;
    const queue = new WindowQueue();
    const producing = this.produce(queue).then(
      (size) => {
        this.size = size;
        queue.finish();
      },
      (error: unknown) => queue.fail(error),
    );
    try {
      yield* queue.windows();
    } finally {
      queue.fail(new Error('The commit has ended.'));
      await producing;
      setTimeout(() => spare.splice(0), SPARE_KEPT_MS).unref();
    }
  }
}

class WindowQueue implements PageSink {
  readonly #waiting: Array<Promise<Window> | Discards> = [];
  #state: 'open' | 'finished' | { error: unknown } = 'open';
  readonly #wakers: Array<() => void> = [];
  #positions: number[] = [];
  #pages: Buffer<ArrayBuffer> | undefined;

  write(offset: number, bytes: Buffer): void {
    for (let done = 0; done < bytes.length; ) {
      const [page, within] = [Math.floor((offset + done) / PAGE_BYTES), (offset + done) % PAGE_BYTES];
      const isNewPage = this.#positions.at(-1) !== page;
      if (isNewPage && this.#positions.length === WINDOW_PAGES) this.#flush();
      this.#pages ??= this.#newPages();
      const [positions, pages] = [this.#positions, this.#pages];
      if (isNewPage) positions.push(page);
      const start = (positions.length - 1) * PAGE_BYTES + within;
      if (isNewPage && within > 0) pages.fill(0, start - within, start);
      const end = start + bytes.copy(pages, start, done);
      for (let next = page + 1; positions.length * PAGE_BYTES < end; next++) positions.push(next);
      if (end % PAGE_BYTES > 0) pages.fill(0, end, positions.length * PAGE_BYTES);
      done += end - start;
    }
  }

  discard(offset: number, length: number): void {
    this.#flush();
    const stretch = { start: offset / PAGE_BYTES, end: (offset + length) / PAGE_BYTES };
    const last = this.#waiting.at(-1);
    if (Array.isArray(last) && present(last.at(-1)).end <= stretch.start) last.push(stretch);
    else this.#waiting.push([stretch]);
    this.#wake();
  }

  ready(): Promise<void> | undefined {
    if (typeof this.#state === 'object') return Promise.reject(this.#state.error);
    return this.#waiting.length < WINDOWS_AHEAD ? undefined : this.#changed().then(() => this.ready());
  }

  finish(): void {
    if (this.#state !== 'open') return;
    this.#flush();
    this.#state = 'finished';
    this.#wake();
  }

  fail(error: unknown): void {
    if (typeof this.#state !== 'object') this.#state = { error };
    this.#wake();
  }

  async *windows(): AsyncGenerator<Window> {
    for (;;) {
      if (typeof this.#state === 'object') throw this.#state.error;
      const next = this.#waiting.shift();
      if (!next && this.#state === 'finished') return;
      this.#wake();
      if (!next) await this.#changed();
      else if (Array.isArray(next)) yield* zeroWindows(next);
      else {
        const window = await next;
        yield window;
        if (window.pages.buffer instanceof ArrayBuffer) spare.push(window.pages.buffer);
      }
    }
  }

  #flush(): void {
    if (!this.#pages) return;
    let [positions, pages] = [this.#positions, this.#pages];
    [this.#positions, this.#pages] = [[], undefined];
    if (positions.some((position, index) => position <= (positions[index - 1] ?? -1))) {
      const [unsorted, slots] = [pages, new Map(positions.map((position, slot) => [position, slot]))];
      [positions, pages] = [[...slots.keys()].sort((a, b) => a - b), this.#newPages()];
      for (const [index, position] of positions.entries()) {
        const from = present(slots.get(position)) * PAGE_BYTES;
        unsorted.copy(pages, index * PAGE_BYTES, from, from + PAGE_BYTES);
      }
      spare.push(unsorted.buffer);
    }
    const input = { pages: pages.subarray(0, positions.length * PAGE_BYTES) };
    const hashing = runPageJob('hash', input, positions.length, [pages.buffer]).then((hashed) => {
      return { positions, pages: asBuffer(hashed.pages), hashes: asBuffer(hashed.hashes) };
    });
    hashing.catch((error: unknown) => this.fail(error));
    this.#waiting.push(hashing);
    this.#wake();
  }

  #newPages(): Buffer<ArrayBuffer> {
    return Buffer.from(spare.pop() ?? new ArrayBuffer(WINDOW_PAGES * PAGE_BYTES));
  }

  #changed(): Promise<void> {
    return new Promise((resolve) => this.#wakers.push(resolve));
  }

  #wake(): void {
    for (const wake of this.#wakers.splice(0)) wake();
  }
}

function* zeroWindows(discards: Discards): Generator<Window> {
  const windowOf = (positions: number[]): Window => {
    return { positions, pages: Buffer.alloc(0), hashes: Buffer.alloc(positions.length * DIGEST_BYTES) };
  };
  const positions: number[] = [];
  for (const { start, end } of discards) {
    for (let page = start; page < end; page++)
      if (positions.push(page) === WINDOW_PAGES) yield windowOf(positions.splice(0));
  }
  if (positions.length > 0) yield windowOf(positions);
}
