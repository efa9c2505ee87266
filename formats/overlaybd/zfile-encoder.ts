import { rawCrc32c } from '../crc32c.js';
import { type BlockCodec, blockCodec } from './block-codecs.js';
import {
  BLOCK_CRC_BYTES,
  BLOCK_CRC_SEED,
  encodeZFileRecord,
  ZFILE_RECORD_BYTES,
  type ZFileOptions,
} from './zfile-record.js';

/** Makes a ZFile from a stream: `header`, then what each `push` returned, then `tail`. */
export class ZFileEncoder {
  readonly #codec: BlockCodec;
  readonly #storedLengths: number[] = [];
  #partialBlock: Buffer = Buffer.alloc(0);
  #originalBytes = 0;
  #position = ZFILE_RECORD_BYTES;

  constructor(private readonly options: ZFileOptions) {
    this.#codec = blockCodec(options.compression);
  }

  push(bytes: Buffer): Buffer {
    this.#originalBytes += bytes.length;
    const pending = this.#partialBlock.length === 0 ? bytes : Buffer.concat([this.#partialBlock, bytes]);
    const wholeBytes = pending.length - (pending.length % this.options.blockBytes);
    this.#partialBlock = Buffer.from(pending.subarray(wholeBytes));
    return this.#encodeBlocks(pending.subarray(0, wholeBytes));
  }

  finish(): { header: Buffer; tail: Buffer } {
    const lastBlock = this.#encodeBlocks(this.#partialBlock);
    const index = Buffer.alloc(4 * this.#storedLengths.length);
    for (const [block, length] of this.#storedLengths.entries()) index.writeUInt32LE(length, 4 * block);
    const record = {
      ...this.options,
      firstBlockOffset: ZFILE_RECORD_BYTES,
      indexOffset: this.#position,
      blockCount: this.#storedLengths.length,
      originalBytes: this.#originalBytes,
      indexCrc: rawCrc32c(0, index),
    };
    return {
      header: encodeZFileRecord(record, 'header'),
      tail: Buffer.concat([lastBlock, index, encodeZFileRecord(record, 'trailer')]),
    };
  }

  #encodeBlocks(original: Buffer): Buffer {
    const { blockBytes, hasBlockCrcs } = this.options;
    const pieces: Buffer[] = [];
    for (let at = 0; at < original.length; at += blockBytes) {
      const compressed = this.#codec.compress(original.subarray(at, at + blockBytes));
      const crc = Buffer.allocUnsafe(hasBlockCrcs ? BLOCK_CRC_BYTES : 0);
      if (hasBlockCrcs) crc.writeUInt32LE(rawCrc32c(BLOCK_CRC_SEED, compressed));
      pieces.push(compressed, crc);
      this.#storedLengths.push(compressed.length + crc.length);
    }
    const stored = Buffer.concat(pieces);
    this.#position += stored.length;
    return stored;
  }
}
