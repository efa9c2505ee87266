import { setImmediate as yieldToEventLoop } from 'node:timers/promises';
import { KiB, logFailure } from '../../core/index.js';
import { FileSystem, type IsStoredOnce, type ReadDisk, type SnapshotRecord } from '../../formats/index.js';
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

export interface SnapshotFilesOptions {
  /** What `cache ls` and messages call the snapshot. */
  name?: string | undefined;
  purpose: keyof typeof WINDOW_BYTES;
  signal?: AbortSignal | undefined;
}

/** The file system on a snapshot's disk, read lazily through the cache and under a lease. */
export class SnapshotFiles implements AsyncDisposable {
  private constructor(
    readonly fileSystem: FileSystem,
    private readonly disk: SnapshotPart,
    private readonly reader: SnapshotReader,
  ) {}

  static async open(cache: NodeCache, record: SnapshotRecord, options: SnapshotFilesOptions): Promise<SnapshotFiles> {
    const { name, purpose, signal } = options;
    const reader = cache.openSnapshot(record, { name, lease: 'files', maxWindowBytes: WINDOW_BYTES[purpose] });
    try {
      const disk = reader.part('disk');
      disk.loadMapAndTables().catch(logFailure('Prefetching failed', 'debug'));
      let reads = 0;
      const read: ReadDisk = async (offset, length) => {
        if (++reads % READS_BETWEEN_YIELDS === 0) await yieldToEventLoop();
        return disk.read(offset, length, signal);
      };
      return new SnapshotFiles(await FileSystem.open(read, disk.size, name ?? record.id), disk, reader);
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
      const places = [this.disk.addressOf(offsetBefore, length), later.disk.addressOf(offsetAfter, length)];
      const [before, after] = await Promise.all(places);
      return before === after;
    };
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.reader[Symbol.asyncDispose]();
  }
}
