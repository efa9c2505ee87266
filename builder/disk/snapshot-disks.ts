import type { SnapshotPart } from '../../cache/index.js';
import { Cleanup, type RefName } from '../../core/index.js';
import {
  type CheckTotal,
  type DiskSink,
  type DiskSizing,
  Ext4Patcher,
  Ext4Writer,
  extentData,
  type ReadDisk,
  readExt4,
  type SnapshotRecord,
  type TreeWriter,
} from '../../formats/index.js';
import { commitSnapshot, StreamedPart } from '../../repository/index.js';
import type { BuildContext } from '../context/build-context.js';
import type { FileTree } from '../layers/file-tree.js';
import { checkLimit, LIMITS } from '../layers/limits.js';
import { TreeEditor } from './tree-editor.js';

/** The tree of a snapshot's disk. An edit changes it, so its files' data must be read before. */
export interface SnapshotDisk extends FileTree {
  record: SnapshotRecord;
  writerTo(sink: DiskSink): Promise<TreeWriter>;
}

const checkTotal: CheckTotal = (total, amount) => checkLimit(LIMITS, total, amount);

/** Reads and changes committed disks on the host, without reading their file data. */
export class SnapshotDisks implements AsyncDisposable {
  readonly #cleanup = new Cleanup();

  constructor(private readonly context: BuildContext) {}

  /** The cost follows the count of files. */
  async readWhole(record: SnapshotRecord): Promise<SnapshotDisk> {
    const { part, read } = await this.#open(record);
    const disk = await readExt4(read, part.size, checkTotal);
    const writerTo = async (sink: DiskSink): Promise<TreeWriter> =>
      Ext4Writer.over(sink, disk, await part.dataRanges());
    return { record, root: disk.root, dataOf: (file) => extentData(file, read), writerTo };
  }

  /** The cost follows what is looked up and changed. It, or any use of it, may throw `NeedsWholeTree`. */
  async readLazily(record: SnapshotRecord): Promise<SnapshotDisk> {
    const { part, read } = await this.#open(record);
    const patcher = await Ext4Patcher.open(read, part.size, checkTotal);
    const writerTo = async (sink: DiskSink): Promise<TreeWriter> => Object.assign(patcher, { sink });
    return { record, root: patcher.root, dataOf: (file) => extentData(file, read), writerTo };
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
      const writer = await disk.writerTo(sink);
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

  async #open(record: SnapshotRecord): Promise<{ part: SnapshotPart; read: ReadDisk }> {
    const { storage, work } = this.context;
    const part = this.#cleanup.use((await storage.cache()).openSnapshot(record)).part('disk');
    return { part, read: (offset, length) => part.read(offset, length, work.signal) };
  }
}
