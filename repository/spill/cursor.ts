// Joining and grouping of rows that come in the order of their keys.
import type { Row } from './row-blocks.js';

/** Looks up keys, which must be asked for in ascending order. */
export class Cursor<T> {
  readonly #rows: Iterator<Row<T>>;
  #next: IteratorResult<Row<T>>;

  constructor(rows: Iterable<Row<T>>) {
    this.#rows = rows[Symbol.iterator]();
    this.#next = this.#rows.next();
  }

  /** A value of that key. It may be asked for again. */
  find(key: string): T | undefined {
    while (!this.#next.done && this.#next.value[0] < key) this.#next = this.#rows.next();
    return !this.#next.done && this.#next.value[0] === key ? this.#next.value[1] : undefined;
  }

  /** Every value of that key, once. */
  *take(key: string): Generator<T> {
    for (let value = this.find(key); value !== undefined; value = this.find(key)) {
      this.#next = this.#rows.next();
      yield value;
    }
  }

  /** Takes the rows before that key, or all that are left. */
  *takeBefore(key?: string): Generator<Row<T>> {
    while (!this.#next.done && (key === undefined || this.#next.value[0] < key)) {
      const row = this.#next.value;
      this.#next = this.#rows.next();
      yield row;
    }
  }
}

/** One row for each key. */
export function* folded<T>(rows: Iterable<Row<T>>, merge: (a: T, b: T) => T): Generator<Row<T>> {
  let group: Row<T> | undefined;
  for (const row of rows) {
    if (group && group[0] !== row[0]) yield group;
    group = group?.[0] === row[0] ? [row[0], merge(group[1], row[1])] : row;
  }
  if (group) yield group;
}
