import { badInput } from '../../core/index.js';
import { type ByteString, type Directory, type Inode, quoteName } from '../../formats/index.js';

/** As in Linux. */
const MAX_LINKS_FOLLOWED = 40;

/** One level of a resolved path: `inode` stands in `parent` under `name`, or is missing there. */
export interface PathStep {
  parent: Directory;
  name: ByteString;
  inode: Inode | undefined;
}

/** Gives a directory to go on in, where the path meets a name that is missing or is no directory. */
export type MakeDirectory = (step: PathStep, depth: number) => Directory;

/**
 * Walks down from the root, following symbolic links as the guest would: none can lead outside the image.
 * The result has no links in it, and is empty for the root. Undefined when the path leads nowhere.
 */
export function resolvePath(
  root: Directory,
  names: readonly ByteString[],
  makeDirectory?: MakeDirectory,
): PathStep[] | undefined {
  const steps: PathStep[] = [];
  const pending = names.toReversed();
  let linksFollowed = 0;
  for (let name = pending.pop(); name !== undefined; name = pending.pop()) {
    if (name === '..') steps.pop();
    if (name === '..' || name === '.' || name === '') continue;
    const parent = steps.at(-1)?.inode ?? root;
    if (parent.type !== 'directory') return undefined;
    const step = { parent, name, inode: parent.children.get(name) };
    if (step.inode?.type === 'symlink') {
      if (++linksFollowed > MAX_LINKS_FOLLOWED) {
        const message = `The path ${quoteName(names.join('/'))} runs through a loop of symbolic links.`;
        throw badInput('bad-entry', message, 'Fix the links in the image.');
      }
      if (step.inode.target.startsWith('/')) steps.length = 0;
      pending.push(...step.inode.target.split('/').reverse());
      continue;
    }
    if (makeDirectory && step.inode?.type !== 'directory') step.inode = makeDirectory(step, steps.length + 1);
    if (!step.inode) return undefined;
    steps.push(step);
  }
  return steps;
}

/** What a path leads to, following every link. */
export function findInode(root: Directory, names: readonly ByteString[]): Inode | undefined {
  const steps = resolvePath(root, names);
  return steps && (steps.at(-1)?.inode ?? root);
}

/** What stands at a path, be it a link. */
export function findEntry(root: Directory, names: readonly ByteString[]): Inode | undefined {
  const name = names.at(-1);
  if (name === undefined) return root;
  const parent = findInode(root, names.slice(0, -1));
  return parent?.type === 'directory' ? parent.children.get(name) : undefined;
}
