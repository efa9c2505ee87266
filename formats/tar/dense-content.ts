import { MiB } from '../../core/index.js';
import { ByteStream } from './byte-stream.js';
import type { FileData } from './entry.js';

/** All of a file's bytes, with zeros for its holes. */
export async function* denseContent({ size, ranges, content }: FileData): AsyncGenerator<Buffer> {
  const chunks = content()[Symbol.asyncIterator]();
  const stored = new ByteStream(chunks);
  try {
    let at = 0;
    for (const { offset, length } of [...ranges, { offset: size, length: 0 }]) {
      for (; at < offset; at += Math.min(MiB, offset - at)) yield Buffer.alloc(Math.min(MiB, offset - at));
      for (const end = offset + length; at < end; ) {
        const piece = await stored.readSome(end - at);
        if (piece.length === 0) return;
        at += piece.length;
        yield piece;
      }
    }
  } finally {
    await chunks.return?.();
  }
}
