import { badInput } from '../../core/index.js';
import {
  type Attributes,
  type ByteString,
  type Directory,
  type Entry,
  type Extent,
  type Inode,
  MAX_LINKS,
  newDirectory,
  pathComponents,
  quoteName,
  type TreeWriter,
  unstorablePart,
  WHITEOUT_PREFIX,
} from '../../formats/index.js';
import { checkLimit, LIMITS, type Limits } from '../layers/limits.js';
import { findEntry, findInode, type PathStep, resolvePath } from './resolve-path.js';

const MAX_NAME_BYTES = 255;
/** Names that start so are the union file system's own. Only the opaque marker means anything. */
const RESERVED_PREFIX = '.wh..wh.';
const OPAQUE_MARKER = '.wh..wh..opq';
/** Roughly what a sparse fragment or an extended attribute costs in memory, besides its bytes. */
const ITEM_BYTES = 64;

export interface LayerOptions {
  /** Without it, as in a plain tar or a folder, names that start with `.wh.` are names like any other. */
  hasWhiteouts?: boolean;
  /** The disk holds this layer's data already, from when it was first added. */
  isOnDisk?: boolean;
  onEntry?(entry: Entry): void;
}

function badEntry(path: ByteString, fault: string): Error {
  return badInput('bad-entry', `The entry ${quoteName(path)} ${fault}.`, 'Fix it where the image is made.');
}

/** Lays entries over a writer's tree, one layer after another, by the rules of OCI images. */
export class TreeEditor {
  readonly #totals = { entries: 0, unpackedBytes: 0, metadataBytes: 0 };
  /** The names that the current layer has written or passed through, which its whiteouts leave alone. */
  #upperNames = new Map<Directory, Set<ByteString>>();
  #opaque = new Set<Directory>();

  constructor(
    private readonly writer: TreeWriter,
    private readonly limits: Limits = LIMITS,
  ) {}

  async addLayer(entries: AsyncIterable<Entry> | Iterable<Entry>, options: LayerOptions = {}): Promise<void> {
    const { writer } = this;
    for await (const entry of entries) {
      this.#countEntry(entry);
      options.onEntry?.(entry);
      const names = pathComponents(entry.path);
      checkLimit(this.limits, 'pathDepth', names.length);
      if (options.hasWhiteouts && this.#applyWhiteout(names)) continue;
      const place = this.#prepare(names, entry);
      if (!place) continue;
      const extents =
        entry.type !== 'file' ? [] : options.isOnDisk ? writer.allocateData(entry) : await writer.storeData(entry);
      this.#put(place.parent, place.name, this.#inodeFor(entry, extents), entry.path);
    }
    this.#upperNames = new Map();
    this.#opaque = new Set();
    writer.endLayer();
  }

  /** Makes a directory and its missing parents, as `mkdir -p` does. */
  makeDirectory(names: readonly ByteString[], owner?: Pick<Attributes, 'uid' | 'gid'>): void {
    const path = `/${names.join('/')}`;
    resolvePath(this.writer.root, names, (step, depth) => {
      if (step.inode) throw badEntry(path, `must be a directory, but ${quoteName(step.name)} is a file`);
      const directory = this.#makeParent(step, depth, path);
      Object.assign(directory.attributes, owner);
      const fault = unstorablePart(directory);
      if (fault) throw badEntry(path, `has ${fault}`);
      return directory;
    });
  }

  #count(total: 'entries' | 'unpackedBytes' | 'metadataBytes', amount: number): void {
    this.#totals[total] += amount;
    checkLimit(this.limits, total, this.#totals[total]);
  }

  #countEntry(entry: Entry): void {
    this.#count('entries', 1);
    this.#count('metadataBytes', entry.path.length + ('target' in entry ? entry.target.length : 0));
    for (const [key, value] of entry.attributes.xattrs ?? []) {
      this.#count('metadataBytes', ITEM_BYTES + key.length + value.length);
    }
    if (entry.type !== 'file') return;
    for (const { length } of entry.ranges) this.#count('unpackedBytes', length);
    this.#count('metadataBytes', ITEM_BYTES * Math.max(0, entry.ranges.length - 1));
  }

