import { errorMessage, isKind, KiB, log, mapConcurrent, PAGE_BYTES } from '../../core/index.js';
import { decodeEntryLists, type LayerSketch, type SnapshotRecord, sketchSamples } from '../../formats/index.js';
import { type Committed, findSketches, type Likeness, partOf, putSketch } from '../../repository/index.js';
import { lockWork } from '../../runtime/index.js';
import type { BuildContext } from '../context/build-context.js';
import { LayerFiles } from './layer-files.js';
import { type FileHashes, Sketcher, shareIn } from './sketching.js';

/** The second stands in for files that the first has only as deltas. */
const SIBLINGS_IN_USE = 2;
const LEAST_SHARE_OF_PATHS = 1 / 4;
/** With fewer deltas than this among its new frames, a layer has drifted from its family, and is a base for later ones. */
const LEAST_DELTA_SHARE = 2 / 3;
const LEAST_BASE_BYTES = 64 * KiB;

interface Sibling {
  record: SnapshotRecord;
  sketch: LayerSketch;
  /** Undefined once loaded, if it could not be. */
  files?: Promise<LayerFiles | undefined>;
}

/** Finds the stored layers that are most like one which is being unpacked, by the files that have been seen of it. */
export class Siblings implements AsyncDisposable {
  readonly own = new LayerFiles();
  readonly #sketcher = new Sketcher(this.own.files);
  readonly #found = new Map<string, Sibling>();
  readonly #asked = new Set<string>();
  #lock: AsyncDisposable | undefined;

  constructor(private readonly context: BuildContext) {}

  async findLikenesses(positions: readonly number[]): Promise<Likeness[]> {
    const closest = await this.#findClosest(await this.#sketcher.soFar());
    if (closest.length === 0) return [];
    await this.#unlock();
    const owners = this.own.ownersOf(positions);
    const likenesses = await mapConcurrent(closest, SIBLINGS_IN_USE, async (sibling) => {
      sibling.files ??= this.#loadFiles(sibling);
      const files = await sibling.files;
      if (!files) return [];
      return [
        { map: partOf(sibling.record, 'disk'), stretches: owners.map((owner) => owner && files.counterpartOf(owner)) },
      ];
    });
    return likenesses.flat();
  }

  /** Lets later layers find the one that has just been committed, if it is fit to be their base. */
  async offerAsBase({ record, deltaShare }: Committed, entriesOffset: number): Promise<void> {
    const { repository, work } = this.context;
    const pageCount = this.own.files.reduce((sum, file) => sum + file.pageCount, 0);
    // Nothing was asked if it stored no page, or the repository's format has no deltas.
    if (this.#asked.size === 0 || deltaShare >= LEAST_DELTA_SHARE || pageCount * PAGE_BYTES < LEAST_BASE_BYTES) return;
    const sketch = { ...(await this.#sketcher.soFar()), entriesOffset, jumps: this.own.jumps };
    await putSketch(repository, record, sketch, work.signal);
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.#unlock();
  }

  async #findClosest(hashes: FileHashes): Promise<Sibling[]> {
    const { repository, settings, work } = this.context;
    // Of a family's first layers on this node, one becomes the base while the others wait for it.
    if (this.#asked.size === 0 && hashes.paths.length > 0)
      this.#lock = await lockWork(`${repository.backend.location} sketch ${hashes.paths[0]}`, {
        ...work,
        stateDir: settings.stateDir,
      });
    const samples = sketchSamples(hashes).filter((sample) => !this.#asked.has(sample));
    for (const sample of samples) this.#asked.add(sample);
    for (const sibling of await findSketches(repository, samples, work.signal))
      if (!this.#found.has(sibling.record.nonce)) this.#found.set(sibling.record.nonce, sibling);

    const likenessOf = ({ sketch }: Sibling): number =>
      shareIn(hashes.paths, sketch.paths) + shareIn(hashes.files, sketch.files);
    return [...this.#found.values()]
      .filter(({ sketch }) => shareIn(hashes.paths, sketch.paths) >= LEAST_SHARE_OF_PATHS)
      .sort((a, b) => likenessOf(b) - likenessOf(a) || b.record.createdMs - a.record.createdMs)
      .slice(0, SIBLINGS_IN_USE);
  }

  async #loadFiles({ record, sketch }: Sibling): Promise<LayerFiles | undefined> {
    const { storage, work } = this.context;
    try {
      await using reader = (await storage.cache()).openSnapshot(record);
      const part = reader.part('entries');
      const [list] = decodeEntryLists(await part.read(sketch.entriesOffset, part.size, work.signal));
      return list && LayerFiles.replay(list.entries, sketch.jumps);
    } catch (error) {
      // Nothing holds a sibling, so prune may have taken it.
      if (!isKind(error, 'damaged')) throw error;
      log.debug('A similar layer could not be read.', { id: record.id, reason: errorMessage(error) });
      return undefined;
    }
  }

  async #unlock(): Promise<void> {
    const lock = this.#lock;
    this.#lock = undefined;
    await lock?.[Symbol.asyncDispose]();
  }
}
