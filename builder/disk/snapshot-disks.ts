import { type ByteRange, Cleanup, type RefName } from '../../core/index.js';
import {
  type DiskSizing,
  type Ext4Disk,
  Ext4Writer,
  extentData,
  readExt4,
  type SnapshotRecord,
} from '../../formats/index.js';
import { commitSnapshot, StreamedPart } from '../../repository/index.js';
import type { BuildContext } from '../context/build-context.js';
import type { FileTree } from '../layers/file-tree.js';
import { checkLimit, LIMITS } from '../layers/limits.js';
import { TreeEditor } from './tree-editor.js';

/** The tree of a snapshot's disk. An edit changes it, so its files' data must be read before. */
export interface SnapshotDisk extends FileTree, Ext4Disk {
  record: SnapshotRecord;
  dataRanges(): Promise<ByteRange[]>;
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
    const { repository, work } = this.context;
    const changed = new StreamedPart(async (sink) => {
      const writer = await Ext4Writer.over(sink, disk, await disk.dataRanges());
      writer.keepWithin(sizing);
      await change?.(new TreeEditor(writer));
      return writer.finish(sizing);
    });
    const parts = { disk: changed };
    return (await commitSnapshot(repository, { parts, parent: disk.record, names: [name], origin: 'build' }, work))
      .record;
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.#cleanup[Symbol.asyncDispose]();
  }
}
