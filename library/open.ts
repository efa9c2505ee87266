import { exportSource, inheritHotSet, type NodeCache, streamPart } from '../cache/index.js';
import {
  badInput,
  Cleanup,
  collect,
  loadSettings,
  parseInteger,
  parseReference,
  parseRefName,
  toSnapyardError,
} from '../core/index.js';
import { parsePlatform, type SnapshotRecord } from '../formats/index.js';
import { type Node, openNode } from '../node/index.js';
import {
  check,
  exportFiles,
  findRefs,
  importFiles,
  partPaths,
  prune,
  type Repository,
  removeReferences,
  resolveSnapshot,
  tagSnapshot,
  writableName,
} from '../repository/index.js';
import type * as Public from './types.js';

/** Opens a repository and this node's cache. Close the result, or declare it with `await using`. */
export function openSnapyard({ home, ...flags }: Public.SnapyardOptions = {}): Promise<Public.Snapyard> {
  return explained(async () => {
    const settings = loadSettings(flags, { ...process.env, SNAPYARD_HOME: home ?? process.env.SNAPYARD_HOME });
    await using cleanup = new Cleanup();
    const node = cleanup.use(await openNode(settings));
    return new OpenSnapyard(node, node.repository, await node.cache(), cleanup.move());
  });
}

async function explained<T>(work: () => Promise<T>): Promise<T> {
  try {
    return await work();
  } catch (error) {
    throw toSnapyardError(error);
  }
}

/** A program may pass any number. This gives it the check that a flag gets. */
function whole(value: number | undefined, least = 0): number | undefined {
  return value === undefined ? undefined : parseInteger(String(value), least);
}

class OpenSnapyard implements Public.Snapyard {
  readonly #node: Node;
  readonly #repository: Repository;
  readonly #cache: NodeCache;
  readonly #cleanup: Cleanup;

  constructor(node: Node, repository: Repository, cache: NodeCache, cleanup: Cleanup) {
    this.#node = node;
    this.#repository = repository;
    this.#cache = cache;
    this.#cleanup = cleanup;
  }

