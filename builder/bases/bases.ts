import { Cleanup, type RefName } from '../../core/index.js';
import { emptyOciConfig, hostPlatform, type ImageSettings, type SnapshotRecord } from '../../formats/index.js';
import { commitSnapshot, partOf, resolveSnapshot, StreamedPart, warmWorkers } from '../../repository/index.js';
import type { BuildContext } from '../context/build-context.js';
import { outlastingPrune } from '../context/step-cache.js';
import { diskLayersOf } from '../overlaybd/convert.js';
import { imageSettingsOf } from '../recipe/image-settings.js';
import type { Base } from '../recipe/recipe.js';
import type { ImageSource } from '../sources/image-source.js';
import { openSource } from '../sources/open-source.js';
import { writeImageDisk } from './image-disk.js';
import { commitLayeredDisk } from './layer-reuse.js';

export type OuterBase = Exclude<Base, { kind: 'stage' }>;

/** A base whose settings are known. Its layers are not touched until its disk is asked for. */
export interface OpenBase {
  image: ImageSettings;
  labels: Record<string, string>;
  /** Instructions that the image wants run at the start of a Dockerfile's stage. */
  onBuild: string[];
  disk(onCached: () => void): Promise<SnapshotRecord>;
}

/** The images and templates that a build starts from, each opened once. */
export class Bases implements AsyncDisposable {
  readonly #opened = new Map<string, OpenBase>();
  readonly #sources = new Cleanup();

  constructor(private readonly context: BuildContext) {}

  async open(base: OuterBase): Promise<OpenBase> {
    const key = JSON.stringify(base);
    const opened = this.#opened.get(key) ?? (await this.#open(base));
    this.#opened.set(key, opened);
    return opened;
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.#sources[Symbol.asyncDispose]();
  }

  async #open(base: OuterBase): Promise<OpenBase> {
    const { settings, repository, stagingDir, cache, work } = this.context;
    if (base.kind === 'template') {
      const record = cache.hold(await resolveSnapshot(repository, base.reference, work.signal));
      partOf(record, 'disk');
      return { image: record.image ?? { env: [] }, labels: record.labels ?? {}, onBuild: [], disk: async () => record };
    }
    if (base.kind === 'opened') return this.#fromSource(base.source);
    if (base.kind === 'scratch') {
      const config = emptyOciConfig(base.platform ?? hostPlatform());
      return this.#fromSource({
        name: 'scratch',
        identity: 'scratch',
        config,
        layers: [],
        async [Symbol.asyncDispose]() {},
      });
    }
    const { image, platform, credentials } = base;
    return this.#fromSource(
      this.#sources.use(await openSource(image, { ...work, settings, stagingDir, platform, credentials })),
    );
  }

  #fromSource(source: ImageSource): OpenBase {
    const { cache, sizing } = this.context;
    const { labels, onBuild } = source.config;
    const make = outlastingPrune((name) => this.#commitDisk(source, name));
    let disk: SnapshotRecord | undefined;
    return {
      image: imageSettingsOf(source.config, source.name),
      labels,
      onBuild,
      async disk(onHit): Promise<SnapshotRecord> {
        disk ??= await cache.obtain({ kind: 'image', inputs: [source.identity, sizing.sizeBytes], make, onHit });
        return disk;
      },
    };
  }

  async #commitDisk(source: ImageSource, name: RefName): Promise<SnapshotRecord> {
    const { repository, stagingDir, sizing, work } = this.context;
    warmWorkers();
    if (source.layers.length > 0 && !diskLayersOf(source)) return commitLayeredDisk(source, name, this.context);
    const options = { ...work, stagingDir, sizeBytes: sizing.sizeBytes };
    const disk = new StreamedPart((sink) => writeImageDisk(source, sink, options));
    const request = { parts: { disk }, names: [name], origin: 'build' };
    return (await commitSnapshot(repository, request, work)).record;
  }
}
