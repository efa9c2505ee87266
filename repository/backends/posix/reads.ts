import type { FileHandle } from 'node:fs/promises';
import { MiB } from '../../../core/index.js';

const STREAM_CHUNK_BYTES = MiB / 4;

export async function readRange(file: FileHandle, offset: number, length: number): Promise<Buffer> {
  const wanted = length > 8 * MiB ? Math.max(0, Math.min(length, (await file.stat()).size - offset)) : length;
  const bytes = Buffer.allocUnsafeSlow(wanted);
  let filled = 0;
  while (filled < wanted) {
    const { bytesRead } = await file.read(bytes, filled, wanted - filled, offset + filled);
    if (bytesRead === 0) break;
    filled += bytesRead;
  }
  return bytes.subarray(0, filled);
}

export async function* readChunks(
  file: FileHandle,
  offset: number,
  length: number,
  signal?: AbortSignal,
): AsyncGenerator<Buffer> {
  try {
    for (let done = 0; done < length; ) {
      signal?.throwIfAborted();
      const chunk = await readRange(file, offset + done, Math.min(STREAM_CHUNK_BYTES, length - done));
      if (chunk.length === 0) return;
      done += chunk.length;
      yield chunk;
    }
  } finally {
    await file.close();
  }
}
