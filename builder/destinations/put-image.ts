import { createHash } from 'node:crypto';
import { Readable } from 'node:stream';
import type { WorkOptions } from '../../core/index.js';
import { OCI_MEDIA_TYPES, ociDigest } from '../../formats/index.js';
import type { BlobId } from '../../registry/index.js';
import type { UnnamedFile } from '../staging/unnamed-file.js';
import type { ImageDestination } from './destination.js';

export interface LayerDescriptor extends BlobId {
  mediaType: string;
  annotations?: Record<string, string> | undefined;
}

export async function putLayer(destination: ImageDestination, file: UnnamedFile, work: WorkOptions): Promise<BlobId> {
  const hash = createHash('sha256');
  for await (const chunk of file.chunks()) hash.update(chunk);
  const blob = { digest: `sha256:${hash.digest('hex')}`, size: file.size };
  async function* withProgress(): AsyncGenerator<Buffer> {
    let done = 0;
    for await (const chunk of file.chunks()) {
      yield chunk;
      done += chunk.length;
      work.onProgress?.({ phase: 'Writing the layer', done, total: blob.size });
    }
  }
  await destination.putBlob(blob, () => Readable.from(withProgress(), { objectMode: false }), work.signal);
  return blob;
}

/** Completes an image whose layers have been put, and gives the digest of its manifest. */
export async function putImage(
  destination: ImageDestination,
  configBytes: Buffer,
  layers: readonly LayerDescriptor[],
  signal?: AbortSignal,
): Promise<string> {
  const config = { mediaType: OCI_MEDIA_TYPES.config, digest: ociDigest(configBytes), size: configBytes.length };
  await destination.putBlob(config, () => configBytes, signal);
  const manifest = JSON.stringify({ schemaVersion: 2, mediaType: OCI_MEDIA_TYPES.manifest, config, layers });
  await destination.putManifest(Buffer.from(manifest), signal);
  return ociDigest(manifest);
}
