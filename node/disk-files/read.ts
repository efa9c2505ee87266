import { badInput } from '../../core/index.js';
import { denseContent, FileReader, quoteName } from '../../formats/index.js';
import type { Node } from '../open-node.js';
import { type FilesOptions, openFiles, requireTarget } from './open.js';

/** Roughly what an extent costs in memory. */
const EXTENT_BYTES = 64;

/** A file's bytes, fetched as they are consumed. `onSize` is called before the first. */
export async function* readFile(
  node: Node,
  ref: string,
  path: string,
  options: FilesOptions & { onSize?(bytes: number): void },
): AsyncGenerator<Buffer> {
  await using files = await openFiles(node, ref, { ...options, purpose: 'look-up' });
  const heldWhenOpen = options.share?.heldBytes ?? 0;
  const { inode, path: found } = await requireTarget(new FileReader(files.fileSystem), path, ref);
  if (inode.type !== 'file') {
    const hint = 'Name a regular file. For a folder, use snapyard files ls or snapyard files cp.';
    throw badInput('not-a-file', `${quoteName(found)} is a ${inode.type.replace('-', ' ')}.`, hint);
  }
  // A client may take long, and the folders on the way are no longer held.
  options.share?.shrinkTo(heldWhenOpen + inode.extents.length * EXTENT_BYTES);
  options.onSize?.(inode.size);
  for await (const chunk of denseContent(files.fileSystem.dataOf(inode))) {
    options.signal?.throwIfAborted();
    yield chunk;
  }
}
