import { badInput, formatSize, isAllZero, MiB } from '../../core/index.js';
import type { ByteStream } from './byte-stream.js';
import { type Attributes, type ByteString, damagedArchive, type Entry, type EntryBody, quoteName } from './entry.js';
import { headerPath, isTarHeader, numberField, TAR_BLOCK_BYTES, textField } from './header.js';
import { type PaxRecords, parseDecimal, parsePaxRecords, paxAttributes } from './pax.js';
import { readGnuSparseMap, readPaxSparseMap, sparseRanges } from './sparse.js';

const MAX_EXTENSION_BYTES = MiB;
/** Headers that describe no member: PAX local, Solaris, PAX global, GNU long name, GNU long link, volume label. */
const EXTENSION_TYPES = 'xXgLKV';
/** Links, devices, directories and FIFOs have no data, whatever their size field says. */
const DATALESS_TYPES = '123456';
const GLOBAL_KEYS = ['uid', 'gid', 'mtime'];

export interface TarOptions {
  /** Some image tools leave out the last padding and the end marker. Allow it where a digest vouches for the end. */
  mayLackEnd?: boolean;
}

/** Reads ustar, PAX and GNU archives. When a file is yielded, `input` stands at its data. */
export async function* readTar(input: ByteStream, options: TarOptions = {}): AsyncGenerator<Entry> {
  const globalRecords: PaxRecords = new Map();
  let records: PaxRecords = new Map();
  let extensionBytes = 0;
  for (let header = await readHeader(input, options); header; header = await readHeader(input, options)) {
    const type = String.fromCharCode(header.readUInt8(156));
    const statedSize = numberField(header, 124, 12);
    if (statedSize < 0) throw damagedArchive('damaged: a header holds a negative size');

    if (EXTENSION_TYPES.includes(type)) {
      extensionBytes += TAR_BLOCK_BYTES + statedSize;
      for (const [key, value] of await readExtension(input, type, statedSize, extensionBytes)) {
        // A global path or size would apply to every member, which no writer means.
        if (type !== 'g') records.set(key, value);
        else if (GLOBAL_KEYS.includes(key)) globalRecords.set(key, value);
      }
      continue;
    }

    const path = records.get('GNU.sparse.name') || records.get('path') || headerPath(header);
    const gnuMap = type === 'S' ? await readGnuSparseMap(header, input) : undefined;
    const paxSize = records.get('size');
    const dataEnd = input.position + (DATALESS_TYPES.includes(type) ? 0 : paxSize ? parseDecimal(paxSize) : statedSize);
    const attributes: Attributes = {
      ...headerAttributes(header),
      ...(globalRecords.size > 0 && paxAttributes(globalRecords)),
      ...(records.size > 0 && paxAttributes(records)),
    };
    const body = datalessBody(type, path, header, records);
    if (body) {
      yield { path, attributes, ...body };
    } else {
      const map = gnuMap ?? (await readPaxSparseMap(records, input));
      const length = dataEnd - input.position;
      const ranges = map ? sparseRanges(map, length) : length > 0 ? [{ offset: 0, length }] : [];
      const content = (): AsyncIterable<Buffer> => readContent(input, dataEnd, path);
      yield { path, attributes, type: 'file', size: map?.size ?? length, ranges, content };
    }
    await input.skipTo(padded(dataEnd));
    if (input.position < dataEnd) throw damagedArchive(`cut off in ${quoteName(path)}`);
    records = new Map();
    extensionBytes = 0;
  }
  if (records.size > 0) throw damagedArchive('cut off after an extended header');
}

function padded(position: number): number {
  return Math.ceil(position / TAR_BLOCK_BYTES) * TAR_BLOCK_BYTES;
}

async function readHeader(input: ByteStream, { mayLackEnd }: TarOptions): Promise<Buffer | undefined> {
  const position = input.position;
  const block = await input.read(TAR_BLOCK_BYTES);
  if (block.length === 0 && mayLackEnd) return undefined;
  if (block.length < TAR_BLOCK_BYTES) throw damagedArchive(`cut off at byte ${input.position}`);
  if (isTarHeader(block)) return block;
  if (isAllZero(block) && isAllZero(await input.read(TAR_BLOCK_BYTES))) return undefined;
  throw damagedArchive(`damaged: there is no valid tar header at byte ${position}`);
}

async function readExtension(input: ByteStream, type: string, size: number, totalBytes: number): Promise<PaxRecords> {
  if (totalBytes > MAX_EXTENSION_BYTES) {
    const message = `An entry's extended headers are over the limit of ${formatSize(MAX_EXTENSION_BYTES)}.`;
    throw badInput('over-limit', message, 'Check that the archive is not damaged.');
  }
  const bytes = await input.read(size);
  if (bytes.length < size) throw damagedArchive('cut off in an extended header');
  await input.skipTo(padded(input.position));
  if (type === 'L' || type === 'K') return new Map([[type === 'L' ? 'path' : 'linkpath', textField(bytes, 0, size)]]);
  return type === 'V' ? new Map() : parsePaxRecords(bytes);
}

function headerAttributes(header: Buffer): Attributes {
  return {
    mode: numberField(header, 100, 8) & 0o7777,
    uid: numberField(header, 108, 8),
    gid: numberField(header, 116, 8),
    mtimeSeconds: numberField(header, 136, 12),
    mtimeNanoseconds: 0,
  };
}

/** Undefined for a file. */
function datalessBody(type: string, path: ByteString, header: Buffer, records: PaxRecords): EntryBody | undefined {
  switch (type) {
    case '\0':
    case '0':
    case '7':
    case 'S':
      // Before ustar, a closing slash was all that marked a directory.
      return path.endsWith('/') ? { type: 'directory' } : undefined;
    case '1':
    case '2':
      return {
        type: type === '1' ? 'hard-link' : 'symlink',
        target: records.get('linkpath') || textField(header, 157, 100),
      };
    case '3':
    case '4':
      return {
        type: type === '3' ? 'character-device' : 'block-device',
        major: numberField(header, 329, 8),
        minor: numberField(header, 337, 8),
      };
    case '5':
    case 'D':
      return { type: 'directory' };
    case '6':
      return { type: 'fifo' };
    default:
      throw badInput(
        'unsupported-entry',
        `${quoteName(path)} has the unknown tar type ${JSON.stringify(type)}.`,
        'Make the archive again in the PAX or GNU format, as one volume.',
      );
  }
}

async function* readContent(input: ByteStream, end: number, path: ByteString): AsyncGenerator<Buffer> {
  while (input.position < end) {
    const piece = await input.readSome(end - input.position);
    if (piece.length === 0) throw damagedArchive(`cut off in ${quoteName(path)}`);
    yield piece;
  }
}
