import { MAX_HOT_SET_PAGES, type Touch } from '../../formats/index.js';

/** Pages in the order of their first touch, each once. Those beyond the limit are left out. */
export class TouchList {
  readonly #touches: Touch[] = [];
  readonly #seen = new Map<string, Set<number>>();
  #pageCount = 0;

  get pageCount(): number {
    return this.#pageCount;
  }

  add({ part, page: first, count }: Touch, maxPages = MAX_HOT_SET_PAGES): void {
    const seen = this.#seen.get(part) ?? new Set();
    this.#seen.set(part, seen);
    for (let page = first; page < first + count && this.#pageCount < maxPages; page++) {
      if (seen.has(page)) continue;
      seen.add(page);
      this.#pageCount++;
      const last = this.#touches.at(-1);
      if (last?.part === part && last.page + last.count === page) last.count++;
      else this.#touches.push({ part, page, count: 1 });
    }
  }

  /** Gives the touches since the last call. Their pages still count as seen. */
  take(): Touch[] {
    return this.#touches.splice(0);
  }

  peek(): Touch[] {
    return this.#touches.map((touch) => ({ ...touch }));
  }
}