  /** Makes the entry's parents, and gives where it goes. Undefined when it only changes a directory's attributes. */
  #prepare(names: ByteString[], entry: Entry): Pick<PathStep, 'parent' | 'name'> | undefined {
    const fault = unstorablePart(entry);
    if (fault) throw badEntry(entry.path, `has ${fault}, which ext4 cannot hold`);
    const { root } = this.writer;
    const name = names.pop();
    if (name === undefined) {
      if (entry.type !== 'directory') throw badEntry(entry.path, 'is the root, but is not a directory');
      root.attributes = entry.attributes;
      return undefined;
    }
    const steps = resolvePath(root, names, (step, depth) => this.#makeParent(step, depth, entry.path)) ?? [];
    checkLimit(this.limits, 'pathDepth', steps.length + 1);
    for (const step of steps) this.#markUpper(step.parent, step.name);
    const parent = steps.at(-1)?.inode ?? root;
    if (parent.type !== 'directory') throw new Error('A parent was not made.');

    this.#markUpper(parent, name);
    const existing = parent.children.get(name);
    if (entry.type !== 'directory' || existing?.type !== 'directory') return { parent, name };
    existing.attributes = entry.attributes;
    return undefined;
  }

  #inodeFor(entry: Entry, extents: Extent[]): Inode {
    const { path, attributes } = entry;
    switch (entry.type) {
      case 'directory':
        return { type: 'directory', attributes, children: new Map() };
      case 'file':
        return { type: 'file', attributes, links: 1, size: entry.size, extents };
      case 'hard-link': {
        const target = findEntry(this.writer.root, pathComponents(entry.target));
        if (!target || target.type === 'directory') {
          throw badEntry(path, `is a hard link to ${quoteName(entry.target)}, which is missing or a directory`);
        }
        if (++target.links > MAX_LINKS) throw badEntry(path, `is past the limit of ${MAX_LINKS} links to one file`);
        return target;
      }
      default: {
        const { path: _path, ...leaf } = entry;
        return { ...leaf, links: 1 };
      }
    }
  }

  /** A lower layer's file gives way to the directory, as in an overlay mount. */
  #makeParent({ parent, name, inode }: PathStep, depth: number, path: ByteString): Directory {
    if (inode && this.#upperNames.get(parent)?.has(name)) {
      throw badEntry(path, `lies under ${quoteName(name)}, which is not a directory`);
    }
    checkLimit(this.limits, 'pathDepth', depth);
    this.#count('entries', 1);
    const directory = newDirectory();
    this.#put(parent, name, directory, path);
    return directory;
  }

  #put(parent: Directory, name: ByteString, inode: Inode, path: ByteString): void {
    if (name.length > MAX_NAME_BYTES) throw badEntry(path, `has a name of over ${MAX_NAME_BYTES} bytes`);
    if (name.includes('\0')) throw badEntry(path, 'has a NUL in its name');
    const replaced = parent.children.get(name);
    if (replaced) this.writer.release(replaced);
    parent.children.set(name, inode);
    this.writer.add(inode);
  }

  #markUpper(parent: Directory, name: ByteString): void {
    const names = this.#upperNames.get(parent);
    if (names) names.add(name);
    else this.#upperNames.set(parent, new Set([name]));
  }

  /** False when the path is an ordinary one. */
  #applyWhiteout(names: readonly ByteString[]): boolean {
    const parentNames = names.slice(0, -1);
    if (parentNames.some((parentName) => parentName.startsWith(RESERVED_PREFIX))) return true;
    const name = names.at(-1);
    if (!name?.startsWith(WHITEOUT_PREFIX)) return false;
    if (name === WHITEOUT_PREFIX) throw badEntry(names.join('/'), 'is a whiteout that names nothing');
    const parent = findInode(this.writer.root, parentNames);
    if (parent?.type !== 'directory') return true;
    if (name === OPAQUE_MARKER) this.#hideLowerChildren(parent);
    else this.#hideLower(parent, name.slice(WHITEOUT_PREFIX.length));
    return true;
  }

  #hideLower(parent: Directory, name: ByteString): void {
    const inode = parent.children.get(name);
    if (inode && !this.#upperNames.get(parent)?.has(name)) {
      parent.children.delete(name);
      this.writer.release(inode);
    } else if (inode?.type === 'directory') {
      this.#hideLowerChildren(inode);
    }
  }

  #hideLowerChildren(directory: Directory): void {
    if (this.#opaque.has(directory)) return;
    this.#opaque.add(directory);
    for (const name of directory.children.keys()) this.#hideLower(directory, name);
  }
}
