import {
  badInput,
  cannotCopy,
  errorCode,
  formatSize,
  type HostItem,
  nameOfSource,
  writeHostTree,
} from '../../core/index.js';
import {
  baseName,
  type DiskInode,
  type Entry,
  EntryMaker,
  encodeTar,
  type FileData,
  FileReader,
  type FileSystem,
  MAX_UNPACKED_BYTES,
  type Pair,
  quoteName,
  sparseContent,
  walk,
} from '../../formats/index.js';
import type { Node } from '../open-node.js';
import { type FilesOptions, type FoundFile, openFiles, requireTarget } from './open.js';

function walkFrom(fileSystem: FileSystem, { path, inode }: FoundFile, { isRepeat = true } = {}): AsyncGenerator<Pair> {
  return walk({ path, after: inode }, { after: new FileReader(fileSystem, { isRepeat }) });
}

/** Reads the whole tree once, so that a damaged one is refused before any of it is given out. */
async function checkedTree(
  fileSystem: FileSystem,
  path: string,
  ref: string,
): Promise<FoundFile & { dataBytes: number }> {
  const top = await requireTarget(new FileReader(fileSystem), path, ref);
  if (top.inode.type !== 'file' && top.inode.type !== 'directory') {
    const message = `${quoteName(top.path)} is a ${top.inode.type.replace('-', ' ')}.`;
    throw badInput('not-a-file', message, 'Name a regular file or a folder.');
  }
  let dataBytes = 0;
  const linked = new Set<number>();
  for await (const { after } of walkFrom(fileSystem, top, { isRepeat: false })) {
    if (after?.type !== 'file' || linked.has(after.number)) continue;
    if (after.links > 1) linked.add(after.number);
    dataBytes += after.size;
  }
  return { ...top, dataBytes };
}

function hostFieldsOf({ type, attributes }: DiskInode): Pick<HostItem, 'type' | 'mode' | 'modifiedMs'> {
  return {
    type: type === 'file' || type === 'directory' || type === 'symlink' ? type : 'other',
    // A guest's setuid and setgid bits must not take effect on the host.
    mode: attributes.mode & 0o1777,
    modifiedMs: Math.max(0, attributes.mtimeSeconds * 1000 + attributes.mtimeNanoseconds / 1e6),
  };
}

/** Copies a file or a folder to the host, where `docker cp` would put it. Links below it are copied, and never followed. */
export async function copyFiles(
  node: Node,
  ref: string,
  path: string,
  destination: string,
  options: FilesOptions,
): Promise<void> {
  if (destination === '') throw cannotCopy('The destination is empty.');
  await using files = await openFiles(node, ref, { ...options, purpose: 'copy' });
  const { fileSystem } = files;
  const top = await checkedTree(fileSystem, path, ref);
  let done = 0;
  async function* contentOf(data: FileData): AsyncGenerator<Buffer | number> {
    for await (const piece of sparseContent(data)) {
      done += typeof piece === 'number' ? piece : piece.length;
      options.onProgress?.({ phase: 'Copying', done, total: top.dataBytes });
      yield piece;
    }
  }
  async function* items(): AsyncGenerator<HostItem> {
    for await (const { path: itemPath, depth, after } of walkFrom(fileSystem, top)) {
      options.signal?.throwIfAborted();
      if (!after) continue;
      yield {
        ...hostFieldsOf(after),
        name: baseName(itemPath),
        depth,
        target: after.type === 'symlink' ? after.target : undefined,
        content: after.type === 'file' ? contentOf(fileSystem.dataOf(after)) : undefined,
        identity: after.type === 'file' && after.links > 1 ? after.number : undefined,
      };
    }
  }
  await writeHostTree(items(), nameOfSource(path), destination).catch((error: unknown) => {
    throw errorCode(error) === 'ENAMETOOLONG' ? cannotCopy('A path in the copy is too long for this system.') : error;
  });
}

/** A file or a folder as a tar, with owners, devices and attributes. Its top has the last name of `path`. */
export async function* archiveFiles(
  node: Node,
  ref: string,
  path: string,
  options: FilesOptions,
): AsyncGenerator<Buffer> {
  await using files = await openFiles(node, ref, { ...options, purpose: 'copy' });
  const { fileSystem } = files;
  const top = await checkedTree(fileSystem, path, ref);
  if (top.dataBytes > MAX_UNPACKED_BYTES) {
    const message = `A tar of ${quoteName(top.path)} would pass the limit of ${formatSize(MAX_UNPACKED_BYTES)}, since holes become zeros.`;
    throw badInput('over-limit', message, 'Name a folder further down, or copy to a folder, which keeps holes.');
  }
  const maker = new EntryMaker(fileSystem);
  async function* entries(): AsyncGenerator<Entry> {
    for await (const pair of walkFrom(fileSystem, { path: nameOfSource(path) ?? '.', inode: top.inode })) {
      const entry = pair.after && maker.entryOf(pair.path, pair.after);
      if (entry) yield entry;
    }
  }
  for await (const chunk of encodeTar(entries())) {
    options.signal?.throwIfAborted();
    yield chunk;
  }
}
