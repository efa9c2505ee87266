import { mkdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { OCI_MEDIA_TYPES, ociDigest } from '../../formats/index.js';

/** An OCI layout that is put together blob by blob, for skopeo to push. */
export function layoutAt(directory: string) {
  mkdirSync(join(directory, 'blobs/sha256'), { recursive: true });
  writeFileSync(join(directory, 'oci-layout'), '{"imageLayoutVersion":"1.0.0"}');

  function blob(mediaType: string, content: Buffer | object) {
    const bytes = Buffer.isBuffer(content) ? content : Buffer.from(JSON.stringify(content));
    const digest = ociDigest(bytes);
    writeFileSync(join(directory, 'blobs/sha256', digest.slice(7)), bytes);
    return { mediaType, digest, size: bytes.length };
  }
  type Blob = ReturnType<typeof blob>;

  /** The layers are stored uncompressed. */
  function image(contents: Buffer[], { platform = 'linux/amd64', annotate = (_layer: Blob): object => ({}) } = {}) {
    const [os, architecture] = platform.split('/');
    const layers = contents
      .map((content) => blob('application/vnd.oci.image.layer.v1.tar', content))
      .map((layer) => ({ ...layer, annotations: annotate(layer) }));
    const rootfs = { type: 'layers', diff_ids: layers.map(({ digest }) => digest) };
    const config = blob(OCI_MEDIA_TYPES.config, {
      os,
      architecture,
      config: { Env: [`MADE_FOR=${platform}`] },
      rootfs,
    });
    const mediaType = OCI_MEDIA_TYPES.manifest;
    return { ...blob(mediaType, { schemaVersion: 2, mediaType, config, layers }), platform: { os, architecture } };
  }

  function index(manifests: Blob[]) {
    return blob(OCI_MEDIA_TYPES.index, { schemaVersion: 2, mediaType: OCI_MEDIA_TYPES.index, manifests });
  }

  /** Makes it the layout's only entry, and returns skopeo's name for it. */
  function publish(entry: Blob) {
    const manifests = [{ ...entry, annotations: { 'org.opencontainers.image.ref.name': 'latest' } }];
    writeFileSync(join(directory, 'index.json'), JSON.stringify({ schemaVersion: 2, manifests }));
    return `oci:${directory}:latest`;
  }

  return { blob, image, index, publish };
}
