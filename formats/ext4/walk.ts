import { inGroupsOf, sideBySide } from '../../core/index.js';
import type { ByteString } from '../tar/entry.js';
import type { DiskInode, FileReader } from './file-reader.js';

/** Inodes that are read side by side. */
const BATCH_NAMES = 128;

/** What two trees have at one path. To walk one tree, leave out `before`. */
export interface Pair {
  path: ByteString;
  /** Levels below the top of the walk. */
  depth: number;
  before?: DiskInode | undefined;
  after?: DiskInode | undefined;
}

export interface WalkOptions {
  before?: FileReader | undefined;
  after: FileReader;
  maxDepth?: number | undefined;
  /** Whether to go into a directory that only `before` has. */
  entersRemoved?: boolean | undefined;
  /** A path that an earlier walk from the same top gave. This one gives what comes after it. */
  resumeAfter?: ByteString | undefined;
}

function childPath(parent: ByteString, name: ByteString): ByteString {
  return parent === '/' ? `/${name}` : `${parent}/${name}`;
}

export function baseName(path: ByteString): ByteString {
  return path.slice(path.lastIndexOf('/') + 1);
}

function isEntered({ before, after, depth }: Pair, options: WalkOptions): boolean {
  const { maxDepth = Infinity, entersRemoved = false } = options;
  if (depth >= maxDepth) return false;
  return after?.type === 'directory' || (entersRemoved && before?.type === 'directory');
}

async function namesOf(reader?: FileReader, inode?: DiskInode): Promise<Map<ByteString, number>> {
  return reader && inode?.type === 'directory' ? reader.names(inode) : new Map();
}

function inodeOf(reader?: FileReader, number?: number): Promise<DiskInode> | undefined {
  return number === undefined ? undefined : reader?.inode(number);
}

/** The children in order of name, from `firstName` on. */
async function* childrenOf(parent: Pair, { before, after }: WalkOptions, firstName = ''): AsyncGenerator<Pair> {
  const [was, is] = await sideBySide(namesOf(before, parent.before), namesOf(after, parent.after));
  const names = [...is.keys(), ...[...was.keys()].filter((name) => !is.has(name))];
  for (const batch of inGroupsOf(BATCH_NAMES, names.filter((name) => name >= firstName).sort())) {
    const reads = batch.map(async (name): Promise<Pair> => {
      const inodes = await Promise.all([inodeOf(before, was.get(name)), inodeOf(after, is.get(name))]);
      return { path: childPath(parent.path, name), depth: parent.depth + 1, before: inodes[0], after: inodes[1] };
    });
    yield* await Promise.all(reads);
  }
}

/** The top and all under it, each directory before its children. */
export async function* walk(top: Omit<Pair, 'depth'>, options: WalkOptions): AsyncGenerator<Pair> {
  const { before, after, resumeAfter } = options;
  const resumeNames = resumeAfter?.slice(top.path.length).match(/[^/]+/g) ?? [];
  const levels: Array<Iterator<Pair> | AsyncIterator<Pair>> = [[{ ...top, depth: 0 }].values()];
  for (let level = levels.at(-1); level; level = levels.at(-1)) {
    const next = await level.next();
    if (next.done) {
      levels.pop();
      continue;
    }
    const pair = next.value;
    const { path, depth } = pair;
    after.budget.checkDepth(depth);
    if (pair.before) before?.meet(pair.before, path);
    if (pair.after) after.meet(pair.after, path);
    const wasGiven = resumeAfter !== undefined && (depth === 0 || `${resumeAfter}/`.startsWith(`${path}/`));
    if (!wasGiven) yield pair;
    if (isEntered(pair, options)) {
      levels.push(childrenOf(pair, options, wasGiven ? resumeNames[depth] : undefined));
    }
  }
}
