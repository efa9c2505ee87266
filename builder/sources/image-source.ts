import type { Settings, WorkOptions } from '../../core/index.js';
import type { Entry, OciConfig, Platform } from '../../formats/index.js';
import type { RegistryCredentials } from '../../registry/index.js';

export interface ImageLayer {
  /** Of the bytes that `open` gives. The builder verifies it, and the config's diff id. `docker save` gives none. */
  digest: string | undefined;
  size: number;
  mediaType: string;
  annotations: Record<string, string>;
  /** The layer as stored, compressed or not. Layers are opened once each, lowest first. A chunk is never reused. */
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
