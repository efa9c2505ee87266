import { forEachConcurrent } from '../../core/index.js';
import { type ByteString, quoteName } from '../tar/entry.js';
import { blocksIn, mergeRuns } from './allocator.js';
import { LOST_AND_FOUND, MAX_LINKS, ROOT_INODE } from './constants.js';
import { unstorablePart } from './inode.js';
import { type CountBytes, hasType, readAttributes, readExtents, readLeaf } from './inode-reader.js';
import type { Directory, Extent, Inode, Leaf, RegularFile } from './tree.js';
import { explainOverrun, type ReadDisk, unsupportedDisk, Volume } from './volume.js';

const CONCURRENT_DIRECTORIES = 16;

export interface Ext4Disk {
  root: Directory;
  /** Each once, however many links it has. */
  files: RegularFile[];
  numbers: Map<Inode, number>;
  /** Of the directories that take one block. */
  directoryBlocks: Map<Directory, number>;
  sizeBytes: number;
  read: ReadDisk;
}

/** Called with running totals. It throws to stop the reading. */
export type CheckTotal = (total: 'entries' | 'pathDepth' | 'metadataBytes', amount: number) => void;

interface FoundDirectory {
  directory: Directory;
  record: Buffer;
}

/** Reads the whole tree of a file system, and none of its file data. A guest wrote it, so nothing in it is trusted. */
export async function readExt4(read: ReadDisk, sizeBytes: number, check: CheckTotal): Promise<Ext4Disk> {
  try {
    const tree = await readTree(await Volume.open(read, sizeBytes), check);
    const { root, files, directoryBlocks } = tree;
    const extents = [
      ...files.flatMap((file) => file.extents),
      ...[...directoryBlocks.values()].map((start) => ({ start, count: 1 })),
    ];
    if (blocksIn(mergeRuns(extents)) !== blocksIn(extents)) throw unsupportedDisk('files share blocks');
    const lostAndFound = root.children.get(LOST_AND_FOUND);
    if (lostAndFound?.type === 'directory' && lostAndFound.children.size === 0) {
      root.children.delete(LOST_AND_FOUND);
      directoryBlocks.delete(lostAndFound);
    }
    return { ...tree, sizeBytes, read };
  } catch (error) {
    return explainOverrun(error);
  }
}

async function readTree(volume: Volume, check: CheckTotal): Promise<Omit<Ext4Disk, 'sizeBytes' | 'read'>> {
  let [entries, metadataBytes] = [0, 0];
  const countBytes: CountBytes = (bytes) => {
    metadataBytes += bytes;
    check('metadataBytes', metadataBytes);
  };
  const numbers = new Map<Inode, number>();
  const directoryBlocks = new Map<Directory, number>();
  const directoryNumbers = new Set<number>();
  const findDirectory = async (number: number, record: Buffer): Promise<FoundDirectory> => {
    if (directoryNumbers.has(number) || !hasType(record, 'directory'))
      throw unsupportedDisk('its directories are no tree');
    directoryNumbers.add(number);
    const attributes = await readAttributes(volume, record, countBytes);
    return { record, directory: { type: 'directory', attributes, children: new Map() } };
  };
  const leaves = new Map<number, Promise<Leaf | undefined>>();
  const files: RegularFile[] = [];
  const findLeaf = async (number: number, record: Buffer): Promise<Leaf | undefined> => {
    const reading = leaves.get(number) ?? readLeaf(volume, record, countBytes);
    leaves.set(number, reading);
    const leaf = await reading;
    if (leaf && ++leaf.links > MAX_LINKS) throw unsupportedDisk('a file has too many links');
    if (leaf?.type === 'file' && leaf.links === 1) files.push(leaf);
    return leaf;
  };

  const top = await findDirectory(ROOT_INODE, await volume.inodeRecord(ROOT_INODE));
  let level = [top];
  for (let depth = 0; level.length > 0; depth++) {
    check('pathDepth', depth);
    const below: FoundDirectory[] = [];
    await forEachConcurrent(level, CONCURRENT_DIRECTORIES, async ({ directory, record }) => {
      const extents = await readExtents(volume, record, countBytes);
      if (extents[0] && blocksIn(extents) === 1) directoryBlocks.set(directory, extents[0].start);
      for await (const [name, number] of readNames(volume, extents, countBytes)) {
        check('entries', ++entries);
        const childRecord = await volume.inodeRecord(number);
        const found = hasType(childRecord, 'directory') ? await findDirectory(number, childRecord) : undefined;
        if (found) below.push(found);
        const child = found?.directory ?? (await findLeaf(number, childRecord));
        if (!child) continue;
        const fault = directory.children.has(name) ? 'two entries' : unstorablePart(child);
        if (fault) throw unsupportedDisk(`${quoteName(name)} has ${fault}`);
        directory.children.set(name, child);
        numbers.set(child, number);
      }
    });
    level = below;
  }
  const rootFault = unstorablePart(top.directory);
  if (rootFault) throw unsupportedDisk(`its root has ${rootFault}`);
  return {
    root: top.directory,
    numbers,
    directoryBlocks,
    files: files.sort((a, b) => (a.extents[0]?.start ?? 0) - (b.extents[0]?.start ?? 0)),
  };
}

/** A hash tree's index blocks look like empty entries, so every directory can be read as a plain one. */
export async function* readNames(
  volume: Volume,
  extents: readonly Extent[],
  countBytes: CountBytes,
): AsyncGenerator<[ByteString, number]> {
  for (const { start, count } of extents) {
    for (let number = start; number < start + count; number++) {
      countBytes(256);
      const block = await volume.block(number);
      for (let at = 0; at < block.length; at += block.readUInt16LE(at + 4)) {
        const [inode, nameBytes] = [block.readUInt32LE(at), block.readUInt8(at + 6)];
        if (block.readUInt16LE(at + 4) < 8 + nameBytes) throw unsupportedDisk('a directory is damaged');
        const name = block.toString('latin1', at + 8, at + 8 + nameBytes);
        if (inode === 0 || name === '.' || name === '..') continue;
        if (!/^[^/\0]+$/.test(name)) throw unsupportedDisk('a name is empty, or holds a slash or a NUL');
        countBytes(nameBytes);
        yield [name, inode];
      }
    }
  }
}
