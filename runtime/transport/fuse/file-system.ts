import { constants } from 'node:fs';
import { constants as system } from 'node:os';
import type { Content } from '../../block/content.js';
import {
  type Attributes,
  decodeName,
  decodePosition,
  decodeWrite,
  encodeAttributes,
  encodeCount,
  encodeDirectoryEntry,
  encodeEntry,
  encodeInit,
  encodeOpened,
  encodeStatfs,
  OPCODES,
  type Request,
  ROOT_INODE,
  SEEK_DATA,
} from './protocol.js';
import type { Answer } from './session.js';

const { ENOENT, ENOSPC, ENOSYS, ENXIO, EOPNOTSUPP, EROFS, ESTALE } = system.errno;
const DONE = Buffer.alloc(0);

interface File {
  inode: number;
  name: string;
  content: Content;
}

/** One flat folder. An inode is never used twice, so the page cache can hold no page of an earlier file. */
export class FileSystem {
  /** Bytes that the kernel asked for, which leaves out all that its page cache answered. */
  servedBytes = 0;
  readonly #byName = new Map<string, File>();
  readonly #byInode = new Map<number, File>();
  readonly #timeSeconds = Math.floor(Date.now() / 1000);
  #lastInode = ROOT_INODE;

  constructor(private readonly readAheadBytes: number) {}

  add(name: string, content: Content): void {
    if (this.#byName.has(name)) throw new Error(`The mount already has a file ${name}.`);
    const file = { inode: ++this.#lastInode, name, content };
    this.#byName.set(name, file);
    this.#byInode.set(file.inode, file);
  }

  find(name: string): Content | undefined {
    return this.#byName.get(name)?.content;
  }

  inodeOf(name: string): number | undefined {
    return this.#byName.get(name)?.inode;
  }

  remove(name: string): void {
    const file = this.#byName.get(name);
    if (!file) return;
    this.#byName.delete(name);
    this.#byInode.delete(file.inode);
    file.content.close();
  }

  handle({ opcode, inode, body }: Request): Answer | Promise<Answer> {
    switch (opcode) {
      case OPCODES.read:
      case OPCODES.write:
      case OPCODES.open:
      case OPCODES.lseek:
      case OPCODES.fallocate: {
        const file = this.#byInode.get(inode);
        return file ? this.#handleOnFile(opcode, file.content, body) : ESTALE;
      }
      case OPCODES.init:
        return encodeInit(body, this.readAheadBytes);
      case OPCODES.lookup: {
        const file = this.#byName.get(decodeName(body));
        return file ? encodeEntry(this.#attributesOf(file)) : ENOENT;
      }
      case OPCODES.getattr: {
        const file = this.#byInode.get(inode);
        return file || inode === ROOT_INODE ? encodeAttributes(this.#attributesOf(file)) : ESTALE;
      }
      case OPCODES.unlink:
        // Unlinking a file that was removed is how its owner makes the kernel drop the cached pages.
        return this.#byName.has(decodeName(body)) ? EROFS : DONE;
      case OPCODES.opendir:
        return encodeOpened(false);
      case OPCODES.readdir:
        return this.#list(...decodePosition(body));
      case OPCODES.statfs:
        return encodeStatfs();
      case OPCODES.release:
      case OPCODES.releasedir:
      case OPCODES.destroy:
        return DONE;
      case OPCODES.setattr:
      case OPCODES.create:
      case OPCODES.mknod:
      case OPCODES.mkdir:
      case OPCODES.symlink:
      case OPCODES.link:
      case OPCODES.rename:
      case OPCODES.rename2:
        return EROFS;
      default:
        // This includes fsync and flush, which the kernel then treats as done and never sends again.
        return ENOSYS;
    }
  }

  #handleOnFile(opcode: number, content: Content, body: Buffer): Answer | Promise<Answer> {
    switch (opcode) {
      case OPCODES.read: {
        const [offset, wanted] = decodePosition(body);
        const length = Math.min(wanted, content.size - offset);
        if (length <= 0) return DONE;
        this.servedBytes += length;
        return content.read(offset, length);
      }
      case OPCODES.write: {
        if (!content.write) return EROFS;
        const [offset, bytes] = decodeWrite(body);
        if (offset + bytes.length > content.size) return ENOSPC;
        const reply = encodeCount(bytes.length);
        return content.write(offset, bytes)?.then(() => reply) ?? reply;
      }
      case OPCODES.open:
        // Read-write is let through, because QEMU opens a memory file so even to map it privately.
        return body.readUInt32LE(0) & constants.O_WRONLY && !content.write ? EROFS : encodeOpened(true);
      case OPCODES.lseek:
        return seek(content, ...decodePosition(body));
      default:
        return content.write ? EOPNOTSUPP : EROFS;
    }
  }

  #attributesOf(file: File | undefined): Attributes {
    const timeSeconds = this.#timeSeconds;
    if (!file) return { inode: ROOT_INODE, size: 0, mode: constants.S_IFDIR | 0o555, timeSeconds };
    const mode = constants.S_IFREG | (file.content.write ? 0o666 : 0o444);
    return { inode: file.inode, size: file.content.size, mode, timeSeconds };
  }

  #list(afterInode: number, roomBytes: number): Buffer {
    const entries: Buffer[] = [];
    let usedBytes = 0;
    for (const { inode, name } of this.#byInode.values()) {
      if (inode <= afterInode) continue;
      const entry = encodeDirectoryEntry(inode, name);
      usedBytes += entry.length;
      if (usedBytes > roomBytes) break;
      entries.push(entry);
    }
    return Buffer.concat(entries);
  }
}

async function seek(content: Content, offset: number, whence: number): Promise<Answer> {
  if (offset >= content.size) return ENXIO;
  const ranges = (await content.dataRanges?.()) ?? [{ offset: 0, length: content.size }];
  let [low, high] = [0, ranges.length];
  while (low < high) {
    const middle = (low + high) >>> 1;
    const range = ranges[middle];
    if (range && range.offset + range.length <= offset) low = middle + 1;
    else high = middle;
  }
  const next = ranges[low];
  if (whence === SEEK_DATA) return next ? encodeCount(Math.max(offset, next.offset)) : ENXIO;
  return encodeCount(next && next.offset <= offset ? Math.min(content.size, next.offset + next.length) : offset);
}
