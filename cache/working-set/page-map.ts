import { mapConcurrent } from '../../core/index.js';
import { SEGMENT_PAGES, type Segment, type SegmentRef, type SnapshotRecord } from '../../formats/index.js';
import { storedPageAt } from '../../repository/index.js';
import { type PageKey, placeOf } from './page-ages.js';

const CONCURRENT_READS = 8;

/** The segments of a snapshot under some pages. */
export class PageMap {
  private constructor(private readonly segments: Map<string, Segment>) {}

  static async load(
    readSegment: (ref: SegmentRef) => Promise<Segment>,
    record: SnapshotRecord,
    keys: readonly PageKey[],
  ): Promise<PageMap> {
    const wanted = new Set(keys.map(segmentKeyOf));
    const refs = Object.entries(record.parts).flatMap(([part, { segments }]) =>
      segments.map((ref) => ({ key: `${part} ${ref.index}`, ref })).filter(({ key }) => wanted.has(key)),
    );
    const load = async ({ key, ref }: (typeof refs)[number]): Promise<[string, Segment]> => [
      key,
      await readSegment(ref),
    ];
    return new PageMap(new Map(await mapConcurrent(refs, CONCURRENT_READS, load)));
  }

  /** How many pages of the disk hold data, within those segments. */
  get diskPages(): number {
    const runs = [...this.segments].flatMap(([key, segment]) => (key.startsWith('disk') ? segment.runs : []));
    return runs.reduce((sum, { count }) => sum + count, 0);
  }

  /** Equal for two snapshots that share the page. Undefined for zeros. */
  addressOf(key: PageKey): string | undefined {
    const stored = storedPageAt(this.segments.get(segmentKeyOf(key))?.runs ?? [], placeOf(key).page % SEGMENT_PAGES);
    return stored && `${stored.pack.id} ${stored.packPage}`;
  }
}

function segmentKeyOf(key: PageKey): string {
  const { part, page } = placeOf(key);
  return `${part} ${Math.floor(page / SEGMENT_PAGES)}`;
}
