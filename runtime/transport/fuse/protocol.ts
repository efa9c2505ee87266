// The messages of /dev/fuse, as <linux/fuse.h> lays them out. Only little-endian hosts are supported.
import { constants } from 'node:fs';
import { KiB, MiB, PAGE_BYTES } from '../../../core/index.js';

export const OPCODES = {
  lookup: 1,
  forget: 2,
  getattr: 3,
  setattr: 4,
  symlink: 6,
  mknod: 8,
  mkdir: 9,
  unlink: 10,
  rename: 12,
  link: 13,
  open: 14,
  read: 15,
  write: 16,
  statfs: 17,
  release: 18,
  init: 26,
  opendir: 27,
  readdir: 28,
  releasedir: 29,
  create: 35,
  interrupt: 36,
  destroy: 38,
  batchForget: 42,
  fallocate: 43,
  rename2: 45,
  lseek: 46,
} as const;

export const ROOT_INODE = 1;
export const SEEK_DATA = 3;

const MAX_READ_BYTES = MiB;
/** Every other request waits while a write is copied in. */
const MAX_WRITE_BYTES = 256 * KiB;
/** The kernel refuses a read of the device that could not take its largest message. */
export const MAX_REQUEST_BYTES = MAX_WRITE_BYTES + 8 * KiB;

const REQUEST_HEADER_BYTES = 40;
const WRITE_HEADER_BYTES = 40;
const VERSION = { major: 7, minor: 31 };
const [ASYNC_READ, BIG_WRITES, PARALLEL_DIROPS, MAX_PAGES] = [1 << 0, 1 << 5, 1 << 18, 1 << 22];
const [FOPEN_KEEP_CACHE, FOPEN_NOFLUSH] = [1 << 1, 1 << 5];
/** The most there can be. At the limit, one guest that waits for the store would block the read-ahead of all. */
const MAX_BACKGROUND_REQUESTS = 0xffff;
/** A name or an attribute never changes, so the kernel need not ask twice. */
const VALID_SECONDS = 2 ** 31;

export interface Request {
  opcode: number;
  unique: bigint;
  inode: number;
  uid: number;
  /** The thread that waits for the reply. */
  pid: number;
  /** A write's is valid until it is answered, and any other only until the next request is read. */
  body: Buffer;
}

export interface Attributes {
  inode: number;
  size: number;
  mode: number;
  timeSeconds: number;
}

function readNumber(bytes: Buffer, at: number): number {
  return bytes.readUInt32LE(at) + bytes.readUInt32LE(at + 4) * 2 ** 32;
}

function writeNumber(bytes: Buffer, value: number, at: number): void {
  bytes.writeBigUInt64LE(BigInt(value), at);
}

export function decodeRequest(message: Buffer): Request {
  return {
    opcode: message.readUInt32LE(4),
    unique: message.readBigUInt64LE(8),
    inode: readNumber(message, 16),
    uid: message.readUInt32LE(24),
    pid: message.readUInt32LE(32),
    body: message.subarray(REQUEST_HEADER_BYTES, message.readUInt32LE(0)),
  };
}

export function decodeName(body: Buffer): string {
  return body.toString('utf8', 0, body.indexOf(0));
}

/** Read, readdir, write and lseek all begin with a handle, an offset and one 32-bit argument. */
export function decodePosition(body: Buffer): [offset: number, lengthOrWhence: number] {
  return [readNumber(body, 8), body.readUInt32LE(16)];
}

export function decodeWrite(body: Buffer): [offset: number, bytes: Buffer] {
  const [offset, length] = decodePosition(body);
  return [offset, body.subarray(WRITE_HEADER_BYTES, WRITE_HEADER_BYTES + length)];
}

export function encodeReplyHeader(unique: bigint, errno: number, bodyBytes: number): Buffer {
  const header = Buffer.allocUnsafe(16);
  header.writeUInt32LE(header.length + bodyBytes, 0);
  header.writeInt32LE(-errno, 4);
  header.writeBigUInt64LE(unique, 8);
  return header;
}

export function encodeInit(request: Buffer, readAheadBytes: number): Buffer {
  const reply = Buffer.alloc(64);
  reply.writeUInt32LE(VERSION.major, 0);
  reply.writeUInt32LE(VERSION.minor, 4);
  reply.writeUInt32LE(readAheadBytes, 8);
  reply.writeUInt32LE(request.readUInt32LE(12) & (ASYNC_READ | BIG_WRITES | PARALLEL_DIROPS | MAX_PAGES), 12);
  reply.writeUInt16LE(MAX_BACKGROUND_REQUESTS, 16);
  reply.writeUInt16LE(MAX_BACKGROUND_REQUESTS, 18);
  reply.writeUInt32LE(MAX_WRITE_BYTES, 20);
  reply.writeUInt16LE(MAX_READ_BYTES / PAGE_BYTES, 28);
  return reply;
}

function withAttributes(prefixBytes: number, { inode, size, mode, timeSeconds }: Attributes): Buffer {
  const reply = Buffer.alloc(prefixBytes + 88);
  const fields = reply.subarray(prefixBytes);
  const wide = [inode, size, Math.ceil(size / 512), timeSeconds, timeSeconds, timeSeconds];
  for (const [index, value] of wide.entries()) writeNumber(fields, value, index * 8);
  fields.writeUInt32LE(mode, 60);
  fields.writeUInt32LE(mode & constants.S_IFDIR ? 2 : 1, 64);
  fields.writeUInt32LE(process.getuid?.() ?? 0, 68);
  fields.writeUInt32LE(process.getgid?.() ?? 0, 72);
  return reply;
}

export function encodeAttributes(attributes: Attributes): Buffer {
  const reply = withAttributes(16, attributes);
  writeNumber(reply, VALID_SECONDS, 0);
  return reply;
}

export function encodeEntry(attributes: Attributes): Buffer {
  const reply = withAttributes(40, attributes);
  writeNumber(reply, attributes.inode, 0);
  writeNumber(reply, VALID_SECONDS, 16);
  writeNumber(reply, VALID_SECONDS, 24);
  return reply;
}

export function encodeOpened(keepsCache: boolean): Buffer {
  const reply = Buffer.alloc(16);
  // A process that closes a file must not wait for a server, which may be dead.
  reply.writeUInt32LE(keepsCache ? FOPEN_KEEP_CACHE | FOPEN_NOFLUSH : 0, 8);
  return reply;
}

/** The reply to a write (its length) or to an lseek (its offset). */
export function encodeCount(count: number): Buffer {
  const reply = Buffer.allocUnsafe(8);
  writeNumber(reply, count, 0);
  return reply;
}

/** A listing goes on from the inode of the last entry given, which stays right when entries come and go. */
export function encodeDirectoryEntry(inode: number, name: string): Buffer {
  const nameBytes = Buffer.byteLength(name);
  const entry = Buffer.alloc(24 + Math.ceil(nameBytes / 8) * 8);
  writeNumber(entry, inode, 0);
  writeNumber(entry, inode, 8);
  entry.writeUInt32LE(nameBytes, 16);
  entry.writeUInt32LE(constants.S_IFREG >> 12, 20);
  entry.write(name, 24);
  return entry;
}

export function encodeStatfs(): Buffer {
  const reply = Buffer.alloc(80);
  reply.writeUInt32LE(PAGE_BYTES, 40);
  reply.writeUInt32LE(255, 44);
  reply.writeUInt32LE(PAGE_BYTES, 48);
  return reply;
}
