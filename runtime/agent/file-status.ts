import { brokenProtocol } from './errors.js';
import type { FieldReader } from './wire.js';

/** The type bits of a mode. */
export const FILE_TYPES = {
  fifo: 0o010000,
  'character-device': 0o020000,
  directory: 0o040000,
  'block-device': 0o060000,
  file: 0o100000,
  symlink: 0o120000,
  socket: 0o140000,
} as const;

export type FileType = keyof typeof FILE_TYPES;

const TYPES_BY_BITS = new Map(Object.entries(FILE_TYPES).map(([type, bits]) => [Number(bits), type as FileType]));
const MAX_NAME_BYTES = 255;

export interface FileStatus {
  type: FileType;
  /** Permission bits, with setuid, setgid and sticky. */
  mode: number;
  uid: number;
  gid: number;
  linkCount: number;
  size: number;
  modifiedNs: bigint;
  /** Equal for hard links to one file. */
  identity: string;
  device: { major: number; minor: number };
  /** Empty unless it is a symbolic link. */
  linkTarget: Buffer;
}

export interface DirectoryEntry extends FileStatus {
  /** Bytes, since a name need not be UTF-8. Checked to be one plain path segment. */
  name: Buffer;
}

export function readStatus(fields: FieldReader): FileStatus {
  const mode = fields.u32();
  return {
    // Anonymous inodes, reached through /proc, have no type bits.
    type: TYPES_BY_BITS.get(mode & 0o170000) ?? 'socket',
    mode: mode & 0o7777,
    uid: fields.u32(),
    gid: fields.u32(),
    linkCount: fields.u32(),
    size: fields.size(),
    modifiedNs: fields.i64() * 1_000_000_000n + BigInt(fields.u32(999_999_999)),
    identity: `${fields.i64()}:${fields.i64()}`,
    device: { major: fields.u32(), minor: fields.u32() },
    linkTarget: fields.rawText(),
  };
}

export function readEntry(fields: FieldReader): DirectoryEntry {
  const status = readStatus(fields);
  const name = fields.rawText();
  if (name.length > MAX_NAME_BYTES || /^\.{0,2}$|\//.test(name.toString('latin1'))) {
    throw brokenProtocol('a directory entry has an impossible name');
  }
  return { ...status, name };
}

export interface GuestUser {
  uid: number;
  gid: number;
  /** Both names are empty when the image has no entry for the number. */
  name: string;
  groupName: string;
  home: string;
}

export function readUser(fields: FieldReader): GuestUser {
  return { uid: fields.u32(), gid: fields.u32(), name: fields.text(), groupName: fields.text(), home: fields.text() };
}
