import { linkedAbort, type Settings } from '../../core/index.js';
import { type RecordName, type SnapshotRecord, soundFrame } from '../../formats/index.js';
import { hotSetKey, type Repository } from '../../repository/index.js';
import { DiskCache } from '../disk/disk-cache.js';
import { Counters } from '../fetch/counters.js';
import { Fetcher } from '../fetch/fetcher.js';
import { LocalData } from '../fetch/local-data.js';
import type { PeerSource } from '../fetch/peer-source.js';
import { HotSetStream, type StreamPurpose } from '../hot-set/stream.js';
import { noteSnapshot } from '../inventory/catalogue.js';
import { type ReaderOptions, SnapshotReader } from './snapshot-reader.js';

/** A process's repository, and its one cache in front of that, which opens when it is first asked for. */
export interface NodeStorage {
  readonly settings: Settings;
  readonly repository: Repository;
  cache(): Promise<NodeCache>;
}

/** One process's way to the node cache, in front of one repository. It owns `peers`, and not the repository. */
export class NodeCache implements AsyncDisposable {
  /** The sum over all its readers. */
  readonly counters = new Counters();
  readonly fetcher: Fetcher;
  readonly #stop = linkedAbort();
  readonly #streams = new Map<string, HotSetStream>();

  constructor(settings: Pick<Settings, 'cacheDir' | 'cacheSize'>, repository: Repository, peers?: PeerSource) {
    this.fetcher = new Fetcher(repository, new LocalData(new DiskCache(settings)), peers, this.#stop.signal);
  }

  /** Makes no request, except for the lease. */
  openSnapshot(record: SnapshotRecord, options: ReaderOptions = {}): SnapshotReader {
    noteSnapshot(this.fetcher.local.disk, record, options.name);
    return new SnapshotReader(this, record, options);
  }

  /** A verified copy of a stored frame that holds at least the pages of `mask`, if this node has one. */
  storedFrame(digest: string, mask: number): Buffer | undefined {
    const stored = this.fetcher.local.stored({ kind: 'frame', digest, mask });
    return stored && soundFrame(stored, digest, mask) && stored;
  }

  /** Readers that start together share one stream, as do children with their bases. */
  streamHotSet(name: RecordName, counters: Counters, purpose: StreamPurpose = 'start'): HotSetStream {
    const key = hotSetKey(name);
    const running = this.#streams.get(key);
    if (running) return running;
    const stream = new HotSetStream(this.fetcher, name, counters, purpose);
    this.#streams.set(key, stream);
    void stream.done.then(() => this.#streams.delete(key));
    return stream;
  }

  async [Symbol.asyncDispose](): Promise<void> {
    this.#stop[Symbol.dispose]();
    this.fetcher.local.disk[Symbol.dispose]();
    await this.fetcher.peers?.[Symbol.asyncDispose]();
  }
}
