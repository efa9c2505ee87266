import { KiB } from '../../core/index.js';
import { rawCrc32c } from '../crc32c.js';
import type { BlockCompression } from './block-codecs.js';
import { readUint64 } from './byte-source.js';
import { damagedLayer, unsupportedLayer } from './errors.js';

export const ZFILE_RECORD_BYTES = 512;
export const BLOCK_CRC_BYTES = 4;
export const BLOCK_CRC_SEED = 100_007;

const MAGIC_HEX = '5a46696c6500010074756a692e79796640416c6962616261';
const FLAG = { header: 1, data: 2, finished: 4, rewritten: 8, checksummed: 16 };
const AT = {
  size: 24,
  digest: 28,
  flags: 32,
  indexOffset: 40,
  blockCount: 48,
  originalBytes: 56,
  indexCrc: 64,
  blockBytes: 72,
  algorithm: 76,
  usesDictionary: 78,
  dictionaryBytes: 84,
  hasBlockCrcs: 88,
};
const ALGORITHMS = [undefined, 'lz4', 'zstd'] as const;

export interface ZFileOptions {
  compression: BlockCompression;
  /** Uncompressed bytes in each block but the last. */
  blockBytes: number;
  hasBlockCrcs: boolean;
}

/** The values that a ZFile's header and trailer share. */
export interface ZFileRecord extends ZFileOptions {
  firstBlockOffset: number;
  indexOffset: number;
  blockCount: number;
  originalBytes: number;
  /** Absent from files written before late 2023. */
  indexCrc: number | undefined;
}

export function isZFile(head: Buffer): boolean {
  return head.toString('hex', 0, MAGIC_HEX.length / 2) === MAGIC_HEX;
}

// Old writers left stray memory in every unused place, so only single bits are ever tested.
function hasFlag(record: Buffer, flag: number): boolean {
  return (record.readUInt8(AT.flags) & flag) !== 0;
}

function digestOf(record: Buffer): number {
  return rawCrc32c(0, Buffer.from(record).fill(0, AT.digest, AT.digest + 4));
}

function checkRecord(record: Buffer, role: 'header' | 'trailer'): void {
  if (!isZFile(record) || hasFlag(record, FLAG.header) !== (role === 'header')) {
    throw damagedLayer(`its ZFile ${role} is missing`);
  }
  if (hasFlag(record, FLAG.checksummed) && digestOf(record) !== record.readUInt32LE(AT.digest)) {
    throw damagedLayer(`its ZFile ${role} fails its checksum`);
  }
}

/** The trailer is asked for only when the header was written before the final values were known. */
export async function decodeZFileRecord(header: Buffer, readTrailer: () => Promise<Buffer>): Promise<ZFileRecord> {
  checkRecord(header, 'header');
  let record = header;
  if (!hasFlag(header, FLAG.rewritten)) {
    record = await readTrailer();
    checkRecord(record, 'trailer');
    if (!hasFlag(record, FLAG.finished)) throw damagedLayer('its ZFile was never finished');
  }
  const algorithm = record.readUInt8(AT.algorithm);
  const compression = ALGORITHMS[algorithm];
  if (compression === undefined) throw unsupportedLayer(`its compression (${algorithm}) is neither LZ4 nor zstd`);
  if (record.readUInt8(AT.usesDictionary) !== 0) throw unsupportedLayer('it is compressed with a dictionary');
  const blockBytes = record.readUInt32LE(AT.blockBytes);
  if (blockBytes < 512 || blockBytes > 64 * KiB) throw damagedLayer(`its ZFile block size is ${blockBytes}`);
  return {
    compression,
    blockBytes,
    hasBlockCrcs: record.readUInt8(AT.hasBlockCrcs) !== 0,
    firstBlockOffset: ZFILE_RECORD_BYTES + record.readUInt32LE(AT.dictionaryBytes),
    indexOffset: readUint64(record, AT.indexOffset),
    blockCount: readUint64(record, AT.blockCount),
    originalBytes: readUint64(record, AT.originalBytes),
    indexCrc: hasFlag(record, FLAG.checksummed) ? record.readUInt32LE(AT.indexCrc) : undefined,
  };
}

export function encodeZFileRecord(values: ZFileRecord & { indexCrc: number }, role: 'header' | 'trailer'): Buffer {
  const record = Buffer.alloc(ZFILE_RECORD_BYTES);
  record.write(MAGIC_HEX, 'hex');
  record.writeUInt32LE(96, AT.size);
  const roleFlags = role === 'header' ? FLAG.header | FLAG.rewritten : FLAG.finished;
  record.writeUInt8(FLAG.data | FLAG.checksummed | roleFlags, AT.flags);
  record.writeBigUInt64LE(BigInt(values.indexOffset), AT.indexOffset);
  record.writeBigUInt64LE(BigInt(values.blockCount), AT.blockCount);
  record.writeBigUInt64LE(BigInt(values.originalBytes), AT.originalBytes);
  record.writeUInt32LE(values.indexCrc, AT.indexCrc);
  record.writeUInt32LE(values.blockBytes, AT.blockBytes);
  record.writeUInt8(ALGORITHMS.indexOf(values.compression), AT.algorithm);
  record.writeUInt8(values.hasBlockCrcs ? 1 : 0, AT.hasBlockCrcs);
  record.writeUInt32LE(digestOf(record), AT.digest);
  return record;
}
