import { join } from 'node:path';
import { badInput, errorCode, newNonce, shortened } from '../../core/index.js';
import {
  ByteStream,
  type ByteString,
  compileGlob,
  DAMAGED_ARCHIVE,
  denseContent,
  type Entry,
  type FileData,
  fromByteString,
  hasWildcard,
  IgnoreRules,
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
import { bytesData, type FileTree, treeEntries } from '../layers/file-tree.js';
import type { CopyAction, CopySource } from '../recipe/recipe.js';
import { download, downloadName } from './download.js';

/** One thing to copy: a file, or a directory's content. */
export interface CopyItem {
  /** A file's name. Undefined for a directory. */
  name: ByteString | undefined;
  /** Their paths start at the item. It may be called again. */
  entries(): AsyncIterable<Entry>;
  /** The paths of directories that only lead to it. One that exists is left as it is. */
  parents?: ByteString[];
  /** What the entries follow from, where that is cheaper to read than they are. */
  packed?(): AsyncIterable<Entry>;
}

/**
 * What a path or a pattern leads to. As in Docker, a pattern may match nothing, and a link that it names is followed.
 * With `keepsParents` it is not, and `**` matches any number of directories.
 */
export function findSources(
  { root }: FileTree,
  path: string,
  keepsParents = false,
): Array<{ names: ByteString[]; inode: Inode }> {
  const childrenOf = (names: readonly ByteString[]): Array<[ByteString, Inode]> => {
    const directory = findInode(root, names);
    return directory?.type === 'directory' ? [...directory.children].sort(([a], [b]) => (a < b ? -1 : 1)) : [];
  };
  const withDirectoriesUnder = (names: ByteString[]): ByteString[][] => [
    names,
    ...childrenOf(names).flatMap(([name, { type }]) =>
      type === 'directory' ? withDirectoriesUnder([...names, name]) : [],
    ),
  ];
  let paths: ByteString[][] = [[]];
  for (const segment of pathComponents(keepsParents ? path.replace(/(\/\*\*)+$/, '') : path)) {
    const matches = compileGlob(segment);
    paths = paths.flatMap((names) => {
      if (!hasWildcard(segment)) return [[...names, toByteString(segment)]];
      if (keepsParents && segment === '**') return withDirectoriesUnder(names);
      // A name may hold brackets of its own, as in app/[id].
      const isMatch = (name: string): boolean => name === segment || matches(name);
      return childrenOf(names).flatMap(([name]) => (isMatch(fromByteString(name)) ? [[...names, name]] : []));
    });
    // Each `**` would otherwise multiply them.
    paths = [...new Map(paths.map((names) => [names.join('/'), names])).values()];
  }
  const found = paths.flatMap((names) => {
    const followed = keepsParents ? undefined : findInode(root, names);
    const inode = followed ?? (keepsParents || hasWildcard(path) ? findEntry(root, names) : undefined);
    return inode ? [{ names, inode }] : [];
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

/** An excluded directory stays only if something under it does. */
async function* withoutEmptied(
  entries: AsyncIterable<Entry>,
  isExcluded: (path: ByteString) => boolean,
): AsyncGenerator<Entry> {
  let waiting: Entry[] = [];
  for await (const entry of entries) {
    waiting = [...waiting.filter(({ path }) => path === '' || entry.path.startsWith(`${path}/`)), entry];
    if (!isExcluded(entry.path)) yield* waiting.splice(0);
  }
}

/** The entries of what stands at `names`, with their paths from `topDepth` on, after the directories that lead there. */
async function* underParents(
  { root }: FileTree,
  names: readonly ByteString[],
  topDepth: number,
  entries: AsyncIterable<Entry>,
): AsyncGenerator<Entry> {
  for (let depth = topDepth + 1; depth < names.length; depth++) {
    const { attributes } = findInode(root, names.slice(0, depth)) ?? newDirectory();
    yield { path: names.slice(topDepth, depth).join('/'), attributes, type: 'directory' };
  }
  const moved = (path: ByteString): ByteString => [...names.slice(topDepth), ...pathComponents(path)].join('/');
  for await (const entry of entries)
    yield entry.type === 'hard-link'
      ? { ...entry, path: moved(entry.path), target: moved(entry.target) }
      : { ...entry, path: moved(entry.path) };
}

export async function copyItemsOf(
  source: CopySource,
  { keepsParents, exclude = [] }: Pick<CopyAction, 'keepsParents' | 'exclude'>,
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
  const rules = new IgnoreRules(exclude);
  const topDepth = source.path.includes('/./') ? pathComponents(source.path.split('/./')[0] ?? '').length : 0;
  for (const { names, inode } of findSources(tree, source.path, keepsParents)) {
    // Patterns are matched against the path that an entry gets below the destination.
    const start = names.slice(keepsParents ? topDepth : inode.type === 'directory' ? names.length : -1);
    const wholeOf = (path: ByteString): string[] => [...start, ...pathComponents(path)].map(fromByteString);
    const isExcluded = (path: ByteString): boolean => {
      const whole = wholeOf(path);
      return whole.length > 0 && rules.excludes(whole);
    };
    const isLeftOut = (path: ByteString, { type }: Inode): boolean =>
      isExcluded(path) && !(type === 'directory' && rules.mayKeepUnder(wholeOf(path)));
    if (isLeftOut('', inode)) continue;
    const entries = (): AsyncIterable<Entry> => {
      const own =
        exclude.length > 0
          ? withoutEmptied(treeEntries(tree, inode, signal, isLeftOut), isExcluded)
          : treeEntries(tree, inode, signal);
      const placed = keepsParents ? underParents(tree, names, topDepth, own) : own;
      return keepsOwners ? placed : ownedByRoot(placed);
    };
    if (source.unpacks && inode.type === 'file' && (await isTar(tree.dataOf(inode)))) {
      const unpacked = (): AsyncIterable<Entry> => archiveEntries(denseContent(tree.dataOf(inode)), { signal });
      items.push({ name: undefined, entries: unpacked, packed: entries });
    } else {
      const name = keepsParents || inode.type === 'directory' ? undefined : (names.at(-1) ?? '');
      const parents = keepsParents ? start.map((_, depth) => start.slice(0, depth).join('/')) : undefined;
      items.push({ name, entries, parents });
    }
  }
  return items;
}
