import type { OciConfig } from '../../formats/index.js';

export interface ImageLayer {
  /** Of the bytes that `open` gives. The builder verifies it, and the config's diff id. A bare tar has none. */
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
  config: OciConfig;
  layers: ImageLayer[];
}
