/**
 * Runs `work` on each item, at most `limit` at once. After a failure it starts nothing new, waits for
 * what is running, and throws the first failure.
 */
export async function forEachConcurrent<T>(
  items: Iterable<T> | AsyncIterable<T>,
  limit: number,
  work: (item: T) => Promise<unknown>,
): Promise<void> {
  const tasks = new TaskGroup(limit);
  try {
    for await (const item of items) await tasks.start(() => work(item));
  } finally {
    await tasks.settle();
  }
  await tasks.finish();
}

export async function mapConcurrent<T, R>(
  items: readonly T[],
  limit: number,
  work: (item: T) => Promise<R>,
): Promise<R[]> {
  const results = new Array<R>(items.length);
  await forEachConcurrent(items.entries(), limit, async ([index, item]) => {
    results[index] = await work(item);
  });
  return results;
}

/** Background tasks with back pressure: `start` waits for a free slot, and throws once any task has failed. */
export class TaskGroup {
  readonly #running = new Set<Promise<void>>();
  #failure: { error: unknown } | undefined;

  constructor(private readonly limit: number) {}

  async start(task: () => Promise<unknown>): Promise<void> {
    while (this.#running.size >= this.limit) await Promise.race(this.#running);
    if (this.#failure) throw this.#failure.error;
    const running: Promise<void> = task().then(
      () => void this.#running.delete(running),
      (error: unknown) => {
        this.#failure ??= { error };
        this.#running.delete(running);
      },
    );
    this.#running.add(running);
  }

  /** Waits for every task, whatever became of it. */
  async settle(): Promise<void> {
    while (this.#running.size > 0) await Promise.all(this.#running);
  }

  async finish(): Promise<void> {
    await this.settle();
    if (this.#failure) throw this.#failure.error;
  }
}

/** Lets at most `limit` pieces of work run at once, in the order in which they came. */
export class Turns {
  readonly #waiting: Array<() => void> = [];
  #active = 0;

  constructor(private readonly limit: number) {}

  async take<T>(work: () => Promise<T>): Promise<T> {
    if (this.#active === this.limit) await new Promise<void>((resolve) => this.#waiting.push(resolve));
    else this.#active++;
    try {
      return await work();
    } finally {
      const next = this.#waiting.shift();
      if (next) next();
      else this.#active--;
    }
  }
}

/** Runs both, and waits for the other when one fails. */
export async function sideBySide<A, B>(first: Promise<A> | A, second: Promise<B> | B): Promise<[A, B]> {
  await Promise.allSettled([first, second]);
  return [await first, await second];
}

export async function collect<T>(items: AsyncIterable<T>): Promise<T[]> {
  const all: T[] = [];
  for await (const item of items) all.push(item);
  return all;
}

/** Joins the work that is under way for `key`, or else starts it. */
export function sharedWork<T>(running: Map<string, Promise<T>>, key: string, start: () => Promise<T>): Promise<T> {
  const promise = running.get(key) ?? start().finally(() => running.delete(key));
  running.set(key, promise);
  return promise;
}

export function inGroupsOf<T>(size: number, items: readonly T[]): T[][] {
  return Array.from({ length: Math.ceil(items.length / size) }, (_, at) => items.slice(at * size, (at + 1) * size));
}

/** As `map`, for items that are not all in memory. Node 20 has no iterator helpers. */
export function* mapped<T, R>(items: Iterable<T>, change: (item: T) => R): Generator<R> {
  for (const item of items) yield change(item);
}

/** As `inGroupsOf`, for items that are not all in memory. */
export async function* inBatchesOf<T>(size: number, items: Iterable<T> | AsyncIterable<T>): AsyncGenerator<T[]> {
  const batch: T[] = [];
  for await (const item of items) if (batch.push(item) === size) yield batch.splice(0);
  if (batch.length > 0) yield batch;
}
