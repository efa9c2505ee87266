import { badInput, errorCode } from '../../core/index.js';
import { BLOCK_BYTES, DESCRIPTOR_BYTES, EXT4_MAGIC, SUPERBLOCK_OFFSET } from './constants.js';

export type ReadDisk = (offset: number, length: number) => Promise<Buffer>;

export const UNSUPPORTED_DISK = 'unsupported-disk';
export const UNCLEAN_DISK = 'unclean-disk';

const NEEDS_RECOVERY = 0x4;
const WIDE_DESCRIPTORS = 0x80;
/** filetype, extent, 64bit, flex_bg, metadata_csum_seed and large_dir. None changes how a tree is read. */
const KNOWN_FEATURES = 0x2 | 0x40 | WIDE_DESCRIPTORS | 0x200 | 0x2000 | 0x4000;
const BIGALLOC = 0x200;
const LEAST_INODE_BYTES = 128;

export function unsupportedDisk(fault: string): Error {
  const hint = 'Only a sound ext4 can be read, and changed if its blocks are 4 KiB. Check it with e2fsck.';
  return badInput(UNSUPPORTED_DISK, `The disk cannot be read as ext4: ${fault}.`, hint);
}

/** A `catch` handler. A length or an offset on the disk may lead past the end of the buffer that holds it. */
export function explainOverrun(error: unknown): never {
  const isOverrun = ['ERR_OUT_OF_RANGE', 'ERR_BUFFER_OUT_OF_BOUNDS'].includes(errorCode(error) ?? '');
  throw isOverrun ? unsupportedDisk('a record reaches past its end') : error;
}

/** The blocks and inodes of an ext4 file system. */
export class Volume {
  readonly blockBytes: number;
  readonly blockCount: number;
  /** Of the journal, if it may hold changes that the rest of the disk lacks. It is 0 for one on another device. */
  readonly dirtyJournalInode: number | undefined;
  readonly #inodeTables = new Map<number, Promise<number>>();

  private constructor(
    readonly read: ReadDisk,
    private readonly superblock: Buffer,
    sizeBytes: number,
  ) {
    this.blockBytes = 1024 * 2 ** superblock.readUInt32LE(24);
    this.blockCount = Math.floor(sizeBytes / this.blockBytes);
    this.dirtyJournalInode = superblock.readUInt32LE(96) & NEEDS_RECOVERY ? superblock.readUInt32LE(224) : undefined;
  }

  /** Undefined when the disk holds something else. */
  static async find(read: ReadDisk, sizeBytes: number): Promise<Volume | undefined> {
    const superblock = await read(SUPERBLOCK_OFFSET, 1024);
    if (superblock.length < 1024 || superblock.readUInt16LE(56) !== EXT4_MAGIC) return undefined;
    const volume = new Volume(read, superblock, sizeBytes);
    if (volume.blockBytes > BLOCK_BYTES) throw unsupportedDisk('its blocks are over 4 KiB');
    if (superblock.readUInt32LE(96) & ~(KNOWN_FEATURES | NEEDS_RECOVERY) || superblock.readUInt32LE(100) & BIGALLOC) {
      throw unsupportedDisk('it has features such as inline_data, meta_bg or bigalloc');
    }
    const inodeBytes = superblock.readUInt16LE(88);
    if (inodeBytes < LEAST_INODE_BYTES || inodeBytes > volume.blockBytes) {
      throw unsupportedDisk('its superblock is damaged');
    }
    return volume;
  }

  /** One that can be changed: its blocks are pages, and it is not mounted. */
  static async open(read: ReadDisk, sizeBytes: number): Promise<Volume> {
    const volume = await Volume.find(read, sizeBytes);
    if (!volume) throw unsupportedDisk('it has no superblock');
    if (volume.blockBytes !== BLOCK_BYTES) throw unsupportedDisk('its blocks are not 4 KiB');
    if (volume.dirtyJournalInode !== undefined) {
      throw badInput(
        UNCLEAN_DISK,
        'The disk was captured while it was mounted.',
        'Boot it once, to replay its journal.',
      );
    }
    return volume;
  }

  checkRun(start: number, count: number): void {
    if (start === 0 || start + count > this.blockCount) throw unsupportedDisk('a block lies outside it');
  }

  block(number: number): Promise<Buffer> {
    this.checkRun(number, 1);
    return this.read(number * this.blockBytes, this.blockBytes);
  }

  async inodeRecord(number: number): Promise<Buffer> {
    const { superblock } = this;
    const [inodesPerGroup, inodeBytes] = [superblock.readUInt32LE(40), superblock.readUInt16LE(88)];
    if (number === 0 || number > superblock.readUInt32LE(0) || inodesPerGroup === 0) {
      throw unsupportedDisk('an inode is out of range');
    }
    const group = Math.floor((number - 1) / inodesPerGroup);
    const finding = this.#inodeTables.get(group) ?? this.#descriptor(group).then((bytes) => bytes.readUInt32LE(8));
    this.#inodeTables.set(group, finding);
    return this.read((await finding) * this.blockBytes + ((number - 1) % inodesPerGroup) * inodeBytes, inodeBytes);
  }

  #descriptor(group: number): Promise<Buffer> {
    const { superblock, blockBytes } = this;
    const descriptorBytes =
      superblock.readUInt32LE(96) & WIDE_DESCRIPTORS ? superblock.readUInt16LE(254) : DESCRIPTOR_BYTES;
    // The descriptors start in the block after the superblock's.
    const first = (Math.floor(SUPERBLOCK_OFFSET / blockBytes) + 1) * blockBytes;
    return this.read(first + group * descriptorBytes, DESCRIPTOR_BYTES);
  }
}
