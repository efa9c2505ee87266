import { randomUUID } from 'node:crypto';
import { type FileHandle, open, unlink } from 'node:fs/promises';
import { join } from 'node:path';
import { MiB, makeFolder } from '../../core/index.js';

/** Scratch space that the system reclaims when it is closed, even by a crash. */
export class UnnamedFile implements AsyncDisposable {
  /** The end of the furthest write. */
  size = 0;

  private constructor(private readonly handle: FileHandle) {}

  static async create(directory: string): Promise<UnnamedFile> {
    await makeFolder(directory);
    const path = join(directory, `.unnamed-${randomUUID()}`);
    const handle = await open(path, 'wx+', 0o600);
    await unlink(path);
    return new UnnamedFile(handle);
  }

  async write(bytes: Buffer, position = this.size): Promise<void> {
    for (let at = 0; at < bytes.length; ) {
      at += (await this.handle.write(bytes, at, bytes.length - at, position + at)).bytesWritten;
    }
    this.size = Math.max(this.size, position + bytes.length);
  }

  async read(offset: number, length: number): Promise<Buffer> {
    const { bytesRead, buffer } = await this.handle.read(Buffer.allocUnsafe(length), 0, length, offset);
    if (bytesRead !== length) throw new Error('A scratch file is shorter than what was written to it.');
    return buffer;
  }

  async *chunks(start = 0): AsyncGenerator<Buffer> {
    for (let offset = start; offset < this.size; ) {
      const chunk = await this.read(offset, Math.min(MiB, this.size - offset));
      offset += chunk.length;
      yield chunk;
    }
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.handle.close();
  }
}
