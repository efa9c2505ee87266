import type { Readable } from 'node:stream';
import { OCI_MEDIA_TYPES } from '../../formats/index.js';
import type { BlobId } from '../../registry/index.js';

export const TAG_ANNOTATION = 'org.opencontainers.image.ref.name';

/** Where an image is written. Nothing there names it until its manifest is put. */
export interface ImageDestination extends AsyncDisposable {
  /** `content` may be called more than once. */
  putBlob(blob: BlobId, content: () => Buffer | Readable, signal?: AbortSignal): Promise<void>;
  putManifest(manifest: Buffer, signal?: AbortSignal): Promise<void>;
}

/** The JSON files that make a folder of blobs an OCI layout, by name. The index comes last. */
export function layoutFiles(
  manifest: BlobId,
  annotations: Record<string, string>,
  otherEntries: readonly unknown[] = [],
): Record<string, unknown> {
  const manifests = [...otherEntries, { mediaType: OCI_MEDIA_TYPES.manifest, ...manifest, annotations }];
  return {
    'oci-layout': { imageLayoutVersion: '1.0.0' },
    'index.json': { schemaVersion: 2, mediaType: OCI_MEDIA_TYPES.index, manifests },
  };
}
