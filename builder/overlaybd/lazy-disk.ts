import { openForeignCache, type PartReader } from '../../cache/index.js';
import { type ByteRange, badInput, Cleanup, entryPoint, type Settings } from '../../core/index.js';
import {
  hostPlatform,
  type ImageSettings,
  type OciConfig,
  OverlaybdStack,
  overlaybdLayersOf,
} from '../../formats/index.js';
import type { BlobId, RegistryOptions } from '../../registry/index.js';
import { formatImageName, parseImageName, RegistryPuller, resolveRemoteImage } from '../../registry/index.js';
import type { ForeignDisk } from '../../runtime/index.js';
import { imageSettingsOf } from '../recipe/image-settings.js';
import { openRemoteLayer, refetchingDamage } from './remote-layer.js';

const LAYERS_OPENED_AT_ONCE = 8;

export interface LazyDiskOptions extends RegistryOptions {
  settings: Settings;
}

export interface OverlaybdDisk extends PartReader, AsyncDisposable {
  /** What the layers store. All the rest is zeros. */
  dataRanges(): Promise<ByteRange[]>;
}

interface OverlaybdImage {
  /** Names this very manifest, wherever the tag moves. */
  pinnedName: string;
  config: OciConfig;
  layers: BlobId[];
}

async function resolveOverlaybdImage(puller: RegistryPuller): Promise<OverlaybdImage> {
  const { digest, manifest, config } = await resolveRemoteImage(puller, hostPlatform());
  const layers = overlaybdLayersOf(manifest);
  if (layers) return { pinnedName: formatImageName({ ...puller.name, digest }), config, layers };
  const name = formatImageName(puller.name);
  throw badInput(
    'not-overlaybd',
    `${name} is not an overlaybd image, so it has no disk to read on demand.`,
    `Make a template of it first: snapyard build docker://${name} --name NAME`,
  );
}

/** What a mount needs to serve an overlaybd image's disk from its own process, and how the image wants to be run. */
export async function resolveForeignDisk(
  name: string,
  settings: Settings,
  signal?: AbortSignal,
): Promise<{ foreign: ForeignDisk; image: ImageSettings }> {
  await using puller = new RegistryPuller(parseImageName(name), { settings, signal });
  const { pinnedName, config } = await resolveOverlaybdImage(puller);
  const foreign = { opener: entryPoint('overlaybd-disk.process'), argument: pinnedName };
  return { foreign, image: imageSettingsOf(config, pinnedName) };
}

/** The disk of an overlaybd image, fetched from its registry as it is read. */
export async function openOverlaybdDisk(name: string, options: LazyDiskOptions): Promise<OverlaybdDisk> {
  const { settings } = options;
  await using opening = new Cleanup();
  const cleanup = opening.use(new Cleanup());
  const store = openForeignCache(settings);
  cleanup.defer(() => store[Symbol.dispose]());
  const puller = cleanup.use(new RegistryPuller(parseImageName(name), options));

  const { layers } = await resolveOverlaybdImage(puller);
  const context = {
    puller,
    store,
    cleanup,
    scratchDir: settings.stateDir,
    maxCachedLayerBytes: settings.cacheSize / 2,
  };
  const stack = await OverlaybdStack.open(layers, LAYERS_OPENED_AT_ONCE, (layer) => openRemoteLayer(layer, context));
  opening.move();
  return {
    size: stack.size,
    dataRanges: async () => stack.dataRanges(),
    async read(offset, wantedLength, readSignal): Promise<Buffer> {
      readSignal?.throwIfAborted();
      const length = Math.max(0, Math.min(wantedLength, stack.size - offset));
      return refetchingDamage((readOptions) => stack.read(offset, length, readOptions));
    },
    [Symbol.asyncDispose]: () => cleanup[Symbol.asyncDispose](),
  };
}
