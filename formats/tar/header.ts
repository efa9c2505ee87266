import { type ByteString, damagedArchive } from './entry.js';

export const TAR_BLOCK_BYTES = 512;
export const CHECKSUM_OFFSET = 148;
export const CHECKSUM_BYTES = 8;

export function textField(block: Buffer, offset: number, length: number): ByteString {
  let end = offset;
  while (end < offset + length && block[end]) end++;
  return block.toString('latin1', offset, end);
}

/** NaN when the field holds anything else. */
export function parseOctal(block: Buffer, offset: number, length: number): number {
  const digits = /^[ \0]*([0-7]*)(?: *$| *\0)/.exec(block.toString('latin1', offset, offset + length))?.[1];
  return digits === undefined ? Number.NaN : Number.parseInt(digits || '0', 8);
}

/** Octal text, or GNU's base 256 when the first bit is set. */
export function numberField(block: Buffer, offset: number, length: number): number {
  const value =
    block.readUInt8(offset) & 0x80
      ? Number(BigInt.asIntN(length * 8 - 1, BigInt(`0x${block.toString('hex', offset, offset + length)}`)))
      : parseOctal(block, offset, length);
  if (!Number.isSafeInteger(value)) throw damagedArchive('damaged: a header holds a bad number');
  return value;
}

/** Tar has no reliable magic number, so a header is known by its checksum. Some writers summed signed bytes. */
export function isTarHeader(block: Buffer): boolean {
  if (block.length < TAR_BLOCK_BYTES) return false;
  let sum = 0;
  let highBytes = 0;
  for (let at = 0; at < TAR_BLOCK_BYTES; at++) {
    const byte = at >= CHECKSUM_OFFSET && at < CHECKSUM_OFFSET + CHECKSUM_BYTES ? 0x20 : (block[at] ?? 0);
    sum += byte;
    highBytes += byte >> 7;
  }
  const stated = parseOctal(block, CHECKSUM_OFFSET, CHECKSUM_BYTES);
  return stated === sum || stated === sum - 256 * highBytes;
}

export function headerPath(block: Buffer): ByteString {
  const name = textField(block, 0, 100);
  // GNU headers ("ustar ") keep times where POSIX keeps the prefix, and star shortens it.
  if (textField(block, 257, 6) !== 'ustar') return name;
  const prefix = textField(block, 345, textField(block, 508, 4) === 'tar' ? 131 : 155);
  return prefix === '' ? name : `${prefix}/${name}`;
}
