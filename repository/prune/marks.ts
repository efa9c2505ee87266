import { errorCode, present, sharedWork } from '../../core/index.js';
import {
  countBits,
  framePieces,
  type PackRef,
  type RecordName,
  type SegmentRef,
  type SnapshotRecord,
} from '../../formats/index.js';
import { recordKey } from '../keys.js';
import { fetchSegment } from '../pages/maps.js';
import type { Repository } from '../repository.js';

export interface LivePack {
  ref: PackRef;
  /** The pages in use, as one mask for each frame. */
  masks: Uint16Array;
}

export function countPages(masks: Iterable<number>): number {
  let pages = 0;
  for (const mask of masks) pages += countBits(mask);
  return pages;
}

export function segmentsOf({ parts }: SnapshotRecord): SegmentRef[] {
  return Object.values(parts).flatMap(({ segments }) => segments);
}

/** What a set of records needs: their segments, and each page of each pack. Marks are only ever added. */
export class Marks {
  readonly recordKeys = new Set<string>();
  readonly segmentIds = new Set<string>();
  readonly packs = new Map<string, LivePack>();
  readonly #loading = new Map<string, Promise<void>>();

  constructor(
    private readonly repository: Repository,
    private readonly signal?: AbortSignal,
    private readonly onRecord?: (record: SnapshotRecord) => void,
  ) {}

  has(name: RecordName): boolean {
    return this.recordKeys.has(recordKey(name));
  }

  /** `mayBeIncomplete` is for a record whose commit may have lost, so that its maps may be gone. */
  async add(record: SnapshotRecord, mayBeIncomplete = false): Promise<void> {
    if (this.has(record)) return;
    for (const segment of segmentsOf(record)) {
      try {
        await this.addSegment(segment);
      } catch (error) {
        if (!mayBeIncomplete || errorCode(error) !== 'missing-object') throw error;
      }
    }
    this.recordKeys.add(recordKey(record));
    this.onRecord?.(record);
  }

  async addSegment(ref: SegmentRef): Promise<void> {
    if (this.segmentIds.has(ref.id)) return;
    await sharedWork(this.#loading, ref.id, () => this.#markPages(ref));
  }

  async #markPages(ref: SegmentRef): Promise<void> {
    const { packs, runs } = await fetchSegment(this.repository, ref, this.signal);
    for (const pack of packs) {
      if (!this.packs.has(pack.id)) this.packs.set(pack.id, { ref: pack, masks: new Uint16Array(pack.frameCount) });
    }
    for (const { pack, frame, mask } of framePieces(runs)) {
      const { masks } = present(this.packs.get(pack.id));
      masks[frame] = present(masks[frame]) | mask;
    }
    this.segmentIds.add(ref.id);
  }
}
