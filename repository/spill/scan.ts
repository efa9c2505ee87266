import { tmpdir } from 'node:os';
import { setImmediate as nextTurn } from 'node:timers/promises';
import { blake3Hex, type WorkOptions } from '../../core/index.js';
import type { ListedObject } from '../backends/backend.js';
import type { Repository } from '../repository.js';
import { type LocalFiles, localFolder } from './local-files.js';
import { type Lookup, Memo, type Question } from './memo.js';
import { SortedRows } from './sorted-rows.js';

const ITEMS_PER_TURN = 4096;

export interface ScanOptions extends WorkOptions {
  /** Without them, long lists go to the system's temporary folder, and nothing is remembered for the next run. */
  localFiles?: LocalFiles | undefined;
}

export type Listed = Omit<ListedObject, 'key'>;

const filesOf = ({ localFiles }: ScanOptions): LocalFiles => localFiles ?? localFolder(tmpdir());

/** What earlier runs on this machine learnt about a repository. */
export function openMemo({ backend }: Repository, options: ScanOptions): Memo {
  return new Memo(filesOf(options), options.localFiles && blake3Hex(Buffer.from(backend.location)).slice(0, 32));
}

/** One look at a whole repository, in bounded memory. It owns the sorted lists that this takes. */
export class Scan implements Disposable {
  readonly signal: AbortSignal | undefined;
  /** Hears of each batch of reads that the memo could not spare, and may throw to stop the scan. */
  afterReads: ((count: number) => void) | undefined;
  readonly #files: LocalFiles;
  readonly #memo: Memo;
  readonly #owned: Disposable[] = [];
  readonly #listings = new Map<string, SortedRows<Listed>>();

  /** Without a memo it reads everything from the store. */
  constructor(
    readonly repository: Repository,
    readonly options: ScanOptions,
    memo?: Memo,
  ) {
    this.signal = options.signal;
    this.#files = filesOf(options);
    this.#memo = memo ?? this.#own(new Memo(this.#files));
  }

  rows<T>(): SortedRows<T> {
    return this.#own(new SortedRows<T>(this.#files));
  }

  /** The objects under a prefix, as they were when it was first asked for. */
  async list(prefix: string): Promise<SortedRows<Listed>> {
    const known = this.#listings.get(prefix);
    if (known) return known;
    await this.listAhead(prefix, [prefix]);
    return this.list(prefix);
  }

  /** One listing that serves `list` for several prefixes. `onObject` sees all that it finds. */
  async listAhead(
    under: string,
    prefixes: readonly string[],
    onObject?: (object: ListedObject) => void,
  ): Promise<void> {
    const listings = prefixes.map((prefix) => ({ prefix, rows: this.rows<Listed>() }));
    const objects = this.repository.backend.list(under, { signal: this.signal });
    for await (const object of this.inPhase(`Listing ${under.slice(0, -1)}`.trim(), objects)) {
      const { key, size, modifiedMs, stamp } = object;
      listings.find(({ prefix }) => key.startsWith(prefix))?.rows.add(key, { size, modifiedMs, stamp });
      onObject?.(object);
    }
    for (const { prefix, rows } of listings) this.#listings.set(prefix, rows);
  }

  recall<Asked extends Question, Value>(lookup: Lookup<Asked, Value>): AsyncGenerator<[Asked, Value | undefined]> {
    return this.#memo.recall(lookup, this.afterReads);
  }

  /** Passes items on and reports the progress. Local rows never wait, so it also lets signals and timers in. */
  async *inPhase<T>(phase: string, items: Iterable<T> | AsyncIterable<T>, total?: number): AsyncGenerator<T> {
    let done = 0;
    const report = (): void => this.options.onProgress?.({ phase, done, total, unit: 'objects' });
    report();
    for await (const item of items) {
      yield item;
      if (++done % ITEMS_PER_TURN !== 0) continue;
      report();
      await nextTurn();
      this.signal?.throwIfAborted();
    }
  }

  [Symbol.dispose](): void {
    for (const owned of this.#owned.splice(0)) owned[Symbol.dispose]();
  }

  #own<T extends Disposable>(resource: T): T {
    this.#owned.push(resource);
    return resource;
  }
}
