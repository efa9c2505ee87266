import { logFailure } from '../../core/index.js';
import { ByteStream, DigestCheck, type Entry, readTar, type TarOptions } from '../../formats/index.js';
import { decompress } from './decompress.js';
import { checkLimit, LIMITS } from './limits.js';

export interface ArchiveOptions extends TarOptions {
  /** Of the bytes as stored. */
  digest?: string | undefined;
  /** Of the tar. */
  diffId?: string | undefined;
  signal?: AbortSignal | undefined;
  onStoredBytes?: (count: number) => void;
}

async function* verified(
  chunks: AsyncIterable<Buffer>,
  check: DigestCheck | undefined,
  onChunk: (length: number) => void,
): AsyncGenerator<Buffer> {
  for await (const chunk of chunks) {
    onChunk(chunk.length);
    check?.update(chunk);
    yield chunk;
  }
  check?.finish();
}

/** The entries of a tar, compressed or not. It ends only once the whole stream is read and its digests hold. */
export async function* archiveEntries(chunks: AsyncIterable<Buffer>, options: ArchiveOptions): AsyncGenerator<Entry> {
  const { digest, diffId, signal, onStoredBytes } = options;
  // An uncompressed layer's two digests are one.
  const storedCheck = digest === undefined || digest === diffId ? undefined : new DigestCheck(digest, 'The archive');
  const stored = verified(chunks, storedCheck, (length) => onStoredBytes?.(length));
  const plainCheck = diffId === undefined ? undefined : new DigestCheck(diffId, 'The unpacked archive (its diff id)');
  let plainBytes = 0;
  const plain = verified(decompress(stored), plainCheck, (length) => {
    signal?.throwIfAborted();
    plainBytes += length;
    checkLimit(LIMITS, 'unpackedBytes', plainBytes);
  });
  try {
    const input = new ByteStream(plain);
    yield* readTar(input, options);
    await input.skipTo(Number.POSITIVE_INFINITY);
  } finally {
    await plain.return(undefined);
    // This waits behind a read that is under way, which a failed build should not do.
    stored.return(undefined).catch(logFailure('An archive could not be closed', 'debug'));
  }
}
