import { type ByteRange, badInput } from '../../core/index.js';
import type { ByteStream } from './byte-stream.js';
import { damagedArchive } from './entry.js';
import { numberField, TAR_BLOCK_BYTES } from './header.js';
import { type PaxRecords, parseDecimal } from './pax.js';

const MAX_FRAGMENTS = 1_000_000;
const GNU_FRAGMENT_BYTES = 24;

/** A sparse file's size, and its fragments as offset, length, offset, length... */
export interface SparseMap {
  size: number;
  numbers: number[];
}

function checkFragmentCount(count: number): void {
  if (count <= MAX_FRAGMENTS) return;
  throw badInput('over-limit', `A sparse file has over ${MAX_FRAGMENTS} fragments.`, 'Archive it without --sparse.');
}

async function readMapBlock(input: ByteStream): Promise<Buffer> {
  const block = await input.read(TAR_BLOCK_BYTES);
  if (block.length < TAR_BLOCK_BYTES) throw damagedArchive('cut off in the map of a sparse file');
  return block;
}

/** The old GNU format: four fragments in the header, and 21 in each block that extends it. */
export async function readGnuSparseMap(header: Buffer, input: ByteStream): Promise<SparseMap> {
  const numbers: number[] = [];
  for (let table = header.subarray(386, 483); ; table = (await readMapBlock(input)).subarray(0, 505)) {
    for (let at = 0; at + GNU_FRAGMENT_BYTES < table.length && table[at] !== 0; at += GNU_FRAGMENT_BYTES) {
      numbers.push(numberField(table, at, 12), numberField(table, at + 12, 12));
    }
    checkFragmentCount(numbers.length / 2);
    if (table.at(-1) === 0) return { size: numberField(header, 483, 12), numbers };
  }
}

/** PAX formats 0.0 and 0.1 keep the map in the records, and 1.0 as lines of text before the data. */
export async function readPaxSparseMap(records: PaxRecords, input: ByteStream): Promise<SparseMap | undefined> {
  const sizeText = records.get('GNU.sparse.realsize') ?? records.get('GNU.sparse.size');
  if (sizeText === undefined) return undefined;
  const size = parseDecimal(sizeText);
  if (records.get('GNU.sparse.major') !== '1') {
    const map = records.get('GNU.sparse.map');
    return { size, numbers: map ? map.split(',').map(parseDecimal) : [] };
  }
  const numbers: number[] = [];
  let count: number | undefined;
  for (let rest = ''; count === undefined || numbers.length < 2 * count; ) {
    if (rest.length > 20) throw damagedArchive('damaged: the map of a sparse file is malformed');
    const lines = (rest + (await readMapBlock(input)).toString('latin1')).split('\n');
    rest = lines.pop() ?? '';
    for (const line of lines) {
      if (count === undefined) count = parseDecimal(line);
      else if (numbers.length < 2 * count) numbers.push(parseDecimal(line));
    }
    checkFragmentCount(count ?? 0);
  }
  return { size, numbers };
}

export function sparseRanges({ size, numbers }: SparseMap, storedBytes: number): ByteRange[] {
  const ranges: ByteRange[] = [];
  let end = 0;
  let totalBytes = 0;
  for (let at = 0; at < numbers.length; at += 2) {
    const [offset = -1, length = -1] = numbers.slice(at, at + 2);
    if (offset < end || length < 0) throw damagedArchive('damaged: the fragments of a sparse file are out of order');
    if (length > 0) ranges.push({ offset, length });
    end = offset + length;
    totalBytes += length;
  }
  if (end > size || totalBytes !== storedBytes) throw damagedArchive('damaged: a sparse file does not match its map');
  return ranges;
}
