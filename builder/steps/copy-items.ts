import { join } from 'node:path';
import { badInput, errorCode, newNonce, shortened } from '../../core/index.js';
import {
  ByteStream,
  type ByteString,
  compileGlob,
  DAMAGED_ARCHIVE,
  type Entry,
  type FileData,
  fromByteString,
  hasWildcard,
  type Inode,
  isTarHeader,
  newDirectory,
  pathComponents,
  TAR_BLOCK_BYTES,
  toByteString,
} from '../../formats/index.js';
import type { BuildContext } from '../context/build-context.js';
import { findEntry, findInode } from '../disk/resolve-path.js';
import { archiveEntries } from '../layers/archive-entries.js';
import { decompress } from '../layers/decompress.js';
import { fileChunks } from '../layers/file-chunks.js';
import { bytesData, denseContent, type FileTree, treeEntries } from '../layers/file-tree.js';
import type { CopySource } from '../recipe/recipe.js';
import { download, downloadName } from './download.js';

/** One thing to copy: a file, or a directory's content. */
export interface CopyItem {
  /** A file's name. Undefined for a directory. */
  name: ByteString | undefined;
  /** Their paths start at the item. It may be called again. */
  entries(): AsyncIterable<Entry>;
  /** What the entries follow from, where that is cheaper to read than they are. */
  packed?(): AsyncIterable<Entry>;
}

/** What a path or a pattern leads to. As in Docker, a pattern may match nothing, and a link that it names is followed. */
export function findSources({ root }: FileTree, path: string): Array<{ name: ByteString; inode: Inode }> {
  let paths: ByteString[][] = [[]];
  for (const segment of pathComponents(path)) {
    const matches = compileGlob(segment);
    paths = paths.flatMap((names) => {
      if (!hasWildcard(segment)) return [[...names, toByteString(segment)]];
      const directory = findInode(root, names);
      const children = directory?.type === 'directory' ? [...directory.children.keys()].sort() : [];
      // A name may hold brackets of its own, as in app/[id].
      const isMatch = (name: string): boolean => name === segment || matches(name);
      return children.filter((name) => isMatch(fromByteString(name))).map((name) => [...names, name]);
    });
  }
  const found = paths.flatMap((names) => {
    const inode = findInode(root, names) ?? (hasWildcard(path) ? findEntry(root, names) : undefined);
    return inode ? [{ name: names.at(-1) ?? '', inode }] : [];
  });
  if (found.length > 0 || hasWildcard(path)) return found;
  const hint = 'Paths start at the top of the context or the stage. Check the path, and .dockerignore.';
  throw badInput('copy-source-missing', `There is no ${JSON.stringify(shortened(path))} to copy.`, hint);
}

async function isTar(data: FileData): Promise<boolean> {
  const stored = denseContent(data);
  const plain = decompress(stored);
  try {
    return isTarHeader(await new ByteStream(plain).read(TAR_BLOCK_BYTES));
  } catch (error) {
    if (errorCode(error) === DAMAGED_ARCHIVE) return false;
    throw error;
  } finally {
    await plain.return(undefined);
    await stored.return(undefined);
  }
}

function fileItem(name: string, mode: number, data: FileData): CopyItem {
  async function* entries(): AsyncGenerator<Entry> {
    yield { path: '', attributes: newDirectory(mode).attributes, type: 'file', ...data };
  }
  return { name: toByteString(name), entries };
}

async function* ownedByRoot(entries: AsyncIterable<Entry>): AsyncGenerator<Entry> {
  for await (const entry of entries) yield { ...entry, attributes: { ...entry.attributes, uid: 0, gid: 0 } };
}

export async function copyItemsOf(
  source: CopySource,
  origin: { tree: FileTree; keepsOwners: boolean },
  context: BuildContext,
): Promise<CopyItem[]> {
  if (source.kind === 'text') return [fileItem(source.name, 0o644, bytesData(Buffer.from(source.content)))];
  if (source.kind === 'url') {
    const url = new URL(source.url);
    const path = join(context.stagingDir, `download-${newNonce()}`);
    const size = await download({ url, digest: source.digest }, path, context);
    const data = { size, ranges: size > 0 ? [{ offset: 0, length: size }] : [], content: () => fileChunks(path) };
    return [fileItem(downloadName(url), 0o600, data)];
  }
  const { signal } = context.work;
  const { tree, keepsOwners } = origin;
  const items: CopyItem[] = [];
  for (const { name, inode } of findSources(tree, source.path)) {
    const entries = (): AsyncIterable<Entry> =>
      keepsOwners ? treeEntries(tree, inode, signal) : ownedByRoot(treeEntries(tree, inode, signal));
    if (source.unpacks && inode.type === 'file' && (await isTar(tree.dataOf(inode)))) {
      const unpacked = (): AsyncIterable<Entry> => archiveEntries(denseContent(tree.dataOf(inode)), { signal });
      items.push({ name: undefined, entries: unpacked, packed: entries });
    } else {
      items.push({ name: inode.type === 'directory' ? undefined : name, entries });
    }
  }
  return items;
}
