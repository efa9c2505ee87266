import { open } from 'node:fs/promises';
import { join } from 'node:path';
import { badInput, type Cleanup, present } from '../../core/index.js';
import { FileSystem, type ImageSettings, type ReadDisk, TAR_BLOCK_BYTES } from '../../formats/index.js';
import { writeImageDisk } from '../bases/image-disk.js';
import { DiskFile } from '../disk/disk-file.js';
import { compressionOf } from '../layers/decompress.js';
import { diskLayersOf } from '../overlaybd/convert.js';
import { imageSettingsOf } from '../recipe/image-settings.js';
import type { ImageLayer, ImageSource, SourceOptions } from '../sources/image-source.js';
import { findLocalImage, openSource } from '../sources/open-source.js';
import { UnnamedFile } from '../staging/unnamed-file.js';

export const LAYER_MEDIA_TYPE = 'application/vnd.oci.image.layer.v1.tar';

export interface StagedLayer {
  file: UnnamedFile;
  mediaType: string;
  diffId: string;
  annotations?: Record<string, string> | undefined;
}

export interface BaseImage {
  image: ImageSettings;
  layers: StagedLayer[];
  /** The tree that its layers make. */
  fileSystem: FileSystem;
}

function badBase({ name }: ImageSource, fault: string): Error {
  return badInput(
    'bad-source',
    `${name} cannot be a base, because ${fault}.`,
    'Name an ordinary image, or leave out --base.',
  );
}

/** A layer is read once, and kept as it passes. */
function keeping(layer: ImageLayer, file: UnnamedFile): ImageLayer {
  async function* openKeeping(signal?: AbortSignal): AsyncGenerator<Buffer> {
    for await (const chunk of layer.open(signal)) {
      await file.write(chunk);
      yield chunk;
    }
  }
  return { ...layer, open: openKeeping };
}

/** By its content, since `docker save` states no type and others state a wrong one. */
async function mediaTypeOf(source: ImageSource, file: UnnamedFile): Promise<string> {
  const compression = compressionOf(await file.read(0, Math.min(TAR_BLOCK_BYTES, file.size)));
  if (compression === 'xz' || compression === 'bzip2')
    throw badBase(source, `a layer is compressed with ${compression}`);
  return compression ? `${LAYER_MEDIA_TYPE}+${compression}` : LAYER_MEDIA_TYPE;
}

/** Fetches and verifies an image, and unpacks it onto a disk in the staging folder. `cleanup` closes what it gives. */
export async function stageBaseImage(text: string, options: SourceOptions, cleanup: Cleanup): Promise<BaseImage> {
  await using source = await openSource(findLocalImage(text) ?? text, options);
  if (source.rootEntries) throw badBase(source, 'it is a root file system, which has no layers');
  if (diskLayersOf(source)) throw badBase(source, 'it is an overlaybd image');
  const files: UnnamedFile[] = [];
  for (const _layer of source.layers) files.push(cleanup.use(await UnnamedFile.create(options.stagingDir)));

  const diskPath = join(options.stagingDir, 'base');
  using sink = new DiskFile(diskPath);
  const kept = source.layers.map((layer, index) => keeping(layer, present(files[index])));
  const sizeBytes = await writeImageDisk({ ...source, layers: kept }, sink, options);
  sink.finish(sizeBytes);

  const disk = await open(diskPath);
  cleanup.defer(() => disk.close());
  const read: ReadDisk = async (offset, length) => {
    options.signal?.throwIfAborted();
    const { buffer, bytesRead } = await disk.read(Buffer.allocUnsafe(length), 0, length, offset);
    return buffer.subarray(0, bytesRead);
  };
  const layers = files.map(async (file, index) => {
    const { annotations } = present(source.layers[index]);
    const [mediaType, diffId] = [await mediaTypeOf(source, file), present(source.config.diffIds[index])];
    return { file, mediaType, diffId, annotations: Object.keys(annotations).length > 0 ? annotations : undefined };
  });
  return {
    image: imageSettingsOf(source.config, source.name),
    layers: await Promise.all(layers),
    fileSystem: await FileSystem.open(read, sizeBytes, source.name),
  };
}
