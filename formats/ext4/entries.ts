import type { ByteString, Entry } from '../tar/entry.js';
import type { DiskInode } from './file-reader.js';
import type { FileSystem } from './file-system.js';

/** Turns the inodes of one archive into its entries. A file's second name becomes a hard link to its first. */
export class EntryMaker {
  readonly #firstPaths = new Map<number, ByteString>();

  constructor(private readonly fileSystem: FileSystem) {}

  /** Undefined for a socket, which no archive can hold. */
  entryOf(path: ByteString, inode: DiskInode): Entry | undefined {
    const { attributes, number, links } = inode;
    if (inode.type === 'socket') return undefined;
    if (inode.type === 'directory') return { path, attributes, type: 'directory' };
    const target = this.#firstPaths.get(number);
    if (target !== undefined) return { path, attributes, type: 'hard-link', target };
    if (links > 1) this.#firstPaths.set(number, path);
    if (inode.type === 'file') return { path, attributes, type: 'file', ...this.fileSystem.dataOf(inode) };
    return { ...inode, path };
  }
}
