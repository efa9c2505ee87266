// Each prefix of an image's layers is kept in the step cache, as a snapshot of two parts:
// `disk` has the file data where the finished disk will have it, and `entries` has each layer's list of entries.
import { errorMessage, isKind, log, type RefName, sideBySide } from '../../core/index.js';
import { decodeEntryLists, EntryListEncoder, malformed, NO_SINK, type SnapshotRecord } from '../../formats/index.js';
import {
  type CommitRequest,
  type Committed,
  checkPartStored,
  commitSnapshot,
  partOf,
  StreamedPart,
} from '../../repository/index.js';
import type { BuildContext } from '../context/build-context.js';
import { type ImageSource, prefixIds } from '../sources/image-source.js';
import { ImageDisk } from './image-disk.js';
import { Siblings } from './siblings.js';

/** Commits an image's disk, unpacking only the layers that the repository lacks. */
export async function commitLayeredDisk(
  source: ImageSource,
  name: RefName,
  context: BuildContext,
): Promise<SnapshotRecord> {
  const stack = new LayerStack(source, context);
  try {
    return await stack.commitDisk(name, false);
  } catch (error) {
    if (!stack.hasReused || !isKind(error, 'damaged')) throw error;
    log.warn(`The kept layers of ${source.name} are unpacked again: ${errorMessage(error)}`);
    return new LayerStack(source, context).commitDisk(name, true);
  }
}

class LayerStack {
  hasReused = false;
  readonly #disk: ImageDisk;
  /** The snapshot of the layers so far. */
  #top: SnapshotRecord | undefined;
  /** How much of its `entries` the tree has. */
  #appliedBytes = 0;

  constructor(
    private readonly source: ImageSource,
    private readonly context: BuildContext,
  ) {
    this.#disk = new ImageDisk(source, NO_SINK, { ...context.work, sizeBytes: context.sizing.sizeBytes });
  }

  async commitDisk(name: RefName, force: boolean): Promise<SnapshotRecord> {
    const { cache, sizing } = this.context;
    const ids = prefixIds(this.source);
    const known = force ? undefined : await cache.findLast('layer', ids);
    this.#top = known?.record;
    if (known) log.info(`The repository has ${known.index + 1} of the ${ids.length} layers of ${this.source.name}.`);
    for (let index = (known?.index ?? -1) + 1; index < ids.length; index++) {
      const make = (layerName: RefName): Promise<SnapshotRecord> => this.#commitLayer(index, layerName);
      this.#top = await cache.obtain({ kind: 'layer', inputs: ids[index], force, make });
    }
    await this.#catchUp();
    const disk = this.#streamed(() => this.#disk.writer.finish({ sizeBytes: sizing.sizeBytes }));
    return (await this.#commit(name, { parts: { disk } })).record;
  }

  async #commitLayer(index: number, name: RefName): Promise<SnapshotRecord> {
    await this.#catchUp();
    const { writer } = this.#disk;
    const list = new EntryListEncoder();
    await using siblings = new Siblings(this.context);
    const disk = this.#streamed(async () => {
      writer.onAllocated = (firstBlock) => siblings.own.placeLast(firstBlock);
      await this.#disk.unpackLayer(index, (entry) => {
        list.add(entry);
        siblings.own.add(entry);
      });
      writer.onAllocated = undefined;
      return writer.dataBytes;
    });
    const entriesOffset = this.#appliedBytes;
    // A commit stores the disk first.
    const entries = new StreamedPart(async (sink) => {
      const bytes = list.finish(writer.layoutChecksum);
      sink.write(this.#appliedBytes, bytes);
      this.#appliedBytes += bytes.length;
      return this.#appliedBytes;
    });
    const committed = await this.#commit(name, {
      parts: { disk, entries },
      likenesses: { disk: (positions) => siblings.findLikenesses(positions) },
    });
    await siblings.offerAsBase(committed, entriesOffset);
    return committed.record;
  }

  #streamed(write: () => Promise<number>): StreamedPart {
    return new StreamedPart((sink) => {
      this.#disk.writer.sink = sink;
      return write();
    });
  }

  #commit(name: RefName, content: Pick<CommitRequest, 'parts' | 'likenesses'>): Promise<Committed> {
    const { repository, work } = this.context;
    const parent = this.#top;
    const steps = parent && [...(parent.steps ?? []), parent.id];
    const layers = parent && [...(parent.layers ?? []), { id: parent.id, dataBytes: partOf(parent, 'disk').size }];
    const request = { ...content, parent, steps, layers, names: [name], origin: 'build' };
    return commitSnapshot(repository, request, work);
  }

  /** Adds to the tree the layers that other builds have unpacked. */
  async #catchUp(): Promise<void> {
    const top = this.#top;
    if (!top || partOf(top, 'entries').size === this.#appliedBytes) return;
    this.hasReused = true;
    const { repository, work } = this.context;
    // No image should be built on a pack that is lost. This finds as much as a commit that shares its pages would.
    await sideBySide(this.#applyLists(top), checkPartStored(repository, partOf(top, 'disk'), work.signal));
  }

  async #applyLists(record: SnapshotRecord): Promise<void> {
    const { storage, work } = this.context;
    const { writer, editor } = this.#disk;
    await using reader = (await storage.cache()).openSnapshot(record);
    const part = reader.part('entries');
    writer.sink = NO_SINK;
    for (const list of decodeEntryLists(await part.read(this.#appliedBytes, part.size, work.signal))) {
      work.signal?.throwIfAborted();
      await editor.addLayer(list.entries, { hasWhiteouts: true, isOnDisk: true });
      if (writer.layoutChecksum !== list.layoutChecksum) throw malformed('kept layer', 'has another layout');
    }
    this.#appliedBytes = part.size;
  }
}
