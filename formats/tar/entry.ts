import { type ByteRange, badInput } from '../../core/index.js';

/** Names need not be UTF-8, so they are held as one character for each byte (Node's `latin1`). */
export type ByteString = string;

export function toByteString(text: string): ByteString {
  return Buffer.from(text).toString('latin1');
}

export function fromByteString(bytes: ByteString): string {
  return Buffer.from(bytes, 'latin1').toString();
}

/** A name as it should stand in a message. */
export function quoteName(name: ByteString): string {
  return JSON.stringify(fromByteString(name.length > 200 ? `${name.slice(0, 200)}...` : name));
}

export interface Attributes {
  /** The twelve permission bits, without the type. */
  mode: number;
  uid: number;
  gid: number;
  mtimeSeconds: number;
  mtimeNanoseconds: number;
  xattrs?: ReadonlyMap<ByteString, ByteString> | undefined;
}

export interface FileData {
  size: number;
  /** The parts of the file that are not holes, in order. */
  ranges: readonly ByteRange[];
  /** The bytes of `ranges`, joined. In a stream of entries, read it before asking for the next. */
  content(): AsyncIterable<Buffer>;
}

export type SpecialFile =
  | { type: 'symlink'; target: ByteString }
  | { type: 'character-device' | 'block-device'; major: number; minor: number }
  | { type: 'fifo' };

export type EntryBody =
  ({ type: 'file' } & FileData) | { type: 'directory' } | { type: 'hard-link'; target: ByteString } | SpecialFile;

/** One member of an archive, or of anything else that is read as one. */
export type Entry = { path: ByteString; attributes: Attributes } & EntryBody;

/** In an image's layer, this and a name deletes that name from the layers below. */
export const WHITEOUT_PREFIX = '.wh.';

export const DAMAGED_ARCHIVE = 'damaged-archive';

export function damagedArchive(cause: string): Error {
  return badInput(DAMAGED_ARCHIVE, `The archive is ${cause}.`, 'Fetch or export it again.');
}

/** A path's names, with `.` and `..` worked out by spelling alone. `..` stops at the root. */
export function pathComponents(path: ByteString): ByteString[] {
  const names: ByteString[] = [];
  for (const name of path.split('/')) {
    if (name === '..') names.pop();
    else if (name !== '' && name !== '.') names.push(name);
  }
  return names;
}
