import { badInput } from '../../core/index.js';
import { BLOCK_BYTES, DESCRIPTOR_BYTES, EXT4_MAGIC, SUPERBLOCK_OFFSET } from './constants.js';

export type ReadDisk = (offset: number, length: number) => Promise<Buffer>;

export const UNSUPPORTED_DISK = 'unsupported-disk';
export const UNCLEAN_DISK = 'unclean-disk';

const NEEDS_RECOVERY = 0x4;
const WIDE_DESCRIPTORS = 0x80;
/** filetype, extent, 64bit, flex_bg, metadata_csum_seed and large_dir. None changes how a tree is read. */
const KNOWN_FEATURES = 0x2 | 0x40 | WIDE_DESCRIPTORS | 0x200 | 0x2000 | 0x4000;
const BIGALLOC = 0x200;

export function unsupportedDisk(fault: string): Error {
  const hint = 'Only a sound ext4 with 4 KiB blocks and extents can be changed. Start from an image instead.';
  return badInput(UNSUPPORTED_DISK, `The disk cannot be read as ext4: ${fault}.`, hint);
}

/** The blocks and inodes of an ext4 file system that is not mounted. */
export class Volume {
  private constructor(
    private readonly read: ReadDisk,
    private readonly superblock: Buffer,
    private readonly blockCount: number,
  ) {}

  static async open(read: ReadDisk, sizeBytes: number): Promise<Volume> {
    const superblock = await read(SUPERBLOCK_OFFSET, 1024);
    if (superblock.length < 1024 || superblock.readUInt16LE(56) !== EXT4_MAGIC) {
      throw unsupportedDisk('it has no superblock');
    }
    if (1024 << superblock.readUInt32LE(24) !== BLOCK_BYTES) throw unsupportedDisk('its blocks are not 4 KiB');
    const features = superblock.readUInt32LE(96);
    if (features & ~(KNOWN_FEATURES | NEEDS_RECOVERY) || superblock.readUInt32LE(100) & BIGALLOC) {
      throw unsupportedDisk('it has features such as inline_data, meta_bg or bigalloc');
    }
    if (features & NEEDS_RECOVERY) {
      throw badInput(
        UNCLEAN_DISK,
        'The disk was captured while it was mounted.',
        'Boot it once, to replay its journal.',
      );
    }
    return new Volume(read, superblock, Math.floor(sizeBytes / BLOCK_BYTES));
  }

  checkRun(start: number, count: number): void {
    if (start === 0 || start + count > this.blockCount) throw unsupportedDisk('a block lies outside it');
  }

  block(number: number): Promise<Buffer> {
    this.checkRun(number, 1);
    return this.read(number * BLOCK_BYTES, BLOCK_BYTES);
  }

  async inodeRecord(number: number): Promise<Buffer> {
    const { superblock } = this;
    const [inodesPerGroup, inodeBytes] = [superblock.readUInt32LE(40), superblock.readUInt16LE(88)];
    if (number > superblock.readUInt32LE(0) || inodesPerGroup === 0) throw unsupportedDisk('an inode is out of range');
    const descriptorBytes =
      superblock.readUInt32LE(96) & WIDE_DESCRIPTORS ? superblock.readUInt16LE(254) : DESCRIPTOR_BYTES;
    const group = Math.floor((number - 1) / inodesPerGroup);
    const table = (await this.read(BLOCK_BYTES + group * descriptorBytes, DESCRIPTOR_BYTES)).readUInt32LE(8);
    return this.read(table * BLOCK_BYTES + ((number - 1) % inodesPerGroup) * inodeBytes, inodeBytes);
  }
}
