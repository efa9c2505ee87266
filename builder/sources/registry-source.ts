import { Cleanup } from '../../core/index.js';
import { hostPlatform, type Platform } from '../../formats/index.js';
import type { RegistryOptions } from '../../registry/index.js';
import { formatImageName, parseImageName, RegistryPuller, resolveRemoteImage } from '../../registry/index.js';
import type { ImageSource } from './image-source.js';
import { LayerDownloads } from './layer-downloads.js';

export interface RegistrySourceOptions extends RegistryOptions {
  platform?: Platform | undefined;
  /** Holds layers that arrive before their turn. */
  stagingDir: string;
}

export async function openRegistrySource(text: string, options: RegistrySourceOptions): Promise<ImageSource> {
  await using cleanup = new Cleanup();
  const puller = cleanup.use(new RegistryPuller(parseImageName(text), options));
  const { digest, manifest, config } = await resolveRemoteImage(puller, options.platform ?? hostPlatform());
  const downloads = cleanup.use(new LayerDownloads(puller, manifest.layers, options.stagingDir));
  const owned = cleanup.move();
  return {
    name: formatImageName(puller.name),
    identity: digest,
    artifactType: manifest.artifactType,
    config,
    layers: manifest.layers.map((layer, index) => ({ ...layer, open: (signal) => downloads.open(index, signal) })),
    [Symbol.asyncDispose]: () => owned[Symbol.asyncDispose](),
  };
}
