import { setImmediate as yieldToEventLoop } from 'node:timers/promises';
import { KiB, logFailure } from '../../core/index.js';
import {
  FileSystem,
  type IsStoredOnce,
  type ReadDisk,
  type ReadShare,
  type SnapshotRecord,
} from '../../formats/index.js';
import type { NodeCache } from './node-cache.js';
import type { SnapshotPart } from './snapshot-part.js';
import type { SnapshotReader } from './snapshot-reader.js';

/**
 * The most that is fetched along with a miss. Inodes and directories compress so well that a little saves most of a
 * look-up's round trips. A comparison makes many look-ups, and a copy will want whatever is near.
 */
const WINDOW_BYTES = { 'look-up': 256 * KiB, comparison: 32 * KiB, copy: Infinity };
/** Reads that hit the cache never wait, and a long run of them would hold up the daemon. */
const READS_BETWEEN_YIELDS = 256;

/** Gives what to await before each read of the disk or of its map. */
function pausing(signal: AbortSignal | undefined): () => Promise<void> {
  let reads = 0;
  return async () => {
    if (++reads % READS_BETWEEN_YIELDS === 0) await yieldToEventLoop();
    signal?.throwIfAborted();
  };
}

export interface SnapshotFilesOptions {
  /** What `cache ls` and messages call the snapshot. */
  name?: string | undefined;
  purpose: keyof typeof WINDOW_BYTES;
  share?: ReadShare | undefined;
  signal?: AbortSignal | undefined;
}

/** The file system on a snapshot's disk, read lazily through the cache and under a lease. */
export class SnapshotFiles implements AsyncDisposable {
  private constructor(
    readonly fileSystem: FileSystem,
    private readonly disk: SnapshotPart,
    private readonly reader: SnapshotReader,
    private readonly pause: () => Promise<void>,
  ) {}

  static async open(cache: NodeCache, record: SnapshotRecord, options: SnapshotFilesOptions): Promise<SnapshotFiles> {
    const { name, purpose, share, signal } = options;
    const reader = cache.openSnapshot(record, { name, lease: 'files', maxWindowBytes: WINDOW_BYTES[purpose] });
    try {
      const disk = reader.part('disk');
      disk.loadMapAndTables().catch(logFailure('Prefetching failed', 'debug'));
      const pause = pausing(signal);
      const read: ReadDisk = async (offset, length) => {
        await pause();
        return disk.read(offset, length, signal);
      };
      return new SnapshotFiles(await FileSystem.open(read, disk.size, name ?? record.id, share), disk, reader, pause);
    } catch (error) {
      await reader[Symbol.asyncDispose]();
      throw error;
    }
  }

  get record(): SnapshotRecord {
    return this.reader.record;
  }

  /** Tells by the two maps alone. */
  sharingWith(later: SnapshotFiles): IsStoredOnce {
    return async (offsetBefore, offsetAfter, length) => {
      await this.pause();
      const places = [this.disk.addressOf(offsetBefore, length), later.disk.addressOf(offsetAfter, length)];
      const [before, after] = await Promise.all(places);
      return before === after;
    };
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.reader[Symbol.asyncDispose]();
  }
}