  build(source: string, options: Public.BuildOptions): Promise<Public.NamedSnapshot> {
    return explained(async () => {
      const { dockerfile, buildArgs = {}, platform, boot, startCommand, readyCommand, labels } = options;
      const request = {
        name: parseRefName(options.name),
        from: dockerfile === undefined ? { source } : { dockerfile, contextDir: source, buildArgs },
        platform: platform === undefined ? undefined : parsePlatform(platform),
        diskBytes: whole(options.diskBytes),
        cpus: whole(options.cpus),
        memoryBytes: whole(options.memoryBytes),
        boot,
        startCommand,
        readyCommand,
        labels,
      };
      const { buildTemplate } = await import('../builder/index.js');
      const { id } = await buildTemplate(this.#node, request, options);
      return { id, ...request.name };
    });
  }

  import(options: Public.ImportOptions): Promise<Public.NamedSnapshot> {
    return explained(async () => {
      const request = {
        name: parseRefName(options.name),
        files: partPaths(options),
        parent: options.parent === undefined ? undefined : parseReference(options.parent),
        isMemoryDiff: options.diff,
        labels: options.labels,
        beforePublish: async (child: SnapshotRecord, parent: SnapshotRecord | undefined) =>
          parent && inheritHotSet(this.#cache, parent, child, options),
      };
      return { id: (await importFiles(this.#repository, request, options)).record.id, ...request.name };
    });
  }

  export(ref: string, options: Public.PartFiles & Public.CallOptions): Promise<void> {
    return explained(async () => {
      const paths = partPaths(options);
      if (Object.keys(paths).length === 0)
        throw badInput('bad-usage', 'No part was asked for.', 'Give a file for one.');
      const record = await this.#resolve(ref, options.signal);
      await exportFiles(this.#repository, record, paths, { ...options, frames: exportSource(this.#cache) });
    });
  }

  async *cat(
    ref: string,
    part: string,
    { offset, length, signal }: Public.ReadOptions = {},
  ): AsyncGenerator<Uint8Array> {
    try {
      yield* streamPart(this.#cache, await this.#resolve(ref, signal), part, {
        offset: whole(offset),
        length: whole(length),
        signal,
      });
    } catch (error) {
      throw toSnapyardError(error);
    }
  }

  mount(ref: string, directory: string): Promise<Public.Mounted> {
    return explained(async () => {
      const { mountSnapshot } = await import('../runtime/index.js');
      const source = { record: await this.#resolve(ref) };
      const mounted = this.#cleanup.use(await mountSnapshot(this.#node, source, { directory }));
      const unmount = async (): Promise<void> => mounted[Symbol.asyncDispose]();
      return { directory: mounted.directory, unmount, [Symbol.asyncDispose]: unmount };
    });
  }

  run(ref: string, argv: readonly string[], options: Public.RunOptions = {}): Promise<Public.RunResult> {
    return explained(async () => {
      const { env, user, cwd, internet = true, signal } = options;
      const { Host } = await import('../runtime/index.js');
      await using host = await Host.open(this.#node);
      const snapshot = await this.#resolve(ref, signal);
      const network = { internet };
      await using machine = await (snapshot.parts.memory
        ? host.restore(snapshot, { network }, options)
        : host.boot({ disk: { snapshot }, network }, options));
      const { status, stdout, stderr } = await machine.explainingDeath(() =>
        machine.run({ argv, env, user, cwd }, signal),
      );
      return { status, stdout, stderr };
    });
  }

  ls(pattern?: string): Promise<Public.ListedSnapshot[]> {
    return explained(async () => {
      const refs = await collect(findRefs(this.#repository, { pattern }));
      return refs.map(({ id, name, tag, createdAt, labels, pinned }) => ({ id, name, tag, createdAt, labels, pinned }));
    });
  }

  inspect(ref: string): Promise<Public.SnapshotInfo> {
    return explained(async () => {
      const { id, parent, createdMs, labels = {}, parts } = await this.#resolve(ref);
      const sizes = Object.entries(parts).map(([part, { size }]) => [part, { size }]);
      return { id, parent, createdAt: new Date(createdMs).toISOString(), labels, parts: Object.fromEntries(sizes) };
    });
  }

  tag(ref: string, name: string): Promise<Public.NamedSnapshot> {
    return explained(async () => {
      const [refName, record] = [writableName(parseRefName(name)), await this.#resolve(ref)];
      await tagSnapshot(this.#repository, record, [refName]);
      return { id: record.id, ...refName };
    });
  }

  rm(...refs: string[]): Promise<void> {
    return explained(async () => void (await removeReferences(this.#repository, refs.map(parseReference))));
  }

  check(options: Public.CheckOptions = {}): Promise<Public.CheckResult> {
    return explained(async () => {
      const { damaged, objects } = await check(this.#repository, { ...options, readShare: options.readData ? 1 : 0 });
      return { damaged, objects: objects.map(({ key, problem }) => ({ key, problem })) };
    });
  }

  prune(options: Public.PruneOptions = {}): Promise<Public.PruneResult> {
    return explained(async () => {
      const numbers = {
        graceMs: whole(options.graceMs),
        keepLast: whole(options.keepLast, 1),
        olderThanMs: whole(options.olderThanMs),
      };
      const { reclaimedBytes, droppedNames } = await prune(this.#repository, { ...options, ...numbers });
      return { reclaimedBytes, droppedNames };
    });
  }

  close(): Promise<void> {
    return this.#cleanup[Symbol.asyncDispose]();
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  #resolve(ref: string, signal?: AbortSignal): Promise<SnapshotRecord> {
    return resolveSnapshot(this.#repository, parseReference(ref), signal);
  }
}
