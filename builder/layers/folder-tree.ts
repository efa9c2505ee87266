import {
  type BigIntStats,
  closeSync,
  constants,
  fstatSync,
  lstatSync,
  openSync,
  readdirSync,
  readlinkSync,
  realpathSync,
} from 'node:fs';
import { type ByteRange, badInput, dataRanges, present } from '../../core/index.js';
import {
  type Attributes,
  type ByteString,
  type Directory,
  type FileData,
  fromByteString,
  type IgnoreRules,
  type Inode,
  type Leaf,
  quoteName,
  type RegularFile,
} from '../../formats/index.js';
import { readRange } from './file-chunks.js';
import type { FileTree } from './file-tree.js';
import { readHostXattrs } from './host-xattrs.js';

const NANOSECONDS = 1_000_000_000n;

interface HostFile {
  location: ByteString;
  size: number;
  mtimeNs: bigint;
  mayHaveHoles: boolean;
}

const hostPath = (location: ByteString): Buffer => Buffer.from(location, 'latin1');

/** A folder on the host. Each directory is listed when it is first looked into, and no link is followed. */
export class FolderTree implements FileTree {
  readonly root: Directory;
  readonly #stagingRoot: ByteString;
  readonly #files = new Map<RegularFile, HostFile>();
  readonly #linked = new Map<string, Leaf>();

  /** The folder may hold the staging area, and with it the very disk that is being written. That is left out. */
  constructor(
    folder: string,
    stagingDir: string,
    private readonly ignored?: IgnoreRules,
  ) {
    this.#stagingRoot = realpathSync.native(`${stagingDir}/..`, 'latin1');
    const location = realpathSync.native(folder, 'latin1');
    this.root = this.#directory(location, [], lstatSync(hostPath(location), { bigint: true }));
  }

  dataOf(file: RegularFile): FileData {
    const hostFile = present(this.#files.get(file));
    const { size } = hostFile;
    let ranges: ByteRange[] = size > 0 ? [{ offset: 0, length: size }] : [];
    if (hostFile.mayHaveHoles) {
      using opened = openFile(hostFile.location);
      ranges = [...dataRanges(opened.fd, size)];
    }
    return { size, ranges, content: () => readContent(hostFile, ranges) };
  }

  #directory(location: ByteString, names: string[], stats: BigIntStats): Directory {
    let children: Map<ByteString, Inode> | undefined;
    const list = (): Map<ByteString, Inode> => this.#list(location, names);
    return {
      type: 'directory',
      attributes: attributesOf(location, stats),
      get children(): Map<ByteString, Inode> {
        children ??= list();
        return children;
      },
    };
  }

  #list(parent: ByteString, parentNames: string[]): Map<ByteString, Inode> {
    const children = new Map<ByteString, Inode>();
    for (const name of readdirSync(hostPath(parent), 'latin1')) {
      const location = `${parent}/${name}`;
      const names = [...parentNames, fromByteString(name)];
      const isExcluded = this.ignored?.excludes(names);
      if (location === this.#stagingRoot || (isExcluded && !this.ignored?.mayKeepUnder(names))) continue;
      const stats = lstatSync(hostPath(location), { bigint: true, throwIfNoEntry: false });
      if (!stats || stats.isSocket()) continue;
      const inode = stats.isDirectory() ? this.#directory(location, names, stats) : this.#leaf(location, stats);
      if (!isExcluded || (inode.type === 'directory' && inode.children.size > 0)) children.set(name, inode);
    }
    return children;
  }

  #leaf(location: ByteString, stats: BigIntStats): Leaf {
    const key = `${stats.dev}:${stats.ino}`;
    const leaf = this.#linked.get(key) ?? leafOf(location, stats);
    if (leaf.links > 1) this.#linked.set(key, leaf);
    if (leaf.type === 'file') {
      const mayHaveHoles = stats.blocks * 512n < stats.size;
      this.#files.set(leaf, { location, size: leaf.size, mtimeNs: stats.mtimeNs, mayHaveHoles });
    }
    return leaf;
  }
}

function attributesOf(location: ByteString, stats: BigIntStats): Attributes {
  const nanoseconds = ((stats.mtimeNs % NANOSECONDS) + NANOSECONDS) % NANOSECONDS;
  return {
    mode: Number(stats.mode) & 0o7777,
    uid: Number(stats.uid),
    gid: Number(stats.gid),
    mtimeSeconds: Number((stats.mtimeNs - nanoseconds) / NANOSECONDS),
    mtimeNanoseconds: Number(nanoseconds),
    xattrs: readHostXattrs(location),
  };
}

function leafOf(location: ByteString, stats: BigIntStats): Leaf {
  const shared = { attributes: attributesOf(location, stats), links: Number(stats.nlink) };
  if (stats.isFile()) return { ...shared, type: 'file', size: Number(stats.size), extents: [] };
  if (stats.isSymbolicLink()) return { ...shared, type: 'symlink', target: readlinkSync(hostPath(location), 'latin1') };
  if (stats.isFIFO()) return { ...shared, type: 'fifo' };
  return { ...shared, type: stats.isBlockDevice() ? 'block-device' : 'character-device', ...deviceNumbers(stats.rdev) };
}

function deviceNumbers(device: bigint): { major: number; minor: number } {
  if (process.platform === 'darwin') {
    return { major: Number((device >> 24n) & 0xffn), minor: Number(device & 0xffffffn) };
  }
  return { major: Number((device >> 8n) & 0xfffn), minor: Number((device & 0xffn) | ((device >> 12n) & 0xfff00n)) };
}

function openFile(location: ByteString): { fd: number } & Disposable {
  const fd = openSync(hostPath(location), constants.O_RDONLY | constants.O_NOFOLLOW | constants.O_NONBLOCK);
  return { fd, [Symbol.dispose]: () => closeSync(fd) };
}

/** A file is read once for the cache's key and once for the disk, and both must see the same bytes. */
async function* readContent({ location, size, mtimeNs }: HostFile, ranges: ByteRange[]): AsyncGenerator<Buffer> {
  using opened = openFile(location);
  for (const range of ranges) yield* readRange(opened.fd, range);
  const stats = fstatSync(opened.fd, { bigint: true });
  if (Number(stats.size) === size && stats.mtimeNs === mtimeNs) return;
  const message = `${quoteName(location)} changed during the build.`;
  throw badInput('source-changed', message, 'Build again when nothing writes to it.');
}
