import { localCopiesOf, type NodeStorage, prepareHotSet, storeHotSet, type Touch } from '../../cache/index.js';
import { Cleanup, MiB, PAGE_BYTES, type WorkOptions } from '../../core/index.js';
import { detailsOf, type SnapshotRecord } from '../../formats/index.js';
import { type CommitRequest, type Committed, commitSnapshot, type PartSources } from '../../repository/index.js';
import { totalBytes } from '../system/write-ranges.js';
import { type CaptureManifest, MEMORY_PARTS } from './capture-folder.js';
import { openCapturedPart } from './capture-source.js';

/** A small diff is the guest's working set. A large one is data that passed through it. */
const MAX_HOT_DIFF_BYTES = 16 * MiB;

export type CommitOptions = Pick<
  CommitRequest,
  | 'names'
  | 'labels'
  | 'steps'
  | 'recipe'
  | 'image'
  | 'origin'
  | 'parentId'
  | 'sharesNothing'
  | 'isAwaited'
  | 'beforePublish'
> & { inheritsHotSet?: boolean; onStored?(record: SnapshotRecord): void };

export type Parents = Record<'parent' | 'memoryParent', SnapshotRecord | undefined>;

/** Writes captures and hot sets to the repository. It never runs in the mount's process, which must not wait on that work. */
export class CaptureStore {
  constructor(readonly storage: NodeStorage) {}

  async commit(
    manifest: CaptureManifest,
    { parent, memoryParent }: Parents,
    options: CommitOptions,
    work: WorkOptions,
  ): Promise<Committed> {
    await using cleanup = new Cleanup();
    const parts: PartSources = {};
    for (const [name, part] of Object.entries(manifest.parts)) parts[name] = await openCapturedPart(part, cleanup);

    const memoryBase =
      manifest.parts.memory?.inherits && options.inheritsHotSet !== false ? (memoryParent ?? parent) : undefined;
    const hotSetOptions = { touches: dirtiedPages(manifest), signal: work.signal };
    const inheritHotSet = memoryBase && prepareHotSet(await this.storage.cache(), memoryBase, hotSetOptions);
    const onStored = async (record: SnapshotRecord): Promise<void> => {
      options.onStored?.(record);
      await inheritHotSet?.(record);
    };
    const local = options.isAwaited ? localCopiesOf(await this.storage.cache()) : undefined;
    const { id, createdMs, details } = manifest;
    const partParents = memoryParent && Object.fromEntries(MEMORY_PARTS.map((part) => [part, memoryParent]));
    // A blank is nobody's ancestor.
    const { parentId = memoryParent?.parts.disk && memoryParent.id } = options;
    const bases = { parent, partParents, parentId };
    const request = { ...detailsOf(details), ...options, ...bases, id, createdMs, parts, local, onStored };
    return await commitSnapshot(this.storage.repository, request, work);
  }

  async storeHotSet(record: SnapshotRecord, touches: Touch[], work: WorkOptions): Promise<void> {
    await storeHotSet(await this.storage.cache(), record, touches, work);
  }
}

function dirtiedPages({ parts }: CaptureManifest): Touch[] {
  const ranges = parts.memory?.layers.flatMap((layer) => layer.ranges) ?? [];
  if (totalBytes(ranges) > MAX_HOT_DIFF_BYTES) return [];
  return ranges.map(({ offset, length }) => ({
    part: 'memory',
    page: offset / PAGE_BYTES,
    count: length / PAGE_BYTES,
  }));
}
