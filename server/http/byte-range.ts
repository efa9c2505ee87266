import type { ByteRange } from '../../core/index.js';

/** Reads a Range header. Undefined unless it is one range of bytes, and of no length when that lies past `size`. */
export function parseByteRange(header: string | undefined, size: number): ByteRange | undefined {
  const [, first, last] = /^bytes=(?!-$)(\d*)-(\d*)$/i.exec(header?.trim() ?? '') ?? [];
  if (first === undefined) return undefined;
  const offset = first === '' ? Math.max(0, size - Number(last)) : Number(first);
  const end = first === '' || last === '' ? size : Math.min(size, Number(last) + 1);
  return { offset, length: Math.max(0, end - offset) };
}
