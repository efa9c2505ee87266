import { availableParallelism } from 'node:os';
import { promisify } from 'node:util';
import { constants, crc32, deflateRaw } from 'node:zlib';
import { KiB, MiB } from '../../core/index.js';
import { ByteStream } from '../../formats/index.js';

/** On a Debian tree, the usual 6 is slower and only 3% smaller. */
const LEVEL = 4;
const PIECE_BYTES = MiB;
const WINDOW_BYTES = 32 * KiB;
const PIECES_AHEAD = Math.min(8, availableParallelism() + 1);
/** Deflate, with no name and no time, from an unknown system. */
const HEADER = Buffer.from([0x1f, 0x8b, 8, 0, 0, 0, 0, 0, 0, 0xff]);

/** One gzip stream, of pieces that are compressed side by side on the thread pool. Equal input gives equal bytes. */
export async function* gzipInParallel(chunks: AsyncIterator<Buffer>): AsyncGenerator<Buffer> {
  yield HEADER;
  const input = new ByteStream(chunks);
  const running: Array<Promise<Buffer>> = [];
  let checksum = 0;
  let dictionary: Buffer | undefined;
  for (let isLast = false; !isLast; ) {
    const piece = await input.read(PIECE_BYTES);
    isLast = piece.length < PIECE_BYTES;
    if (piece.length > 0) checksum = crc32(piece, checksum);
    // A flush ends a piece on a whole byte, so that the next one can follow it.
    const finishFlush = isLast ? constants.Z_FINISH : constants.Z_SYNC_FLUSH;
    const deflating = promisify(deflateRaw)(piece, {
      level: LEVEL,
      finishFlush,
      dictionary,
      chunkSize: PIECE_BYTES / 2,
    });
    // Its failure is thrown when its turn comes.
    deflating.catch(() => {});
    running.push(deflating);
    dictionary = piece.subarray(-WINDOW_BYTES);
    for (const oldest of running.splice(0, isLast ? running.length : running.length - PIECES_AHEAD)) yield await oldest;
  }
  const trailer = Buffer.alloc(8);
  trailer.writeUInt32LE(checksum, 0);
  trailer.writeUInt32LE(input.position % 2 ** 32, 4);
  yield trailer;
}
