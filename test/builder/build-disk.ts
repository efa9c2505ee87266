import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { type ImageDiskOptions, writeImageDisk } from '../../builder/bases/image-disk.js';
import { DiskFile } from '../../builder/disk/disk-file.js';
import { findLocalImage, openSource } from '../../builder/sources/open-source.js';
import { loadSettings } from '../../core/index.js';
import { parsePlatform } from '../../formats/index.js';
import { diskTree } from '../support/disk-tree.js';
import { type Layer, writeLayout } from '../support/images.js';
import { scratchDir } from '../support/scratch.js';

/** Makes a source's disk, without a repository. */
export async function buildDisk(source: string, options: ImageDiskOptions & { platform?: string } = {}) {
  const stagingDir = scratchDir();
  await using image = await openSource(findLocalImage(source)!, {
    settings: loadSettings({}, { SNAPYARD_HOME: stagingDir }),
    platform: options.platform ? parsePlatform(options.platform) : undefined,
    stagingDir,
  });
  const disk = join(stagingDir, 'disk');
  using sink = new DiskFile(disk);
  sink.finish(await writeImageDisk(image, sink, { ...options, stagingDir }));
  return disk;
}

export const diskOfLayers = (layers: Layer[], options: ImageDiskOptions = {}) =>
  buildDisk(writeLayout(scratchDir(), layers), options);

export const treeOfLayers = async (...layers: Layer[]) => diskTree(await diskOfLayers(layers));

export function savedAs(name: string, bytes: Buffer | string) {
  const path = join(scratchDir(), name);
  writeFileSync(path, bytes);
  return path;
}
