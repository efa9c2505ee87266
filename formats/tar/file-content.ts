import { setImmediate as yieldToEventLoop } from 'node:timers/promises';
import { GiB, MiB } from '../../core/index.js';
import { ByteStream } from './byte-stream.js';
import type { FileData } from './entry.js';

/** The most file content, holes included, that one image or archive may hold. */
export const MAX_UNPACKED_BYTES = 512 * GiB;

/** All of a file's bytes, with the length of each hole in its place. */
export async function* sparseContent({ size, ranges, content }: FileData): AsyncGenerator<Buffer | number> {
  const chunks = content()[Symbol.asyncIterator]();
  const stored = new ByteStream(chunks);
  try {
    let at = 0;
    for (const { offset, length } of [...ranges, { offset: size, length: 0 }]) {
      if (offset > at) yield offset - at;
      for (at = offset; at < offset + length; ) {
        const piece = await stored.readSome(offset + length - at);
        if (piece.length === 0) return;
        at += piece.length;
        yield piece;
      }
    }
  } finally {
    await chunks.return?.();
  }
}

/** All of a file's bytes, with zeros for its holes. */
export async function* denseContent(data: FileData): AsyncGenerator<Buffer> {
  for await (const piece of sparseContent(data)) {
    if (typeof piece !== 'number') yield piece;
    else {
      for (let left = piece; left > 0; left -= MiB) {
        // A hole needs no read, so nothing else would let a signal or another request in.
        await yieldToEventLoop();
        yield Buffer.alloc(Math.min(MiB, left));
      }
    }
  }
}
