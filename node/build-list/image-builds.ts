import { mkdtemp, rm, stat } from 'node:fs/promises';
import { join } from 'node:path';
import { type BuildRequest, buildTemplate, findLocalImage, openSource, prefixIds } from '../../builder/index.js';
import { blake3Hex, Cleanup, linkedAbort, type RefName } from '../../core/index.js';
import type { SnapshotRecord } from '../../formats/index.js';
import { parseImageName } from '../../registry/index.js';
import { readRef } from '../../repository/index.js';
import type { Node } from '../open-node.js';
import { RateLimits } from './rate-limits.js';
import { Turns } from './turns.js';

const CONCURRENT_OPENS = 8;

export interface ListRequest {
  /** What every image is built with. */
  shared: Omit<BuildRequest, 'name' | 'from' | 'recipe'>;
  /** How many are built at once. */
  jobs?: number | undefined;
  /** Leaves every name that exists as it is, without looking at its source. */
  skipExisting?: boolean | undefined;
  /** No source is taken for a path. */
  isRegistryOnly?: boolean;
}

interface Built {
  id: string;
  /** The name was there already, and has not moved. */
  unchanged: boolean;
}

/** The builds of one list, which take turns. Any number may be asked for at once. */
export class ImageBuilds {
  readonly rateLimits: RateLimits;
  readonly #opens = new Turns(CONCURRENT_OPENS);
  readonly #builds: Turns;

  constructor(
    private readonly node: Node,
    private readonly request: ListRequest & { jobs: number },
    private readonly context: { machine: unknown; stagingDir: string; signal: AbortSignal },
  ) {
    this.rateLimits = new RateLimits(node.repository.world, context.signal);
    this.#builds = new Turns(request.jobs);
  }

  async build(source: string, name: RefName): Promise<Built> {
    const existing = this.request.skipExisting && (await this.#recordOf(name));
    if (existing) return { id: existing.id, unchanged: true };
    const local = this.request.isRegistryOnly ? undefined : findLocalImage(source);
    const host = local ? '' : parseImageName(source).host;
    return this.rateLimits.outlast(host, () => this.#attempt(local ?? source, host, name));
  }

  async #attempt(image: Parameters<typeof openSource>[0], host: string, name: RefName): Promise<Built> {
    const { node, request, context } = this;
    const { readyTimeoutMs: _timeout, noCache, ...options } = request.shared;
    using stop = linkedAbort(context.signal);
    const { signal } = stop;
    // Opening an archive may unpack it into the staging folder, so only those that are being built are open.
    const isArchive = typeof image !== 'string' && !(await stat(image.path)).isDirectory();
    using archiveTurn = isArchive ? await this.#builds.take() : undefined;
    await using cleanup = new Cleanup();
    const stagingDir = await mkdtemp(join(context.stagingDir, 'image-'));
    cleanup.defer(() => rm(stagingDir, { recursive: true, force: true }));

    using openTurn = await this.#opens.take();
    await this.rateLimits.untilOpen(host);
    const { settings } = node;
    const opened = cleanup.use(await openSource(image, { settings, stagingDir, platform: options.platform, signal }));
    openTurn[Symbol.dispose]();

    const recipe = digestOf([
      opened.identity,
      context.machine,
      { ...options, boot: undefined, labels: options.labels ?? {} },
    ]);
    const current = noCache ? undefined : await this.#recordOf(name);
    // A sandbox's snapshot inherits its template's recipe.
    if (current?.origin === 'build' && current.recipe === recipe) return { id: current.id, unchanged: true };

    using turn = archiveTurn ?? (await this.#builds.take(prefixIds(opened)));
    await this.rateLimits.untilOpen(host);
    const { id } = await buildTemplate(node, { ...request.shared, name, from: { opened }, recipe }, { signal });
    turn.markBuilt();
    return { id, unchanged: false };
  }

  async #recordOf(name: RefName): Promise<SnapshotRecord | undefined> {
    return (await readRef(this.node.repository, name, this.context.signal))?.record;
  }
}

/** The order of an object's keys makes no difference, so every entrance gives the same. */
function digestOf(inputs: unknown): string {
  const sorted = (_key: string, value: unknown): unknown =>
    value && typeof value === 'object' && !Array.isArray(value)
      ? Object.fromEntries(Object.entries(value).sort(([a], [b]) => (a < b ? -1 : 1)))
      : value;
  return blake3Hex(Buffer.from(JSON.stringify(inputs, sorted)));
}
