import { posix } from 'node:path';
import { badInput } from '../../core/index.js';
import {
  type ByteString,
  type ChangeMode,
  type Directory,
  type Entry,
  lookingUp,
  pathComponents,
  quoteName,
  toByteString,
} from '../../formats/index.js';
import { findEntry, findInode, resolvePath } from '../disk/resolve-path.js';
import type { TreeEditor } from '../disk/tree-editor.js';
import type { Owner } from './accounts.js';
import type { CopyItem } from './copy-items.js';

export interface CopyTarget {
  /** Absolute. It ends in `/` when it must be a directory. */
  destination: string;
  owner: Owner | undefined;
  changeMode: ChangeMode | undefined;
  keepsTop?: boolean | undefined;
}

export function absoluteDestination(destination: string, workingDir = '/'): string {
  const isDirectory = /(^|\/)\.{0,2}$/.test(destination);
  return posix.resolve('/', workingDir, destination) + (isDirectory ? '/' : '');
}

/** Puts the items in the tree by Docker's rules. */
export async function writeItems(
  editor: TreeEditor,
  root: Directory,
  items: readonly CopyItem[],
  copyTarget: CopyTarget,
): Promise<void> {
  const { destination, owner } = copyTarget;
  const names = pathComponents(toByteString(destination));
  const existing = await lookingUp(() => findInode(root, names));
  const isDirectory = destination.endsWith('/') || existing?.type === 'directory';
  if (!isDirectory && items.length > 1 && items.some(({ name }) => name !== undefined)) {
    throw badInput('bad-copy', `Several files cannot all become ${destination}.`, 'End the destination with "/".');
  }
  for (const item of items) {
    let target = names;
    if (item.name !== undefined && isDirectory) target = [...names, item.name];
    else if (item.name !== undefined && existing) target = resolvePath(root, names)?.map(({ name }) => name) ?? names;
    editor.makeDirectory(item.name === undefined ? target : target.slice(0, -1), owner);
    await editor.addLayer(entriesAt(root, item, target, copyTarget));
  }
}

async function* entriesAt(
  root: Directory,
  item: CopyItem,
  target: readonly ByteString[],
  { owner, changeMode, keepsTop }: CopyTarget,
): AsyncGenerator<Entry> {
  const under = (path: ByteString): ByteString[] => [...target, ...pathComponents(path)];
  for await (const entry of item.entries()) {
    const names = under(entry.path);
    // Only a directory's content is copied, and not its own mode or owner.
    if (item.name === undefined && names.length === target.length && !keepsTop) continue;
    const path = names.join('/');
    const isDirectory = entry.type === 'directory';
    const existing = await lookingUp(() => findEntry(root, names));
    // A directory merges into one that a link leads to, so that `bin/` does not replace `bin -> usr/bin`.
    const linked =
      isDirectory && existing?.type === 'symlink' ? await lookingUp(() => findInode(root, names)) : undefined;
    if (linked?.type === 'directory') continue;
    if (existing?.type === 'directory' && item.parents?.includes(entry.path)) continue;
    if (!isDirectory && existing?.type === 'directory') {
      throw badInput('bad-copy', `A file cannot replace the directory ${quoteName(`/${path}`)}.`, 'Remove it first.');
    }
    const mode = changeMode?.(entry.attributes.mode, isDirectory) ?? entry.attributes.mode;
    const moved = { ...entry, path, attributes: { ...entry.attributes, ...owner, mode } };
    yield moved.type === 'hard-link' ? { ...moved, target: under(moved.target).join('/') } : moved;
  }
}
