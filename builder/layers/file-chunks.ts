import { read, readSync } from 'node:fs';
import { open } from 'node:fs/promises';
import { promisify } from 'node:util';
import { type ByteRange, KiB, MiB } from '../../core/index.js';

const CHUNK_BYTES = MiB;
/** Below this, a trip to the thread pool costs more than the read. */
const INLINE_READ_BYTES = 64 * KiB;

/** Stops early at the end of the file. */
export async function* readRange(fd: number, { offset, length }: ByteRange): AsyncGenerator<Buffer> {
  for (let done = 0; done < length; ) {
    const chunk = Buffer.allocUnsafe(Math.min(CHUNK_BYTES, length - done));
    const bytesRead =
      chunk.length <= INLINE_READ_BYTES
        ? readSync(fd, chunk, 0, chunk.length, offset + done)
        : (await promisify(read)(fd, chunk, 0, chunk.length, offset + done)).bytesRead;
    if (bytesRead === 0) return;
    done += bytesRead;
    yield chunk.subarray(0, bytesRead);
  }
}

export async function* fileChunks(path: string, range?: ByteRange): AsyncGenerator<Buffer> {
  const file = await open(path);
  try {
    yield* readRange(file.fd, range ?? { offset: 0, length: (await file.stat()).size });
  } finally {
    await file.close();
  }
}
