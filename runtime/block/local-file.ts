import { closeSync, fstatSync, openSync, readSync, writeSync } from 'node:fs';
import { type ByteRange, damaged, systemCall } from '../../core/index.js';
import type { Content } from './content.js';

const createMemoryFile = systemCall<[name: string, flags: number]>('int memfd_create(const char *, int)');
export const fallocate = systemCall<[fd: number, mode: number, offset: number, length: number]>(
  'int fallocate(int, int, int64_t, int64_t)',
);
const PUNCH_HOLE_KEEPING_SIZE = 3;

/** A file on this node. It is read synchronously: it is nearly always in the page cache. */
export class LocalFile implements Content {
  readonly fd: number;
  readonly size: number;

  constructor(
    readonly path: string,
    flags: 'r' | 'r+' = 'r',
  ) {
    this.fd = openSync(path, flags);
    this.size = fstatSync(this.fd).size;
  }

  static inMemory(): LocalFile {
    const fd = createMemoryFile('overflow', 0);
    try {
      return new LocalFile(`/proc/self/fd/${fd}`, 'r+');
    } finally {
      closeSync(fd);
    }
  }

  read(offset: number, length: number): Buffer {
    const bytes = Buffer.allocUnsafe(length);
    for (let done = 0; done < length; ) {
      const count = readSync(this.fd, bytes, done, length - done, offset + done);
      if (count === 0) throw damaged('file-cut-off', `${this.path} was cut off while in use.`, 'Start the VM again.');
      done += count;
    }
    return bytes;
  }

  store(offset: number, bytes: Buffer): void {
    for (let done = 0; done < bytes.length; ) {
      done += writeSync(this.fd, bytes, done, bytes.length - done, offset + done);
    }
  }

  punch({ offset, length }: ByteRange): void {
    fallocate(this.fd, PUNCH_HOLE_KEEPING_SIZE, offset, length);
  }

  close(): void {
    closeSync(this.fd);
  }
}
