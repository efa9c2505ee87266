import type { ByteRange } from '../../core/index.js';
import { HttpError } from './failures.js';

/** Reads a Range header. One that is not a single range of bytes is refused, since the whole may be terabytes. */
export function parseByteRange(header: string, size: number): ByteRange {
  const [, first = '', last = ''] = /^bytes=(\d*)-(\d*)$/i.exec(header.trim()) ?? [];
  const offset = first === '' ? Math.max(0, size - Number(last)) : Number(first);
  const end = first === '' || last === '' ? size : Math.min(size, Number(last) + 1);
  if (offset < end) return { offset, length: end - offset };
  const message = `That is not one range within ${size} bytes.`;
  throw new HttpError(416, 'bad-range', message, 'Write bytes=FIRST-LAST.', { 'content-range': `bytes */${size}` });
}
