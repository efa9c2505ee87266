import { badInput } from '../../core/index.js';
import { unsupportedLayer } from './errors.js';

const PREFIX = 'containerd.io/snapshot/overlaybd/';
const TURBO_ARTIFACT_TYPE = 'application/vnd.containerd.overlaybd.turbo.v1+json';
const MAX_LAYERS = 255;

interface MarkedLayer {
  mediaType?: string | undefined;
  digest: string;
  annotations?: Record<string, string> | undefined;
}

function mark(layer: MarkedLayer, name: string): string | undefined {
  return layer.annotations?.[PREFIX + name];
}

function isTurboLayer(layer: MarkedLayer): boolean {
  const keys = Object.keys(layer.annotations ?? {});
  return (
    keys.some((key) => key.startsWith(`${PREFIX}turbo-oci/`) || key.startsWith(`${PREFIX}fastoci/`)) ||
    /turbo|fastoci/.test(mark(layer, 'version') ?? '')
  );
}

function isNativeLayer(layer: MarkedLayer): boolean {
  return mark(layer, 'blob-digest') !== undefined || /[./+](overlaybd|zfile)([.+]|$)/.test(layer.mediaType ?? '');
}

/** The layers that make up an overlaybd image's disk, bottom first. Undefined for an ordinary image. */
export function overlaybdLayersOf<Layer extends MarkedLayer>(manifest: {
  artifactType?: string | undefined;
  layers: readonly Layer[];
}): Layer[] | undefined {
  // First, because turboOCI layers carry the native marks as well.
  if (manifest.artifactType === TURBO_ARTIFACT_TYPE || manifest.layers.some(isTurboLayer)) {
    throw badInput(
      'turbo-oci',
      "This is a turboOCI image, whose layers are only indexes into another image's layers.",
      'Use the image that it was made from, or convert that to native overlaybd.',
    );
  }
  // An acceleration layer is a prefetch trace, and holds nothing of the disk.
  const layers = manifest.layers.filter((layer) => mark(layer, 'acceleration-layer') !== 'yes');
  if (!layers.some(isNativeLayer)) return undefined;
  if (!layers.every(isNativeLayer)) throw unsupportedLayer('it mixes overlaybd layers with ordinary ones');
  if (layers.length > MAX_LAYERS) throw unsupportedLayer(`it has more than ${MAX_LAYERS} layers`);
  if (layers.some((layer) => (mark(layer, 'blob-digest') ?? layer.digest) !== layer.digest)) {
    throw unsupportedLayer("a layer's blob-digest names another blob, as happens when a copy compresses the layers");
  }
  return layers;
}

/** The annotations that mark a descriptor as an overlaybd layer. */
export function overlaybdAnnotations(blob: { digest: string; size: number }): Record<string, string> {
  return {
    [`${PREFIX}blob-digest`]: blob.digest,
    [`${PREFIX}blob-size`]: String(blob.size),
    [`${PREFIX}version`]: '0.1.0',
  };
}
