import { joinChunks } from '../core/index.js';
import {
  type Descriptor,
  type ImageManifest,
  type OciConfig,
  ociDigest,
  type Platform,
  parseOciConfig,
  readDocument,
  resolveManifest,
} from '../formats/index.js';
import { formatImageName } from './image-name.js';
import type { RegistryPuller } from './puller.js';

export interface RemoteImage {
  /** Of the platform's own manifest. */
  digest: string;
  manifest: ImageManifest;
  config: OciConfig;
}

/** Fetches and verifies an image's manifest and config, and no layer. */
export async function resolveRemoteImage(puller: RegistryPuller, platform: Platform): Promise<RemoteImage> {
  const { name } = puller;
  const label = formatImageName(name);
  const first = await puller.manifest(name.digest ?? name.tag ?? 'latest');
  const start: Descriptor = {
    mediaType: '',
    digest: name.digest ?? ociDigest(first),
    size: first.length,
    annotations: {},
  };
  const readManifest = async (wanted: Descriptor): Promise<Buffer> =>
    wanted === start ? first : puller.manifest(wanted.digest);
  const { digest, manifest } = await resolveManifest([start], platform, readManifest, label);

  const what = `The config of ${label}`;
  const readBlob = (wanted: Descriptor): Promise<Buffer> => joinChunks(puller.download(wanted));
  return { digest, manifest, config: parseOciConfig(await readDocument(manifest.config, readBlob, what), what) };
}
