import { badInput, errorCode, isKind, type WorkOptions } from '../../core/index.js';
import { DAMAGED_ARCHIVE, type DiskSizing, Ext4Writer } from '../../formats/index.js';
import { DiskFile } from '../disk/disk-file.js';
import { TreeEditor } from '../disk/tree-editor.js';
import { archiveEntries } from '../layers/archive-entries.js';
import type { Limits } from '../layers/limits.js';
import { diskLayersOf, writeOverlaybdDisk } from '../overlaybd/convert.js';
import type { ImageSource } from '../sources/image-source.js';

export interface ImageDiskOptions extends DiskSizing, WorkOptions {
  limits?: Limits;
}

/** Streams an image into a new sparse file that holds one ext4 file system. */
export async function writeImageDisk(source: ImageSource, path: string, options: ImageDiskOptions = {}): Promise<void> {
  const overlaybdLayers = diskLayersOf(source);
  if (overlaybdLayers) return writeOverlaybdDisk(overlaybdLayers, path, options);
  using disk = new DiskFile(path);
  const writer = new Ext4Writer(disk);
  const editor = new TreeEditor(writer, options.limits);
  const beforeLast = (): void => writer.keepWithin(options);
  if (source.rootEntries) {
    beforeLast();
    await editor.addLayer(source.rootEntries(options));
  } else await addLayers(source, editor, beforeLast, options);
  disk.finish(writer.finish(options));
}

async function addLayers(
  source: ImageSource,
  editor: TreeEditor,
  beforeLast: () => void,
  { signal, onProgress }: WorkOptions,
): Promise<void> {
  const { layers, config, name } = source;
  if (config.diffIds.length !== layers.length) {
    const message = `${name} has ${layers.length} layers, but its config lists ${config.diffIds.length}.`;
    throw badInput('bad-image', message, 'The image is damaged. Fetch or export it again.');
  }
  const total = layers.reduce((sum, layer) => sum + layer.size, 0);
  let done = 0;
  const onStoredBytes = (count: number): void => {
    done += count;
    onProgress?.({ phase: 'Unpacking', done, total });
  };
  for (const [index, layer] of layers.entries()) {
    if (index === layers.length - 1) beforeLast();
    const { digest } = layer;
    const diffId = config.diffIds[index];
    try {
      const entries = archiveEntries(layer.open(signal), { digest, diffId, mayLackEnd: true, signal, onStoredBytes });
      await editor.addLayer(entries, { hasWhiteouts: true });
    } catch (error) {
      if (!isKind(error, 'bad-input')) throw error;
      const place = `Layer ${index + 1} of ${name}`;
      const cause = errorCode(error) === DAMAGED_ARCHIVE ? `${place} (digest ${digest ?? diffId})` : place;
      throw badInput(error.code, `${cause}: ${error.message}`, error.hint, error);
    }
  }
}
