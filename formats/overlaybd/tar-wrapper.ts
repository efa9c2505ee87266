import type { ByteRange } from '../../core/index.js';
import { isTarHeader, parseOctal, TAR_BLOCK_BYTES } from '../tar/header.js';
import { damagedLayer } from './errors.js';

const [SIZE_AT, CHECKSUM_AT, TYPE_AT, MAGIC_AT] = [124, 148, 156, 257];
/** A PAX header, its records and the member's header. overlaybd allows the records one block. */
export const WRAPPER_HEAD_BYTES = 3 * TAR_BLOCK_BYTES;

function isUstarHeader(header: Buffer): boolean {
  return header.toString('latin1', MAGIC_AT, MAGIC_AT + 5) === 'ustar' && isTarHeader(header);
}

function firstMember(head: Buffer): ByteRange {
  if (head.toString('latin1', TYPE_AT, TYPE_AT + 1) !== 'x') {
    return { offset: TAR_BLOCK_BYTES, length: parseOctal(head, SIZE_AT, 12) };
  }
  const member = head.subarray(2 * TAR_BLOCK_BYTES);
  if (!isUstarHeader(member)) throw damagedLayer('its tar wrapper has no member after the PAX header');
  const paxSize = /(?:^|\n)\d+ size=(\d+)\n/.exec(head.toString('latin1', TAR_BLOCK_BYTES, 2 * TAR_BLOCK_BYTES))?.[1];
  return { offset: WRAPPER_HEAD_BYTES, length: Number(paxSize) || parseOctal(member, SIZE_AT, 12) };
}

/** Where the layer lies in a blob that starts with `head`. A blob that is no tar is its own payload. */
export function findPayload(head: Buffer, blobBytes: number): ByteRange {
  if (!isUstarHeader(head)) return { offset: 0, length: blobBytes };
  const payload = firstMember(head);
  if (!(payload.offset + payload.length <= blobBytes)) throw damagedLayer('its tar wrapper is cut short');
  return payload;
}

function encodeHeader(name: string, type: string, size: number): Buffer {
  const header = Buffer.alloc(TAR_BLOCK_BYTES);
  const writeOctal = (value: number, at: number, digits: number): number =>
    header.write(value.toString(8).padStart(digits, '0'), at, 'latin1');
  header.write(name);
  writeOctal(0o644, 100, 7);
  for (const ownerAt of [108, 116]) writeOctal(0, ownerAt, 7);
  writeOctal(size, SIZE_AT, 11);
  writeOctal(0, 136, 11);
  header.write(type, TYPE_AT);
  header.write('ustar\x0000', MAGIC_AT, 'latin1');
  // The checksum's own field counts as spaces.
  const checksum = header.fill(' ', CHECKSUM_AT, TYPE_AT).reduce((sum, byte) => sum + byte, 0);
  writeOctal(checksum, CHECKSUM_AT, 6);
  header.writeUInt8(0, CHECKSUM_AT + 6);
  return header;
}

/** What goes before and after a payload. The member's name is the one that overlaybd's snapshotter looks for. */
export function encodeWrapper(payloadBytes: number): { head: Buffer; tail: Buffer } {
  // A record counts its own length, which here always takes two digits.
  const field = ` size=${payloadBytes}\n`;
  const record = `${field.length + 2}${field}`;
  const head = Buffer.alloc(WRAPPER_HEAD_BYTES);
  encodeHeader('overlaybd.pax', 'x', record.length).copy(head);
  head.write(record, TAR_BLOCK_BYTES);
  encodeHeader('overlaybd.commit', '0', 0).copy(head, 2 * TAR_BLOCK_BYTES);
  const paddingBytes = (TAR_BLOCK_BYTES - (payloadBytes % TAR_BLOCK_BYTES)) % TAR_BLOCK_BYTES;
  return { head, tail: Buffer.alloc(paddingBytes + 2 * TAR_BLOCK_BYTES) };
}
