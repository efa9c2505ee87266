import { readUint64 } from './byte-source.js';
import { damagedLayer } from './errors.js';

export const LSMT_RECORD_BYTES = 4096;

const MAGIC_HEX = '4c534d5400010200657e63d29444084ca2d2c8ec4fcfae8a';
/** An LSMT file is overlaybd's upper, and is sealed to become a layer. */
const FLAG = { header: 1, data: 2, sealed: 4 };
const AT = { size: 24, flags: 28, indexOffset: 32, entryCount: 40, diskBytes: 48, uuid: 56, parent: 93, version: 132 };
const NO_UUID = '00000000-0000-0000-0000-000000000000';

export interface LayerIdentity {
  /** The size of the whole virtual disk. */
  diskBytes: number;
  uuid: string;
  parentUuid?: string;
}

export interface IndexPlace {
  indexOffset: number;
  /** Padding entries included. */
  entryCount: number;
}

export function isLsmt(head: Buffer): boolean {
  return head.toString('hex', 0, MAGIC_HEX.length / 2) === MAGIC_HEX;
}

/** Only the trailer holds a layer's final values. */
export function decodeLsmtTrailer(trailer: Buffer): IndexPlace & { diskBytes: number } {
  const flags = trailer.readUInt8(AT.flags) & (FLAG.header | FLAG.data | FLAG.sealed);
  if (!isLsmt(trailer) || flags !== (FLAG.data | FLAG.sealed)) {
    throw damagedLayer('it has no sealed LSMT trailer, so it is cut short or still writable');
  }
  const diskBytes = readUint64(trailer, AT.diskBytes);
  if (!Number.isSafeInteger(diskBytes)) throw damagedLayer('its disk size is impossible');
  return {
    diskBytes,
    indexOffset: readUint64(trailer, AT.indexOffset),
    entryCount: readUint64(trailer, AT.entryCount),
  };
}

/** The trailer when the index's place is given, and otherwise the header. */
export function encodeLsmtRecord(identity: LayerIdentity, index?: IndexPlace): Buffer {
  const record = Buffer.alloc(LSMT_RECORD_BYTES);
  record.write(MAGIC_HEX, 'hex');
  record.writeUInt32LE(390, AT.size);
  record.writeUInt32LE(FLAG.data | FLAG.sealed | (index ? 0 : FLAG.header), AT.flags);
  record.writeBigUInt64LE(BigInt(index?.indexOffset ?? 0), AT.indexOffset);
  record.writeBigUInt64LE(BigInt(index?.entryCount ?? 0), AT.entryCount);
  record.writeBigUInt64LE(BigInt(identity.diskBytes), AT.diskBytes);
  record.write(identity.uuid.toUpperCase(), AT.uuid, NO_UUID.length, 'latin1');
  record.write((identity.parentUuid ?? NO_UUID).toUpperCase(), AT.parent, NO_UUID.length, 'latin1');
  record.set([1, 1], AT.version);
  return record;
}
