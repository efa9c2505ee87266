import { present } from '../../core/index.js';
import type { PackRef, PackTable } from '../../formats/index.js';
import { type Backend, type FetchedFrame, packKey } from '../../repository/index.js';
import { ByteQueue } from './byte-queue.js';
import type { LinkCost } from './link-cost.js';

/** Frames, given in ascending order, from one request. It gives those that have arrived whenever it would have to wait. */
export async function* streamFrames(
  { backend, link, signal }: { backend: Backend; link: LinkCost; signal: AbortSignal },
  { pack, table }: { pack: PackRef; table: PackTable },
  indexes: readonly number[],
  onBytes: (count: number) => void,
): AsyncGenerator<FetchedFrame[]> {
  const entries = indexes.map((index) => ({ index, ...present(table.frames[index]) }));
  const [first, last] = [present(entries[0]), present(entries.at(-1))];
  const range = { offset: first.offset, length: last.offset + last.length - first.offset };
  const chunks = await link.timeRequest(() => backend.stream(packKey(pack.id), { range, signal }));
  if (!chunks) return;
  const startedMs = performance.now();
  await using queue = new ByteQueue(chunks, onBytes);
  const arrived: FetchedFrame[] = [];
  let position = first.offset;
  for (const { index, digest, checksum, bases, offset, length } of entries) {
    const neededBytes = offset + length - position;
    if (queue.length < neededBytes && arrived.length > 0) yield arrived.splice(0);
    await queue.fill(neededBytes);
    arrived.push({ index, digest, checksum, bases, stored: queue.take(neededBytes).subarray(offset - position) });
    position += neededBytes;
  }
  link.noteTransfer(range.length, performance.now() - startedMs);
  yield arrived;
  await queue.finish();
}
