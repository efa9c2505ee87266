import type { Settings, WorkOptions } from '../../core/index.js';
import { type Entry, type OciConfig, ociDigest, type Platform } from '../../formats/index.js';
import type { RegistryCredentials } from '../../registry/index.js';

export interface ImageLayer {
  /** Of the bytes that `open` gives. The builder verifies it, and the config's diff id. `docker save` gives none. */
  digest: string | undefined;
  size: number;
  mediaType: string;
  annotations: Record<string, string>;
  /** The layer as stored, compressed or not. Layers are opened lowest first, and again by a retry. A chunk is never reused. */
  open(signal?: AbortSignal): AsyncIterable<Buffer>;
}

/** An image whose manifest and config have been read. No layer is touched until it is opened. */
export interface ImageSource extends AsyncDisposable {
  /** What to call it in messages. */
  name: string;
  /** Equal only for equal content, such as the manifest's digest. */
  identity: string;
  artifactType?: string | undefined;
  config: OciConfig;
  layers: ImageLayer[];
  /** In place of layers, for a root file system that is a plain tar or a folder. */
  rootEntries?(work: WorkOptions): AsyncIterable<Entry>;
}

export interface SourceOptions extends WorkOptions {
  settings: Settings;
  /** The host's, when it is not given. An image that has only one platform is then taken as it is. */
  platform?: Platform | undefined;
  stagingDir: string;
  /** For the image's registry, in place of what `docker login` stored. */
  credentials?: RegistryCredentials | undefined;
}

/**
 * For each layer, an id of it and all below it. An OCI chain id would not do: it has only the config's diff ids,
 * which no registry checks, and one layer can claim that of a whole stack.
 */
export function prefixIds({ layers, config }: ImageSource): string[] {
  const ids: string[] = [];
  for (const [index, { digest }] of layers.entries()) {
    const diffId = config.diffIds[index];
    ids.push(ociDigest(JSON.stringify([ids.at(-1), digest ?? diffId, diffId])));
  }
  return ids;
}
