// A layer's entries without their data. Applied again, they give the tree and the layout that the layer gave.
import { type ByteRange, PAGE_BYTES } from '../../core/index.js';
import { checkHeader, encodeHeader, HEADER_BYTES, malformed, type ObjectFormat } from '../snapshot/index.js';
import type { Attributes, ByteString, Entry, EntryBody } from './entry.js';

const ENTRY_LIST: ObjectFormat = { noun: "list of a layer's entries", magic: 'SYEL', version: 1 };
/** The header is followed by the list's length with them, and by the checksum of the layout. */
const ENTRIES_AT = HEADER_BYTES + 8;
const TYPES = ['file', 'directory', 'hard-link', 'symlink', 'character-device', 'block-device', 'fifo'] as const;
const MAX_NUMBER_BYTES = 8;

export class EntryListEncoder {
  #bytes = Buffer.alloc(16 * PAGE_BYTES);
  #length = ENTRIES_AT;
  #lastPath = '';

  add(entry: Entry): void {
    const { path, attributes } = entry;
    let shared = 0;
    while (shared < path.length && path.charCodeAt(shared) === this.#lastPath.charCodeAt(shared)) shared++;
    this.#lastPath = path;
    this.#number(shared);
    this.#text(path.slice(shared));
    const { mode, uid, gid, mtimeSeconds, mtimeNanoseconds, xattrs } = attributes;
    for (const value of [mode, uid, gid, mtimeSeconds, mtimeNanoseconds, xattrs?.size ?? 0]) this.#number(value);
    for (const pair of xattrs ?? []) for (const text of pair) this.#text(text);
    this.#number(TYPES.indexOf(entry.type));
    if (entry.type === 'file') {
      this.#number(entry.size);
      this.#number(entry.ranges.length);
      for (const { offset, length } of entry.ranges) {
        this.#number(offset);
        this.#number(entry.size - length);
      }
    } else if ('target' in entry) this.#text(entry.target);
    else if ('major' in entry) for (const value of [entry.major, entry.minor]) this.#number(value);
  }

  /** In whole pages, so that the next layer's list can follow without changing any. */
  finish(layoutChecksum: number): Buffer {
    encodeHeader(ENTRY_LIST).copy(this.#bytes);
    this.#bytes.writeUInt32LE(this.#length, HEADER_BYTES);
    this.#bytes.writeUInt32LE(layoutChecksum, HEADER_BYTES + 4);
    return this.#bytes.subarray(0, wholePages(this.#length));
  }

  #reserve(count: number): void {
    if (this.#length + count > this.#bytes.length)
      this.#bytes = Buffer.concat([this.#bytes], 2 * wholePages(this.#length + count));
  }

  /** Seven bits a byte, lowest first. The first byte gives one of them to the sign. */
  #number(value: number): void {
    this.#reserve(MAX_NUMBER_BYTES);
    let rest = Math.abs(value);
    let byte = (rest % 64) + (value < 0 ? 64 : 0);
    for (rest = Math.floor(rest / 64); rest > 0; rest = Math.floor(rest / 128)) {
      this.#bytes[this.#length++] = byte + 128;
      byte = rest % 128;
    }
    this.#bytes[this.#length++] = byte;
  }

  #text(text: ByteString): void {
    this.#number(text.length);
    this.#reserve(text.length);
    this.#length += this.#bytes.write(text, this.#length, 'latin1');
  }
}

const wholePages = (length: number): number => Math.ceil(length / PAGE_BYTES) * PAGE_BYTES;

/** Reads lists that follow one another. The content of their files cannot be read. */
export function* decodeEntryLists(bytes: Buffer): Generator<{ entries: Iterable<Entry>; layoutChecksum: number }> {
  for (let rest = bytes; rest.length > 0; ) {
    checkHeader(ENTRY_LIST, rest);
    const length = rest.length < ENTRIES_AT ? 0 : rest.readUInt32LE(HEADER_BYTES);
    if (length < ENTRIES_AT || length > rest.length) throw malformed(ENTRY_LIST.noun, 'is cut short');
    yield {
      entries: decodeEntries(rest.subarray(ENTRIES_AT, length)),
      layoutChecksum: rest.readUInt32LE(HEADER_BYTES + 4),
    };
    rest = rest.subarray(wholePages(length));
  }
}

function content(): never {
  throw new Error('A list of entries holds no data.');
}

function* decodeEntries(bytes: Buffer): Generator<Entry> {
  let at = 0;
  const byte = (): number => {
    const value = bytes[at++];
    if (value === undefined) throw malformed(ENTRY_LIST.noun, 'is cut short');
    return value;
  };
  const number = (): number => {
    const first = byte();
    let value = first & 63;
    for (let last = first, scale = 64; last >= 128; scale *= 128) {
      last = byte();
      value += (last & 127) * scale;
    }
    return first & 64 ? -value : value;
  };
  const text = (): ByteString => {
    const length = number();
    if (!(length >= 0 && at + length <= bytes.length)) throw malformed(ENTRY_LIST.noun, 'is cut short');
    at += length;
    return bytes.toString('latin1', at - length, at);
  };
  const body = (): EntryBody => {
    const type = TYPES[number()];
    if (type === undefined) throw malformed(ENTRY_LIST.noun, 'has an unknown type');
    if (type === 'directory' || type === 'fifo') return { type };
    if (type === 'hard-link' || type === 'symlink') return { type, target: text() };
    if (type !== 'file') return { type, major: number(), minor: number() };
    const size = number();
    const ranges: ByteRange[] = [];
    for (let left = number(); left > 0; left--) ranges.push({ offset: number(), length: size - number() });
    return { type, size, ranges, content };
  };
  for (let path = ''; at < bytes.length; ) {
    path = path.slice(0, number()) + text();
    const attributes: Attributes = {
      mode: number(),
      uid: number(),
      gid: number(),
      mtimeSeconds: number(),
      mtimeNanoseconds: number(),
    };
    const xattrs: Array<[ByteString, ByteString]> = [];
    for (let left = number(); left > 0; left--) xattrs.push([text(), text()]);
    if (xattrs.length > 0) attributes.xattrs = new Map(xattrs);
    yield { path, attributes, ...body() };
  }
}
