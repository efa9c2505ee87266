import type { SnapshotFiles } from '../../cache/index.js';
import { Cleanup, present, sideBySide } from '../../core/index.js';
import {
  type ByteString,
  Comparison,
  type DiskInode,
  FileReader,
  fromByteString,
  type Pair,
  walk,
  withParents,
} from '../../formats/index.js';
import type { Node } from '../open-node.js';
import type { Placed } from './list.js';
import { type FilesOptions, findTop, noSuchFile, openFiles } from './open.js';
import { patchOf } from './patch.js';

export interface FileChange {
  path: string;
  change: 'added' | 'changed' | 'removed';
  /** In B, or in A for what was removed. */
  type: DiskInode['type'];
  patch?: string;
}

export interface DiffFilesOptions extends FilesOptions {
  path?: string | undefined;
  patch?: boolean | undefined;
  resumeAfter?: ByteString | undefined;
}

function describe({ path, before, after }: Pair): FileChange {
  const change = !before ? 'added' : after ? 'changed' : 'removed';
  return { path: fromByteString(path), change, type: present(after ?? before).type };
}

/**
 * As `docker diff`: a folder that holds a change is changed too, and a removed one stands for all that it held. A patch
 * needs each removed file, so with it they are listed. `patchBytes` is the patch exactly, whatever the files' encoding.
 */
export async function* diffFiles(
  node: Node,
  refA: string,
  refB: string,
  options: DiffFilesOptions,
): AsyncGenerator<Placed<FileChange> & { patchBytes?: Buffer }> {
  const { path = '/', patch: wantsPatch, resumeAfter } = options;
  await using cleanup = new Cleanup();
  const open = async (ref: string): Promise<SnapshotFiles> =>
    cleanup.use(await openFiles(node, ref, { ...options, purpose: 'comparison' }));
  const [a, b] = await sideBySide(open(refA), open(refB));
  const [before, after] = [new FileReader(a.fileSystem), new FileReader(b.fileSystem)];
  const [topA, topB] = await sideBySide(findTop(before, path), findTop(after, path));
  const topPath = (topB ?? topA)?.path;
  if (topPath === undefined) throw noSuchFile(path, `${refA} or ${refB}`);

  const comparison = new Comparison(a.fileSystem, b.fileSystem, a.sharingWith(b));
  const top = { path: topPath, before: topA?.inode, after: topB?.inode };
  // Every folder is read: bitmaps and link counts could tell which to skip, but whoever wrote the disk can forge them.
  const pairs = walk(top, { before, after, resumeAfter, entersRemoved: wantsPatch });
  for await (const pair of withParents(pairs, (each) => comparison.isChanged(each))) {
    if (pair.path === '/') continue;
    const patch = wantsPatch ? await patchOf(pair, [a.fileSystem, b.fileSystem]) : undefined;
    options.share?.take(patch?.length ?? 0);
    if (patch === undefined) yield { row: describe(pair), place: pair.path };
    else
      yield {
        row: { ...describe(pair), patch: fromByteString(patch) },
        place: pair.path,
        patchBytes: Buffer.from(patch, 'latin1'),
      };
  }
}
