import { constants } from 'node:fs';
import { constants as system } from 'node:os';
import type { WorkOptions } from '../../../core/index.js';
import type { ServedFile, ServedFiles } from '../../block/served-files.js';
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

/** A reply's body, or a positive errno. */
export type Answer = Buffer | number;

export interface FileSystemOptions {
  readAheadBytes: number;
  hidesNames?: boolean | undefined;
}

const { EACCES, ENOENT, ENOSPC, ENOSYS, ENXIO, EOPNOTSUPP, EROFS, ESTALE } = system.errno;
const DONE = Buffer.alloc(0);

/** The served files as one flat folder. */
export class FileSystem {
  readonly #timeSeconds = Math.floor(Date.now() / 1000);

  constructor(
    private readonly files: ServedFiles,
    private readonly options: FileSystemOptions,
  ) {}

  handle({ opcode, inode, uid, body }: Request, work: WorkOptions): Answer | Promise<Answer> {
    switch (opcode) {
      case OPCODES.read:
      case OPCODES.write:
      case OPCODES.open:
      case OPCODES.lseek:
      case OPCODES.fallocate: {
        const file = this.files.withId(inode - ROOT_INODE);
        return file ? this.#handleOnFile(opcode, file, body, work) : ESTALE;
      }
      case OPCODES.init:
        return encodeInit(body, this.options.readAheadBytes);
      case OPCODES.lookup: {
        const file = this.files.named(decodeName(body));
        return file ? encodeEntry(this.#attributesOf(file)) : ENOENT;
      }
      case OPCODES.getattr: {
        const file = this.files.withId(inode - ROOT_INODE);
        return file || inode === ROOT_INODE ? encodeAttributes(this.#attributesOf(file)) : ESTALE;
      }
      case OPCODES.unlink:
        // Unlinking a file that was removed is how its owner makes the kernel drop the cached pages.
        return this.files.named(decodeName(body)) ? EROFS : DONE;
      case OPCODES.opendir:
        return this.options.hidesNames && uid !== process.geteuid?.() ? EACCES : encodeOpened(false);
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

  #handleOnFile(opcode: number, file: ServedFile, body: Buffer, work: WorkOptions): Answer | Promise<Answer> {
    switch (opcode) {
      case OPCODES.read: {
        const [offset, wanted] = decodePosition(body);
        const length = Math.min(wanted, file.size - offset);
        return length > 0 ? file.read(offset, length, work) : DONE;
      }
      case OPCODES.write: {
        if (!file.isWritable) return EROFS;
        const [offset, bytes] = decodeWrite(body);
        if (offset + bytes.length > file.size) return ENOSPC;
        return file.write(offset, bytes, work).then(() => encodeCount(bytes.length));
      }
      case OPCODES.open:
        // Read-write is let through, because QEMU opens a memory file so even to map it privately.
        return body.readUInt32LE(0) & constants.O_WRONLY && !file.isWritable ? EROFS : encodeOpened(true);
      case OPCODES.lseek:
        return seek(file, ...decodePosition(body), work);
      default:
        return file.isWritable ? EOPNOTSUPP : EROFS;
    }
  }

  #attributesOf(file: ServedFile | undefined): Attributes {
    const timeSeconds = this.#timeSeconds;
    if (!file) return { inode: ROOT_INODE, size: 0, mode: constants.S_IFDIR | 0o555, timeSeconds };
    const mode = constants.S_IFREG | (file.isWritable ? 0o666 : 0o444);
    return { inode: ROOT_INODE + file.id, size: file.size, mode, timeSeconds };
  }

  #list(afterInode: number, roomBytes: number): Buffer {
    const entries: Buffer[] = [];
    let usedBytes = 0;
    for (const { id, name } of this.files.all()) {
      const inode = ROOT_INODE + id;
      if (inode <= afterInode) continue;
      const entry = encodeDirectoryEntry(inode, name);
      usedBytes += entry.length;
      if (usedBytes > roomBytes) break;
      entries.push(entry);
    }
    return Buffer.concat(entries);
  }
}

async function seek(file: ServedFile, offset: number, whence: number, work: WorkOptions): Promise<Answer> {
  if (offset >= file.size) return ENXIO;
  const ranges = await file.dataRanges(work);
  let [low, high] = [0, ranges.length];
  while (low < high) {
    const middle = (low + high) >>> 1;
    const range = ranges[middle];
    if (range && range.offset + range.length <= offset) low = middle + 1;
    else high = middle;
  }
  const next = ranges[low];
  if (whence === SEEK_DATA) return next ? encodeCount(Math.max(offset, next.offset)) : ENXIO;
  return encodeCount(next && next.offset <= offset ? Math.min(file.size, next.offset + next.length) : offset);
}
