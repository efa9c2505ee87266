import { present } from '../../core/index.js';
import { rawCrc32c } from '../crc32c.js';
import { type BlockCodec, blockCodec } from './block-codecs.js';
import { type ByteSource, type ReadOptions, readNamedRange } from './byte-source.js';
import { damagedLayer, unsupportedLayer } from './errors.js';
import {
  BLOCK_CRC_BYTES,
  BLOCK_CRC_SEED,
  decodeZFileRecord,
  ZFILE_RECORD_BYTES,
  type ZFileRecord,
} from './zfile-record.js';

/** The jump table stays in memory. This many blocks of 4 KiB hold 128 GiB. */
const MAX_ZFILE_BLOCKS = 2 ** 25;

/** Where each block starts, and lastly where they end. */
async function readJumpTable(file: ByteSource, record: ZFileRecord, options?: ReadOptions): Promise<Float64Array> {
  const { blockCount, blockBytes } = record;
  if (blockCount !== Math.ceil(record.originalBytes / blockBytes)) {
    throw damagedLayer('its ZFile block count does not match its length');
  }
  if (blockCount > MAX_ZFILE_BLOCKS) throw unsupportedLayer(`a layer has more than ${MAX_ZFILE_BLOCKS} blocks`);
  const index = await readNamedRange(file, 'ZFile index', record.indexOffset, 4 * blockCount, options);
  if (record.indexCrc !== undefined && record.indexCrc !== rawCrc32c(0, index)) {
    throw damagedLayer('its ZFile index fails its checksum');
  }
  const starts = new Float64Array(blockCount + 1);
  let position = record.firstBlockOffset;
  for (let block = 0; block < blockCount; block++) {
    const storedBytes = index.readUInt32LE(4 * block);
    if (storedBytes <= (record.hasBlockCrcs ? BLOCK_CRC_BYTES : 0) || storedBytes > 2 * blockBytes) {
      throw damagedLayer(`ZFile block ${block} has the impossible length ${storedBytes}`);
    }
    starts[block] = position;
    position += storedBytes;
  }
  if (position !== record.indexOffset) throw damagedLayer('its ZFile blocks do not end where the index starts');
  starts[blockCount] = position;
  return starts;
}

/** The original bytes of a ZFile. Each read is one range of the file, and checks every block that it touches. */
export class ZFileReader implements ByteSource {
  readonly size: number;
  readonly hasBlockCrcs: boolean;
  readonly #codec: BlockCodec;

  private constructor(
    private readonly file: ByteSource,
    private readonly record: ZFileRecord,
    private readonly starts: Float64Array,
  ) {
    this.size = record.originalBytes;
    this.hasBlockCrcs = record.hasBlockCrcs;
    this.#codec = blockCodec(record.compression);
  }

  static async open(file: ByteSource, options?: ReadOptions): Promise<ZFileReader> {
    const readRecord = (offset: number): Promise<Buffer> =>
      readNamedRange(file, 'ZFile header', offset, ZFILE_RECORD_BYTES, options);
    const record = await decodeZFileRecord(await readRecord(0), () => readRecord(file.size - ZFILE_RECORD_BYTES));
    return new ZFileReader(file, record, await readJumpTable(file, record, options));
  }

  async read(offset: number, length: number, options?: ReadOptions): Promise<Buffer> {
    const { blockBytes } = this.record;
    const first = Math.floor(offset / blockBytes);
    const end = Math.ceil((offset + length) / blockBytes);
    const startOf = (block: number): number => present(this.starts[block]);
    const base = startOf(first);
    const stored = await this.file.read(base, startOf(end) - base, options);
    const original = Buffer.allocUnsafe(Math.min(end * blockBytes, this.size) - first * blockBytes);
    for (let block = first; block < end; block++) {
      const at = (block - first) * blockBytes;
      const storedBlock = stored.subarray(startOf(block) - base, startOf(block + 1) - base);
      this.#decodeBlock(block, storedBlock, original.subarray(at, at + blockBytes));
    }
    return original.subarray(offset % blockBytes, (offset % blockBytes) + length);
  }

  #decodeBlock(block: number, stored: Buffer, target: Buffer): void {
    const compressed = this.hasBlockCrcs ? stored.subarray(0, -BLOCK_CRC_BYTES) : stored;
    if (this.hasBlockCrcs && rawCrc32c(BLOCK_CRC_SEED, compressed) !== stored.readUInt32LE(compressed.length)) {
      throw damagedLayer(`ZFile block ${block} fails its checksum`);
    }
    let writtenBytes: number;
    try {
      writtenBytes = this.#codec.decompress(compressed, target);
    } catch (error) {
      throw damagedLayer(`ZFile block ${block} does not decompress`, error);
    }
    if (writtenBytes !== target.length) throw damagedLayer(`ZFile block ${block} is too short`);
  }
}
