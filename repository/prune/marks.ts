import { errorCode, forEachConcurrent, ignoring, present, sharedWork } from '../../core/index.js';
import {
  countBits,
  framePieces,
  type PackRef,
  type PackTable,
  type RecordName,
  type SegmentRef,
  type SnapshotRecord,
} from '../../formats/index.js';
import { recordKey } from '../keys.js';
import { fetchSegment } from '../pages/maps.js';
import type { Repository } from '../repository.js';

const CONCURRENT_TABLES = 32;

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
  /** Packs with deltas, of which a frame was marked since `addBases` last read their table. */
  readonly #withNewDeltas = new Set<LivePack>();
  /** Those that only records which may be incomplete have named. */
  readonly #mayBeGone = new Set<string>();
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
        await this.addSegment(segment, mayBeIncomplete);
      } catch (error) {
        if (!mayBeIncomplete || errorCode(error) !== 'missing-object') throw error;
      }
    }
    this.recordKeys.add(recordKey(record));
    this.onRecord?.(record);
  }

  async addSegment(ref: SegmentRef, mayBeIncomplete = false): Promise<void> {
    if (this.segmentIds.has(ref.id)) return;
    await sharedWork(this.#loading, ref.id, () => this.#markPages(ref, mayBeIncomplete));
  }

  /**
   * Marks the bases of the deltas that are marked. Call it after the last record. A table that cannot be read
   * throws, since it hides what is in use.
   */
  async addBases(
    readTable = (pack: PackRef): Promise<PackTable | undefined> => this.#tableIfStored(pack),
  ): Promise<void> {
    const packs = [...this.#withNewDeltas];
    await forEachConcurrent(packs, CONCURRENT_TABLES, async ({ ref, masks }) => {
      for (const [frame, { bases = [] }] of (await readTable(ref))?.frames.entries() ?? [])
        if (masks[frame] !== 0) for (const { pack, index, mask } of bases) this.#mark(pack, index, mask);
    });
    this.#withNewDeltas.clear();
  }

  #tableIfStored(pack: PackRef): Promise<PackTable | undefined> {
    const reading = this.repository.packs.freshTable(pack, this.signal);
    return this.#mayBeGone.has(pack.id) ? ignoring(['missing-object'], reading) : reading;
  }

  async #markPages(ref: SegmentRef, mayBeIncomplete: boolean): Promise<void> {
    const { packs, runs } = await fetchSegment(this.repository, ref, this.signal);
    for (const { id } of packs) {
      if (!mayBeIncomplete) this.#mayBeGone.delete(id);
      else if (!this.packs.has(id)) this.#mayBeGone.add(id);
    }
    for (const { pack, frame, mask } of framePieces(runs)) this.#mark(pack, frame, mask);
    this.segmentIds.add(ref.id);
  }

  #mark(ref: PackRef, frame: number, mask: number): void {
    if (!this.packs.has(ref.id)) this.packs.set(ref.id, { ref, masks: new Uint16Array(ref.frameCount) });
    const pack = present(this.packs.get(ref.id));
    if (ref.hasDeltas && pack.masks[frame] === 0) this.#withNewDeltas.add(pack);
    pack.masks[frame] = present(pack.masks[frame]) | mask;
  }
}
