import { Cleanup } from '../../core/index.js';
import { DigestCheck } from '../../formats/index.js';
import { UnnamedFile } from '../staging/unnamed-file.js';

/** A whole layer in a scratch file, returned only once its digest is right. */
export async function verifiedCopy(
  chunks: AsyncIterable<Buffer>,
  digest: string,
  scratchDir: string,
  onBytes?: (count: number) => void,
): Promise<UnnamedFile> {
  await using cleanup = new Cleanup();
  const file = cleanup.use(await UnnamedFile.create(scratchDir));
  const check = new DigestCheck(digest, 'An overlaybd layer');
  for await (const chunk of chunks) {
    const written = file.write(chunk);
    check.update(chunk);
    await written;
    onBytes?.(chunk.length);
  }
  check.finish();
  cleanup.move();
  return file;
}
