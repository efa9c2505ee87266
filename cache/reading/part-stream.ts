import { type ByteRange, MiB } from '../../core/index.js';
import type { SnapshotRecord } from '../../formats/index.js';
import { partOf } from '../../repository/index.js';
import type { NodeCache } from './node-cache.js';
import type { PartReader } from './part-reader.js';

const CHUNK_BYTES = 2 * MiB;
const CHUNKS_AHEAD = 8;

/** A range of a part, in order, cut short at the part's end. Nothing outside the range is fetched. */
export async function* streamPart(
  cache: NodeCache,
  record: SnapshotRecord,
  partName: string,
  { offset = 0, length, name, signal }: Partial<ByteRange> & { name?: string; signal?: AbortSignal } = {},
): AsyncGenerator<Buffer> {
  const { size } = partOf(record, partName);
  const end = Math.min(size, offset + (length ?? size));
  // One read is over before its lease would count.
  const lease = end - offset > CHUNK_BYTES ? 'cat' : undefined;
  await using reader = cache.openSnapshot(record, { name, lease, readsAhead: false });
  yield* streamRange(reader.part(partName), { offset, length, signal });
}

/** A range of any reader, in order, with several reads under way. */
export async function* streamRange(
  part: PartReader,
  { offset = 0, length = part.size, signal }: Partial<ByteRange> & { signal?: AbortSignal },
): AsyncGenerator<Buffer> {
  const end = Math.min(part.size, offset + length);
  const reads: Array<Promise<Buffer>> = [];
  for (let next = offset; ; ) {
    for (; next < end && reads.length < CHUNKS_AHEAD; next += CHUNK_BYTES) {
      const read = part.read(next, Math.min(CHUNK_BYTES, end - next), signal);
      // Its failure is thrown when its turn comes.
      read.catch(() => {});
      reads.push(read);
    }
    const first = reads.shift();
    if (!first) return;
    yield await first;
  }
}
