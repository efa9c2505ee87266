// Rows as text, and the checksummed blocks in which they lie in files.
import { KiB, MiB } from '../../core/index.js';
import { decodeDocument, encodeDocument, ifReadable, ROW_BLOCK } from '../../formats/index.js';
import type { LocalFile } from './local-files.js';

const BLOCK_BYTES = 16 * KiB;
const LENGTH_BYTES = 4;
const MAX_KEPT_BLOCK_BYTES = 64 * MiB;

/** A value is plain JSON. */
export type Row<T> = readonly [key: string, value: T];

/** Lines sort as their keys do, since NUL is the lowest character. */
export function lineOf(key: string, value: unknown): string {
  return [key, JSON.stringify(value)].join('\0');
}

export function* rowsOf<T>(lines: Iterable<string>): Generator<Row<T>> {
  for (const line of lines) {
    const end = line.lastIndexOf('\0');
    yield [line.slice(0, end), JSON.parse(line.slice(end + 1))];
  }
}

/** Each block is a length and a document. */
export function* encodeBlocks(lines: Iterable<string>): Generator<Buffer> {
  const rows: string[] = [];
  let heldBytes = 0;
  const takeBlock = (): Buffer => {
    const block = Buffer.concat([Buffer.alloc(LENGTH_BYTES), encodeDocument(ROW_BLOCK, { rows: rows.splice(0) })]);
    block.writeUInt32LE(block.length - LENGTH_BYTES);
    heldBytes = 0;
    return block;
  };
  for (const line of lines) {
    rows.push(line);
    heldBytes += line.length;
    if (heldBytes >= BLOCK_BYTES) yield takeBlock();
  }
  if (rows.length > 0) yield takeBlock();
}

export function decodeBlock(block: Buffer): string[] {
  return decodeDocument(ROW_BLOCK, block.subarray(LENGTH_BYTES)).rows;
}

/** The lines of a kept file, up to the first block that is cut, damaged or of a later release. */
export function* soundLinesOf(file: LocalFile): Generator<string> {
  for (let offset = 0; ; ) {
    const head = file.read({ offset, length: LENGTH_BYTES });
    if (head.length < LENGTH_BYTES || head.readUInt32LE() > MAX_KEPT_BLOCK_BYTES) return;
    const block = file.read({ offset, length: LENGTH_BYTES + head.readUInt32LE() });
    const lines = ifReadable(() => decodeBlock(block));
    if (!lines) return;
    yield* lines;
    offset += block.length;
  }
}
