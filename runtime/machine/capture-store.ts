import { inheritHotSet, type NodeCache, storeHotSet, type Touch } from '../../cache/index.js';
import { Cleanup, MiB, PAGE_BYTES, type Settings, type WorkOptions } from '../../core/index.js';
import { detailsOf, type SnapshotRecord } from '../../formats/index.js';
import { openNodeCache } from '../../p2p/index.js';
import {
  type CommitRequest,
  type Committed,
  commitSnapshot,
  type PartSources,
  type Repository,
} from '../../repository/index.js';
import { totalBytes } from '../system/write-ranges.js';
import type { CaptureManifest } from './capture-folder.js';
import { openCapturedPart } from './capture-source.js';

/** A small diff is the guest's working set. A large one is data that passed through it. */
const MAX_HOT_DIFF_BYTES = 16 * MiB;

export type CommitOptions = Pick<
  CommitRequest,
  'names' | 'labels' | 'steps' | 'image' | 'origin' | 'parentId' | 'beforePublish'
>;

/** Writes captures and hot sets to the repository. It runs in the owner, so that the mount never waits on that work. */
export class CaptureStore implements AsyncDisposable {
  #cache: Promise<NodeCache> | undefined;

  constructor(
    private readonly settings: Settings,
    readonly repository: Repository,
  ) {}

  async commit(
    manifest: CaptureManifest,
    parent: SnapshotRecord | undefined,
    options: CommitOptions,
    work: WorkOptions,
  ): Promise<Committed> {
    await using cleanup = new Cleanup();
    const parts: PartSources = {};
    for (const [name, part] of Object.entries(manifest.parts)) parts[name] = await openCapturedPart(part, cleanup);

    const beforePublish = async (record: SnapshotRecord): Promise<void> => {
      if (parent && manifest.parts.memory?.inherits) {
        const touches = dirtiedPages(manifest);
        await inheritHotSet(await this.#openCache(), parent, record, { touches, signal: work.signal });
      }
      await options.beforePublish?.(record);
    };
    const { id, createdMs, details } = manifest;
    const request = { ...detailsOf(details), ...options, id, createdMs, parent, parts, beforePublish };
    return await commitSnapshot(this.repository, request, work);
  }

  async storeHotSet(record: SnapshotRecord, touches: Touch[], work: WorkOptions): Promise<void> {
    await storeHotSet(await this.#openCache(), record, touches, work);
  }

  async [Symbol.asyncDispose](): Promise<void> {
    await (await this.#cache?.catch(() => undefined))?.[Symbol.asyncDispose]();
  }

  #openCache(): Promise<NodeCache> {
    this.#cache ??= openNodeCache(this.settings, this.repository);
    return this.#cache;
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
