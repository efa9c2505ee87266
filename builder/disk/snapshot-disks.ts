import { rm } from 'node:fs/promises';
import { join } from 'node:path';
import { type ByteRange, Cleanup, newNonce, PAGE_BYTES, type RefName } from '../../core/index.js';
import {
  type DiskSink,
  type DiskSizing,
  type Ext4Disk,
  Ext4Writer,
  extentData,
  mergeRuns,
  readExt4,
  type SnapshotRecord,
} from '../../formats/index.js';
import { commitSnapshot, openFileSource } from '../../repository/index.js';
import type { BuildContext } from '../context/build-context.js';
import type { FileTree } from '../layers/file-tree.js';
import { checkLimit, LIMITS } from '../layers/limits.js';
import { DiskFile } from './disk-file.js';
import { TreeEditor } from './tree-editor.js';

/** The tree of a snapshot's disk. An edit changes it, so its files' data must be read before. */
export interface SnapshotDisk extends FileTree, Ext4Disk {
  record: SnapshotRecord;
  dataRanges(): Promise<ByteRange[]>;
}

/** Changes to a disk, in a sparse file, with the list of the pages that changed. Some of those become holes. */
class DiskPatch implements DiskSink {
  readonly #pages: Array<{ start: number; count: number }> = [];

  constructor(private readonly file: DiskSink) {}

  write(offset: number, bytes: Buffer): void {
    this.file.write(offset, bytes);
    this.#note(offset, bytes.length);
  }

  discard(offset: number, length: number): void {
    this.file.discard(offset, length);
    this.#note(offset, length);
  }

  ranges(): ByteRange[] {
    return mergeRuns(this.#pages).map(({ start, count }) => ({
      offset: start * PAGE_BYTES,
      length: count * PAGE_BYTES,
    }));
  }

  #note(offset: number, length: number): void {
    const start = Math.floor(offset / PAGE_BYTES);
    this.#pages.push({ start, count: Math.ceil((offset + length) / PAGE_BYTES) - start });
  }
}

/** Reads and changes committed disks on the host. The cost follows the count of files and the new data, not the disk. */
export class SnapshotDisks implements AsyncDisposable {
  readonly #cleanup = new Cleanup();

  constructor(private readonly context: BuildContext) {}

  async read(record: SnapshotRecord): Promise<SnapshotDisk> {
    const { storage, work } = this.context;
    const part = this.#cleanup.use((await storage.cache()).openSnapshot(record)).part('disk');
    const read = (offset: number, length: number): Promise<Buffer> => part.read(offset, length, work.signal);
    const disk = await readExt4(read, part.size, (total, amount) => checkLimit(LIMITS, total, amount));
    return { ...disk, record, dataRanges: () => part.dataRanges(), dataOf: (file) => extentData(file, read) };
  }

  /** Commits the disk as `change` leaves it, without what deleted files and the journal had left in it. */
  async edit(
    disk: SnapshotDisk,
    name: RefName,
    sizing: DiskSizing,
    change?: (editor: TreeEditor) => Promise<void>,
  ): Promise<SnapshotRecord> {
    const { repository, stagingDir, work } = this.context;
    const path = join(stagingDir, `patch-${newNonce()}`);
    using file = new DiskFile(path);
    const patch = new DiskPatch(file);
    const writer = await Ext4Writer.over(patch, disk, await disk.dataRanges());
    writer.keepWithin(sizing);
    await change?.(new TreeEditor(writer));
    file.finish(writer.finish(sizing));

    await using source = await openFileSource(path, { isDiff: true });
    await rm(path);
    const parts = { disk: { ...source, ranges: () => patch.ranges() } };
    return (await commitSnapshot(repository, { parts, parent: disk.record, names: [name], origin: 'build' }, work))
      .record;
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.#cleanup[Symbol.asyncDispose]();
  }
}
