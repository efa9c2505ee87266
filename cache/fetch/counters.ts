export interface CounterValues {
  /** Reads that were answered from this node's memory and disk alone. */
  hits: number;
  misses: number;
  /** What readers were given. */
  readBytes: number;
  /** Stored bytes, by where they came from. */
  cacheBytes: number;
  storeBytes: number;
  peerBytes: number;
  /** Requests to the store, repeats not counted. */
  requests: number;
  /** Stored frames that were fetched before anyone asked, the part of them that was then read, and that from working sets. */
  prefetchedBytes: number;
  usedPrefetchBytes: number;
  workingSetBytes: number;
}

export class Counters {
  readonly values: CounterValues = {
    hits: 0,
    misses: 0,
    readBytes: 0,
    cacheBytes: 0,
    storeBytes: 0,
    peerBytes: 0,
    requests: 0,
    prefetchedBytes: 0,
    usedPrefetchBytes: 0,
    workingSetBytes: 0,
  };

  constructor(private readonly total?: Counters) {}

  add(counter: keyof CounterValues, amount = 1): void {
    this.values[counter] += amount;
    this.total?.add(counter, amount);
  }
}
