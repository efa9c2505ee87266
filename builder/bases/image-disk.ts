import { badInput, errorCode, isKind, present, type WorkOptions } from '../../core/index.js';
import { DAMAGED_ARCHIVE, type DiskSink, type DiskSizing, type Entry, Ext4Writer } from '../../formats/index.js';
import { TreeEditor } from '../disk/tree-editor.js';
import { archiveEntries } from '../layers/archive-entries.js';
import type { Limits } from '../layers/limits.js';
import { diskLayersOf, writeOverlaybdDisk } from '../overlaybd/convert.js';
import type { ImageSource } from '../sources/image-source.js';

export interface ImageDiskOptions extends DiskSizing, WorkOptions {
  limits?: Limits;
}

/** An image's ext4 disk, made layer by layer. */
export class ImageDisk {
  readonly writer: Ext4Writer;
  readonly editor: TreeEditor;
  #progress: { done: number; total: number } | undefined;

  constructor(
    private readonly source: ImageSource,
    sink: DiskSink,
    private readonly options: ImageDiskOptions,
  ) {
    const { layers, config, name } = source;
    if (config.diffIds.length !== layers.length) {
      const message = `${name} has ${layers.length} layers, but its config lists ${config.diffIds.length}.`;
      throw badInput('bad-image', message, 'The image is damaged. Fetch or export it again.');
    }
    this.writer = new Ext4Writer(sink);
    this.editor = new TreeEditor(this.writer, options.limits);
  }

  /** It ends only once the layer's digests hold. */
  async unpackLayer(index: number, onEntry?: (entry: Entry) => void): Promise<void> {
    const { layers, config, name } = this.source;
    const { signal, onProgress } = this.options;
    const { digest, open } = present(layers[index]);
    const diffId = config.diffIds[index];
    this.#progress ??= { done: 0, total: layers.slice(index).reduce((sum, layer) => sum + layer.size, 0) };
    const progress = this.#progress;
    const onStoredBytes = (count: number): void => {
      progress.done += count;
      onProgress?.({ phase: 'Unpacking', ...progress });
    };
    if (index === layers.length - 1) this.writer.keepWithin(this.options);
    try {
      const entries = archiveEntries(open(signal), { digest, diffId, mayLackEnd: true, signal, onStoredBytes });
      await this.editor.addLayer(entries, { hasWhiteouts: true, onEntry });
    } catch (error) {
      if (!isKind(error, 'bad-input')) throw error;
      const place = `Layer ${index + 1} of ${name}`;
      const cause = errorCode(error) === DAMAGED_ARCHIVE ? `${place} (digest ${digest ?? diffId})` : place;
      throw badInput(error.code, `${cause}: ${error.message}`, error.hint, error);
    }
  }
}

/** Streams a whole image into a sink, and gives the disk's size. */
export async function writeImageDisk(
  source: ImageSource,
  sink: DiskSink,
  options: ImageDiskOptions & { stagingDir: string },
): Promise<number> {
  const overlaybdLayers = diskLayersOf(source);
  if (overlaybdLayers) return writeOverlaybdDisk(overlaybdLayers, sink, options);
  const disk = new ImageDisk(source, sink, options);
  for (const index of source.layers.keys()) await disk.unpackLayer(index);
  if (source.rootEntries) {
    disk.writer.keepWithin(options);
    await disk.editor.addLayer(source.rootEntries(options));
  }
  return disk.writer.finish(options);
}
