import { spawn } from 'node:child_process';
import { PassThrough, type Readable, type Writable } from 'node:stream';
import { createGunzip } from 'node:zlib';
import { errorCode, errorMessage, findProgram, KiB, lazyPackage, MiB, unavailable } from '../../core/index.js';
import { ByteStream, damagedArchive, isTarHeader, TAR_BLOCK_BYTES } from '../../formats/index.js';

const zstd = lazyPackage<typeof import('zstd-napi/binding.js')>('zstd-napi/binding.js');

const OUTPUT_CHUNK_BYTES = 512 * KiB;
const CHUNKS_AHEAD = 16;

export type Compression = 'gzip' | 'zstd' | 'xz' | 'bzip2';

/** Tells by a stream's first 512 bytes. */
export function compressionOf(head: Buffer): Compression | undefined {
  if (isTarHeader(head)) return undefined;
  const magic = head.toString('hex', 0, 6);
  if (magic.startsWith('1f8b')) return 'gzip';
  if (/^(28b52ffd|5.2a4d18)/.test(magic)) return 'zstd'; // A frame, or a skippable one
  if (magic === 'fd377a585a00') return 'xz';
  return /^425a683[1-9]/.test(magic) ? 'bzip2' : undefined;
}

/** Gives plain bytes, whatever they were stored as. It reads `stored` to its end, and leaves closing it to the caller. */
export async function* decompress(stored: AsyncIterator<Buffer>): AsyncGenerator<Buffer> {
  const input = new ByteStream(stored);
  const head = await input.read(TAR_BLOCK_BYTES);
  async function* chunks(): AsyncGenerator<Buffer> {
    for (let chunk = head; chunk.length > 0; chunk = await input.readSome(4 * MiB)) yield chunk;
  }
  const compression = compressionOf(head);
  if (compression === undefined) yield* chunks();
  else if (compression === 'gzip') yield* gunzip(chunks());
  else if (compression === 'zstd') yield* unzstd(chunks());
  else yield* throughProgram(chunks(), compression);
}

/** No image tool writes these, but source archives come in them. */
async function* throughProgram(chunks: AsyncIterable<Buffer>, name: 'xz' | 'bzip2'): AsyncGenerator<Buffer> {
  const program = findProgram(name);
  if (!program)
    throw unavailable('program-missing', `The archive needs the program ${name}.`, 'Install it, or use gzip or zstd.');
  const child = spawn(program, ['-dc'], { stdio: ['pipe', 'pipe', 'ignore'] });
  const ended = new Promise((resolve) => child.on('close', resolve).on('error', resolve));
  // It stops reading when it meets damage, which its status tells.
  child.stdin.on('error', () => {});
  try {
    yield* through(chunks, child.stdin, child.stdout);
    if ((await ended) !== 0) throw damagedArchive(`cut off or damaged: ${name} cannot decompress it`);
  } finally {
    child.kill();
    child.stdout.destroy();
  }
}

/** Inflates on the thread pool, ahead of the reader. */
async function* gunzip(chunks: AsyncIterable<Buffer>): AsyncGenerator<Buffer> {
  const inflater = createGunzip({ chunkSize: OUTPUT_CHUNK_BYTES });
  try {
    yield* through(chunks, inflater, inflater);
  } catch (error) {
    if (errorCode(error) === 'Z_BUF_ERROR') throw damagedArchive('cut off: its gzip stream ends early');
    throw errorCode(error)?.startsWith('Z_') ? damagedArchive(`damaged (gzip: ${errorMessage(error)})`) : error;
  }
}

async function* through(chunks: AsyncIterable<Buffer>, input: Writable, output: Readable): AsyncGenerator<Buffer> {
  // In object mode the chunks queue up without being joined.
  const queue = new PassThrough({ objectMode: true, highWaterMark: CHUNKS_AHEAD / 2 });
  output.on('error', (error) => queue.destroy(error)).pipe(queue);
  const feed = async (): Promise<void> => {
    for await (const chunk of chunks) {
      if (queue.errored) return;
      // The output may end before the input, when padding follows the compressed data.
      if (input.destroyed || output.readableEnded || input.write(chunk)) continue;
      await new Promise<void>((resolve) => {
        const proceed = (): void => {
          input.off('drain', proceed).off('close', proceed);
          resolve();
        };
        input.on('drain', proceed).on('close', proceed);
      });
    }
    input.end();
  };
  const feeding = feed();
  feeding.catch((error: Error) => queue.destroy(error));
  try {
    yield* queue;
    await feeding;
  } finally {
    input.destroy();
  }
}

async function* unzstd(chunks: AsyncIterable<Buffer>): AsyncGenerator<Buffer> {
  const context = new (zstd().DCtx)();
  let output = Buffer.allocUnsafeSlow(0);
  let isInFrame = false;
  for await (let input of chunks) {
    // A full output may mean that more is waiting, though all input is taken.
    while (input.length > 0 || (isInFrame && output.length === 0)) {
      if (output.length === 0) output = Buffer.allocUnsafeSlow(OUTPUT_CHUNK_BYTES);
      let result: [wanted: number, produced: number, consumed: number];
      try {
        result = context.decompressStream(output, input);
      } catch (error) {
        throw damagedArchive(`damaged (zstd: ${errorMessage(error)})`);
      }
      const [wanted, produced, consumed] = result;
      if (produced > 0) yield output.subarray(0, produced);
      output = output.subarray(produced);
      input = input.subarray(consumed);
      isInFrame = wanted > 0;
    }
  }
  if (isInFrame) throw damagedArchive('cut off: its zstd stream ends early');
}
