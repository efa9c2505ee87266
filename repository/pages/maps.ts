import { notFound, shortened } from '../../core/index.js';
import {
  decodeSegment,
  type PartMap,
  type Segment,
  type SegmentRef,
  type SnapshotRecord,
} from '../../formats/index.js';
import { segmentKey } from '../keys.js';
import type { Repository } from '../repository.js';
import { explainMissing, getVerified } from '../verified-read.js';

export function partOf(record: SnapshotRecord, part: string): PartMap {
  const map = Object.hasOwn(record.parts, part) ? record.parts[part] : undefined;
  if (map) return map;
  const parts = shortened(Object.keys(record.parts).join(', '));
  throw notFound(
    'part-not-found',
    `Snapshot ${record.id} has no part ${JSON.stringify(shortened(part))}.`,
    `It has: ${parts}.`,
  );
}

/** A verified segment, and its stored bytes. */
export async function fetchSegment(
  { backend }: Repository,
  { id, digest }: Pick<SegmentRef, 'id' | 'digest'>,
  signal?: AbortSignal,
): Promise<Segment & { bytes: Buffer }> {
  const decode = (bytes: Buffer): Segment & { bytes: Buffer } => ({ ...decodeSegment(bytes, digest), bytes });
  const segment = await getVerified(backend, segmentKey(id), decode, { signal });
  if (!segment) throw await explainMissing(backend, segmentKey(id), signal);
  return segment;
}
