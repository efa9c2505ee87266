import { errorMessage, KiB, log, mapConcurrent, PAGE_BYTES } from '../../core/index.js';
import { decodeEntryLists, recordName, sketchSamples } from '../../formats/index.js';
import {
  type Committed,
  type FoundSketch,
  findSketches,
  type Likeness,
  partOf,
  putSketch,
} from '../../repository/index.js';
import { lockWork } from '../../runtime/index.js';
import type { BuildContext } from '../context/build-context.js';
import { LayerFiles } from './layer-files.js';
import { type FileHashes, Sketcher, shareIn } from './sketching.js';

/** The second stands in for files that the first has only as deltas. */
const SIBLINGS_IN_USE = 2;
const LEAST_SHARE_OF_PATHS = 1 / 4;
const EARLY_PATHS = 8;
/** With fewer deltas than this among its new frames, a layer has drifted from its family, and is a base for later ones. */
const LEAST_DELTA_SHARE = 2 / 3;
const LEAST_BASE_BYTES = 64 * KiB;

interface Sibling extends FoundSketch {
  /** Undefined once loaded, if it could not be. */
  files?: Promise<LayerFiles | undefined>;
}

/** Finds the stored layers that are most like one which is being unpacked, by the files that have been seen of it. */
export class Siblings implements AsyncDisposable {
  readonly own = new LayerFiles();
  readonly #sketcher = new Sketcher(this.own.files);
  readonly #found = new Map<string, Sibling>();
  readonly #asked = new Set<string>();
  /** Undefined while the layer has stored no page, and in a repository whose format has no deltas. */
  #earlyPaths: string[] | undefined;
  #closest: Sibling[] = [];
  #lock: AsyncDisposable | undefined;

  constructor(private readonly context: BuildContext) {}

  async findLikenesses(positions: readonly number[]): Promise<Likeness[]> {
    await this.#look(await this.#sketcher.soFar());
    if (this.#closest.length === 0) return [];
    await this.#unlock();
    const owners = this.own.ownersOf(positions);
    const likenesses = await mapConcurrent(this.#closest, SIBLINGS_IN_USE, async (sibling) => {
      sibling.files ??= this.#ifPossible(this.#loadFiles(sibling));
      const files = await sibling.files;
      if (!files) return [];
      const stretches = owners.map((owner) => owner && files.counterpartOf(owner));
      return [{ map: partOf(sibling.record, 'disk'), stretches }];
    });
    return likenesses.flat();
  }

  /** Lets later layers find the one that has just been committed, if it is fit to be their base. */
  async offerAsBase({ record, deltaShare }: Committed, entriesOffset: number): Promise<void> {
    const { repository, work } = this.context;
    const [earlyPaths, [closest]] = [this.#earlyPaths, this.#closest];
    const pageCount = this.own.files.reduce((sum, file) => sum + file.pageCount, 0);
    if (!earlyPaths || deltaShare >= LEAST_DELTA_SHARE || pageCount * PAGE_BYTES < LEAST_BASE_BYTES) return;
    const sibling = closest && recordName(closest.record);
    const sketch = { ...(await this.#sketcher.soFar()), earlyPaths, sibling, entriesOffset, jumps: this.own.jumps };
    await this.#ifPossible(putSketch(repository, record, sketch, work.signal));
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.#unlock();
  }

  async #look(hashes: FileHashes): Promise<void> {
    const { repository, settings, work } = this.context;
    if (!this.#earlyPaths) {
      this.#earlyPaths = hashes.paths.slice(0, EARLY_PATHS);
      // Of a family's first layers on this node, one becomes the base while the others wait for it.
      const family = `${repository.backend.location} sketch ${hashes.paths[0]}`;
      this.#lock = await lockWork(family, { ...work, stateDir: settings.stateDir });
    }
    const samples = sketchSamples({ ...hashes, earlyPaths: [] }).filter((sample) => !this.#asked.has(sample));
    for (const sample of samples) this.#asked.add(sample);
    for (const sibling of (await this.#ifPossible(findSketches(repository, samples, work.signal))) ?? [])
      if (!this.#found.has(sibling.record.nonce)) this.#found.set(sibling.record.nonce, sibling);

    const shareOfPaths = ({ sketch }: Sibling): number =>
      Math.max(shareIn(hashes.paths, sketch.paths), shareIn(sketch.earlyPaths, hashes.paths));
    const likenessOf = (sibling: Sibling): number =>
      shareOfPaths(sibling) + shareIn(hashes.files, sibling.sketch.files);
    this.#closest = [...this.#found.values()]
      .filter((sibling) => shareOfPaths(sibling) >= LEAST_SHARE_OF_PATHS)
      .sort((a, b) => likenessOf(b) - likenessOf(a) || b.record.createdMs - a.record.createdMs)
      .slice(0, SIBLINGS_IN_USE);
  }

  async #loadFiles({ record, sketch }: Sibling): Promise<LayerFiles | undefined> {
    const { storage, work } = this.context;
    await using reader = (await storage.cache()).openSnapshot(record);
    const part = reader.part('entries');
    const [list] = decodeEntryLists(await part.read(sketch.entriesOffset, part.size, work.signal));
    return list && LayerFiles.replay(list.entries, sketch.jumps);
  }

  /** Nothing holds a sibling, so prune may take it. No build fails for want of one. */
  async #ifPossible<T>(work: Promise<T>): Promise<T | undefined> {
    try {
      return await work;
    } catch (error) {
      this.context.work.signal?.throwIfAborted();
      log.debug('A similar layer is done without.', { reason: errorMessage(error) });
      return undefined;
    }
  }

  async #unlock(): Promise<void> {
    const lock = this.#lock;
    this.#lock = undefined;
    await lock?.[Symbol.asyncDispose]();
  }
}
