import { LRUCache } from 'lru-cache';

const REMEMBERED_LAYERS = 50_000;

export interface Turn extends Disposable {
  /** Its layers are in the repository now. */
  markBuilt(): void;
}

interface Waiter {
  layers: readonly string[];
  begin(turn: Turn): void;
}

/**
 * Lets `limit` images be built at once. One whose layer is being unpacked for another waits here, where it takes
 * no slot. This only saves time: the builder's own locks see to it that no layer is done twice.
 */
export class Turns {
  readonly #waiting = new Set<Waiter>();
  readonly #running = new Set<Waiter>();
  readonly #built = new LRUCache<string, true>({ max: REMEMBERED_LAYERS });

  constructor(private readonly limit: number) {}

  /** `layers` are the ids of its prefixes, shortest first. */
  take(layers: readonly string[] = []): Promise<Turn> {
    return new Promise((begin) => {
      this.#waiting.add({ layers, begin });
      this.#advance();
    });
  }

  #advance(): void {
    while (this.#running.size < this.limit) {
      const next = this.#choose();
      if (!next) return;
      this.#waiting.delete(next);
      this.#running.add(next);
      next.begin({
        markBuilt: () => {
          for (const layer of next.layers) this.#built.set(layer, true);
        },
        [Symbol.dispose]: () => {
          this.#running.delete(next);
          this.#advance();
        },
      });
    }
  }

  /** The earliest of those whose next layer most others need. */
  #choose(): Waiter | undefined {
    const taken = new Set([...this.#running].flatMap(({ layers }) => layers));
    const groups = new Map<string | Waiter, Waiter[]>();
    for (const waiter of this.#waiting) {
      const lacking = waiter.layers.find((layer) => !this.#built.get(layer));
      if (lacking && taken.has(lacking)) continue;
      groups.set(lacking ?? waiter, [...(groups.get(lacking ?? waiter) ?? []), waiter]);
    }
    return [...groups.values()].sort((a, b) => b.length - a.length)[0]?.[0];
  }
}
