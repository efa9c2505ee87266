import { Cleanup, collect, isoTime, loadSettings, parseInteger, parseRefName, toSnapyardError } from '../core/index.js';
import { parsePlatform } from '../formats/index.js';
import * as useCases from '../node/index.js';
import { fileMethods } from './files.js';
import type * as Public from './types.js';

/** Opens a repository and this node's cache. Close the result, or declare it with `await using`. */
export function openSnapyard({ home, ...flags }: Public.SnapyardOptions = {}): Promise<Public.Snapyard> {
  const environment = { ...process.env, SNAPYARD_HOME: home ?? process.env.SNAPYARD_HOME };
  return explained(async () => snapyardOf(await useCases.openNode(loadSettings(flags, environment))))();
}

/** Makes every failure a SnapyardError. */
function explained<Args extends unknown[], T>(call: (...args: Args) => Promise<T>): (...args: Args) => Promise<T> {
  return (...args) => call(...args).catch((error: unknown) => Promise.reject(toSnapyardError(error)));
}

/** A program may pass any number. This gives it the check that a flag gets. */
function whole(value: number | undefined, least = 0): number | undefined {
  return value === undefined ? undefined : parseInteger(String(value), least);
}

function buildSettings(options: Public.BuildListOptions): useCases.ListRequest['shared'] {
  const { platform, boot, startCommand, readyCommand, labels } = options;
  return {
    platform: platform === undefined ? undefined : parsePlatform(platform),
    diskBytes: whole(options.diskBytes),
    cpus: whole(options.cpus),
    memoryBytes: whole(options.memoryBytes),
    boot,
    init: options.init,
    startsEntrypoint: options.startEntrypoint,
    startCommand,
    readyCommand,
    labels,
  };
}

function snapyardOf(node: useCases.Node): Public.Snapyard {
  const cleanup = new Cleanup();
  cleanup.use(node);
  const close = (): Promise<void> => cleanup[Symbol.asyncDispose]();
  return {
    ...fileMethods(node),
    build: explained(async (source, options) => {
      const { dockerfile, buildArgs = {} } = options;
      const secrets = new Map(Object.entries(options.secrets ?? {}).map(([id, content]) => [id, Buffer.from(content)]));
      const request = {
        name: parseRefName(options.name),
        from: dockerfile === undefined ? { source } : { dockerfile, contextDir: source, buildArgs, secrets },
        ...buildSettings(options),
      };
      const { id } = await useCases.build(node, request, options);
      return { id, ...request.name };
    }),
    buildList: explained(async (images, options = {}) => {
      const request = { shared: buildSettings(options), jobs: options.jobs, skipExisting: options.skipExisting };
      return collect(useCases.buildList(node, useCases.listOfImages(images), request, options));
    }),
    import: explained(async (options) => {
      const { id, name, tag } = await useCases.importSnapshot(node, options);
      return { id, name, tag };
    }),
    export: explained(async (ref, options) => void (await useCases.exportSnapshot(node, ref, options))),
    async *cat(ref, part, { offset, length, signal } = {}): AsyncGenerator<Uint8Array> {
      try {
        yield* useCases.readPart(node, ref, part, { offset: whole(offset), length: whole(length) }, signal);
      } catch (error) {
        throw toSnapyardError(error);
      }
    },
    mount: explained(async (ref, directory) => {
      const mounted = cleanup.use(await useCases.mount(node, ref, { directory }));
      const unmount = async (): Promise<void> => mounted[Symbol.asyncDispose]();
      return { directory: mounted.directory, unmount, [Symbol.asyncDispose]: unmount };
    }),
    run: explained(async (ref, words, { env, user, cwd, ...options } = {}) => {
      const request = { ...options, diskBytes: whole(options.diskBytes), argv: words };
      const result = await useCases.run(node, ref, request, (machine, argv) =>
        machine.run({ argv, env, user, cwd }, options.signal),
      );
      const { status, stdout, stderr, outOfMemory } = result;
      return { status, stdout, stderr, ...(outOfMemory && { outOfMemory }) };
    }),
    ls: explained(async (pattern) => {
      const refs = await collect(useCases.listNames(node, { pattern }));
      return refs.map(({ id, name, tag, createdAt, labels, pinned }) => ({ id, name, tag, createdAt, labels, pinned }));
    }),
    inspect: explained(async (ref) => {
      const { id, parent, createdMs, labels = {}, parts } = await useCases.findSnapshot(node, ref);
      const sizes = Object.entries(parts).map(([part, { size }]) => [part, { size }]);
      return { id, parent, createdAt: isoTime(createdMs), labels, parts: Object.fromEntries(sizes) };
    }),
    tag: explained(async (ref, text) => {
      const name = parseRefName(text);
      return { id: await useCases.addNames(node, ref, [name]), ...name };
    }),
    rm: explained(async (...refs) => void (await useCases.removeNames(node, refs))),
    rmMatching: explained(async ({ match, labels, dryRun, ...work }) => {
      const { removed, pinned } = await useCases.removeSelection(node, { match, labels, dryRun }, work);
      return { removed, pinned };
    }),
    du: explained(async ({ byName, limit, ...options } = {}) => {
      const { format: _, ...usage } = await useCases.measureRepository(node, {
        ...options,
        isByName: byName,
        limit: whole(limit, 1),
      });
      return usage;
    }),
    check: explained(async ({ readData, ...work } = {}) => {
      const { damaged, objects } = await useCases.checkRepository(node, { ...work, readShare: readData ? 1 : 0 });
      return { damaged, objects: objects.map(({ key, problem }) => ({ key, problem })) };
    }),
    prune: explained(async ({ graceMs, keepLast, olderThanMs, ...options } = {}) => {
      const numbers = { graceMs: whole(graceMs), keepLast: whole(keepLast, 1), olderThanMs: whole(olderThanMs) };
      const budget = { maxDurationMs: whole(options.maxDurationMs), maxBytes: whole(options.maxBytes) };
      const report = await useCases.pruneRepository(node, { ...options, ...numbers, ...budget });
      const { reclaimedBytes, droppedNames, youngBytes, youngUntil, finished } = report;
      return { reclaimedBytes, droppedNames, youngBytes, youngUntil, finished };
    }),
    close,
    [Symbol.asyncDispose]: close,
  };
}
