import { collect, mapConcurrent, present } from '../../core/index.js';
import type { Attributes, ByteString } from '../tar/entry.js';
import { LINKS_OFFSET } from './constants.js';
import { type CountBytes, hasType, readAttributes, readExtents, readLeaf } from './inode-reader.js';
import { readNames } from './reader.js';
import type { Directory, Extent, Inode } from './tree.js';
import type { Volume } from './volume.js';

const CONCURRENT_READS = 16;

/** The change cannot be made in place. It can be made again on the whole tree. */
export class NeedsWholeTree extends Error {}

class UnreadDirectory extends NeedsWholeTree {
  constructor(readonly read: () => Promise<void>) {
    super('A directory has not been read.');
  }
}

/** Runs a look-up that changes nothing, reading each directory that it comes to. */
export async function lookingUp<T>(lookUp: () => T): Promise<T> {
  for (;;) {
    try {
      return lookUp();
    } catch (error) {
      if (!(error instanceof UnreadDirectory)) throw error;
      await error.read();
    }
  }
}

/** An inode as the disk has it. */
export interface StoredInode {
  number: number;
  record: Buffer;
  attributes: Attributes;
  parent: Directory | undefined;
  /** Of a directory that has been read. */
  listing?: { children: ReadonlyMap<ByteString, Inode>; extents: Extent[] };
}

/** A disk's tree, of which only the directories that `lookingUp` comes to are read. */
export class LazyTree {
  readonly stored = new Map<Inode, StoredInode>();
  readonly #byNumber = new Map<number, Promise<Inode>>();

  constructor(
    private readonly volume: Volume,
    private readonly countBytes: CountBytes,
  ) {}

  inode(number: number, parent?: Directory): Promise<Inode> {
    const reading = this.#byNumber.get(number) ?? this.#readInode(number, parent);
    this.#byNumber.set(number, reading);
    return reading;
  }

  async #readInode(number: number, parent: Directory | undefined): Promise<Inode> {
    const { volume, countBytes } = this;
    const record = await volume.inodeRecord(number);
    countBytes(record.length);
    const inode = hasType(record, 'directory')
      ? this.#directory(await readAttributes(volume, record, countBytes))
      : await readLeaf(volume, record, countBytes);
    if (!inode) throw new NeedsWholeTree('It holds a socket.');
    if (inode.type !== 'directory') inode.links = record.readUInt16LE(LINKS_OFFSET);
    this.stored.set(inode, { number, record, attributes: inode.attributes, parent });
    return inode;
  }

  #directory(attributes: Attributes): Directory {
    let children: Map<ByteString, Inode> | undefined;
    const read = async (): Promise<void> => {
      const stored = present(this.stored.get(directory));
      const extents = await readExtents(this.volume, stored.record, this.countBytes);
      const names = await collect(readNames(this.volume, extents, this.countBytes));
      const pairs = await mapConcurrent(
        names,
        CONCURRENT_READS,
        async ([name, number]) => [name, await this.inode(number, directory)] as const,
      );
      stored.listing = { children: new Map(pairs), extents };
      children = new Map(pairs);
    };
    const directory: Directory = {
      type: 'directory',
      attributes,
      get children(): Map<ByteString, Inode> {
        if (children) return children;
        throw new UnreadDirectory(read);
      },
    };
    return directory;
  }
}
