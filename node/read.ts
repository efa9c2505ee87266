import { streamPart, streamRange } from '../cache/index.js';
import { type ByteRange, formatReference, isRegistryAddress, notFound, parseReference } from '../core/index.js';
import { partOf } from '../repository/index.js';
import { findSnapshot } from './find.js';
import type { Node } from './open-node.js';

/** What the cache lists a snapshot as. */
export function nameOf(ref: string): string | undefined {
  const reference = parseReference(ref);
  return 'id' in reference ? undefined : formatReference(reference);
}

export async function openPart(
  node: Node,
  ref: string,
  part: string,
  signal?: AbortSignal,
): Promise<{ id: string; size: number; read(range: Partial<ByteRange>): AsyncGenerator<Buffer> }> {
  const [cache, record] = [await node.cache(), await findSnapshot(node, ref, signal)];
  const { size } = partOf(record, part);
  return {
    id: record.id,
    size,
    read: (range) => streamPart(cache, record, part, { ...range, name: nameOf(ref), signal }),
  };
}

/** A snapshot's part, or the disk of docker://IMAGE. */
export async function* readPart(
  node: Node,
  ref: string,
  part: string,
  range: Partial<ByteRange>,
  signal?: AbortSignal,
): AsyncGenerator<Buffer> {
  if (!isRegistryAddress(ref)) return yield* (await openPart(node, ref, part, signal)).read(range);
  if (part !== 'disk')
    throw notFound('part-not-found', `An image has no part ${JSON.stringify(part)}.`, 'It has: disk.');
  const { openOverlaybdDisk } = await import('../builder/index.js');
  await using disk = await openOverlaybdDisk(ref, { settings: node.settings, signal });
  yield* streamRange(disk, { ...range, signal });
}
