import type { ByteRange } from '../../core/index.js';
import { damagedLayer } from './errors.js';

const BLOCK_BYTES = 512;
const [SIZE_AT, CHECKSUM_AT, TYPE_AT, MAGIC_AT] = [124, 148, 156, 257];
/** A PAX header, its records and the member's header. overlaybd allows the records one block. */
export const WRAPPER_HEAD_BYTES = 3 * BLOCK_BYTES;

function readOctal(header: Buffer, at: number, length: number): number {
  const digits = /^ *([0-7]*)[ \0]*$/.exec(header.toString('latin1', at, at + length))?.[1];
  return digits === undefined ? Number.NaN : Number.parseInt(`0${digits}`, 8);
}

function checksumOf(header: Uint8Array | Int8Array): number {
  let sum = 0;
  for (let at = 0; at < BLOCK_BYTES; at++) sum += at >= CHECKSUM_AT && at < TYPE_AT ? 0x20 : (header[at] ?? 0);
  return sum;
}

function isTarHeader(header: Buffer): boolean {
  if (header.length < BLOCK_BYTES || header.toString('latin1', MAGIC_AT, MAGIC_AT + 5) !== 'ustar') return false;
  const signed = new Int8Array(header.buffer, header.byteOffset, BLOCK_BYTES);
  return [checksumOf(header), checksumOf(signed)].includes(readOctal(header, CHECKSUM_AT, 8));
}

function firstMember(head: Buffer): ByteRange {
  if (head.toString('latin1', TYPE_AT, TYPE_AT + 1) !== 'x') {
    return { offset: BLOCK_BYTES, length: readOctal(head, SIZE_AT, 12) };
  }
  const member = head.subarray(2 * BLOCK_BYTES);
  if (!isTarHeader(member)) throw damagedLayer('its tar wrapper has no member after the PAX header');
  const paxSize = /(?:^|\n)\d+ size=(\d+)\n/.exec(head.toString('latin1', BLOCK_BYTES, 2 * BLOCK_BYTES))?.[1];
  return { offset: WRAPPER_HEAD_BYTES, length: Number(paxSize) || readOctal(member, SIZE_AT, 12) };
}

/** Where the layer lies in a blob that starts with `head`. A blob that is no tar is its own payload. */
export function findPayload(head: Buffer, blobBytes: number): ByteRange {
  if (!isTarHeader(head)) return { offset: 0, length: blobBytes };
  const payload = firstMember(head);
  if (!(payload.offset + payload.length <= blobBytes)) throw damagedLayer('its tar wrapper is cut short');
  return payload;
}

function encodeHeader(name: string, type: string, size: number): Buffer {
  const header = Buffer.alloc(BLOCK_BYTES);
  const writeOctal = (value: number, at: number, digits: number): number =>
    header.write(value.toString(8).padStart(digits, '0'), at, 'latin1');
  header.write(name);
  writeOctal(0o644, 100, 7);
  for (const ownerAt of [108, 116]) writeOctal(0, ownerAt, 7);
  writeOctal(size, SIZE_AT, 11);
  writeOctal(0, 136, 11);
  header.write(type, TYPE_AT);
  header.write('ustar\x0000', MAGIC_AT, 'latin1');
  writeOctal(checksumOf(header), CHECKSUM_AT, 6);
  header.write(' ', CHECKSUM_AT + 7);
  return header;
}

/** What goes before and after a payload. The member's name is the one that overlaybd's snapshotter looks for. */
export function encodeWrapper(payloadBytes: number): { head: Buffer; tail: Buffer } {
  // A record counts its own length, which here always takes two digits.
  const field = ` size=${payloadBytes}\n`;
  const record = `${field.length + 2}${field}`;
  const head = Buffer.alloc(WRAPPER_HEAD_BYTES);
  encodeHeader('overlaybd.pax', 'x', record.length).copy(head);
  head.write(record, BLOCK_BYTES);
  encodeHeader('overlaybd.commit', '0', 0).copy(head, 2 * BLOCK_BYTES);
  const paddingBytes = (BLOCK_BYTES - (payloadBytes % BLOCK_BYTES)) % BLOCK_BYTES;
  return { head, tail: Buffer.alloc(paddingBytes + 2 * BLOCK_BYTES) };
}
