import { checkRequest, describeMachine, findLocalImage, looksLikePath, openStaging } from '../../builder/index.js';
import {
  causeAndHint,
  type ErrorKind,
  linkedAbort,
  parseInteger,
  parseRefName,
  type RefName,
  TaskGroup,
  toSnapyardError,
  type WorkOptions,
} from '../../core/index.js';
import { parseImageName } from '../../registry/index.js';
import type { Node } from '../open-node.js';
import { checkList, type ImageList, type ListEntry, MAX_LIST_JOBS } from './entries.js';
import { Estimate } from './estimate.js';
import { ImageBuilds, type ListRequest } from './image-builds.js';

const DEFAULT_JOBS = 4;
/** How many images wait, with their manifests read, for a turn to be chosen among them. */
const LOOK_AHEAD = 32;
/** How far the others may get ahead of a slow image, whose result must come before theirs. */
const MAX_HELD_RESULTS = 10_000;
const PROGRESS_INTERVAL_MS = 250;

export type ListResult = RefName & { source: string } & (
    | { id: string; unchanged: boolean }
    | { error: string; errorCode: string; errorKind: ErrorKind }
  );

export interface ListWork extends WorkOptions {
  /** Hears of each image as soon as it has ended. */
  onResult?(result: ListResult): void;
}

/** Builds every image that the repository lacks, and gives the results in the list's order. A failure is a result. */
export async function* buildList(
  node: Node,
  list: ImageList,
  request: ListRequest,
  { onProgress, onResult, signal: callersSignal }: ListWork = {},
): AsyncGenerator<ListResult> {
  const jobs = parseInteger(String(request.jobs ?? DEFAULT_JOBS), 1, MAX_LIST_JOBS);
  checkRequest(request.shared);
  const total = checkList(list, request.isRegistryOnly ? parseImageName : checkSource);
  using stop = linkedAbort(callersSignal);
  const { signal } = stop;
  const { settings, repository } = node;
  await repository.exists(signal);
  const machine =
    request.shared.boot === false ? undefined : await describeMachine({ settings, work: { signal, onProgress } });

  await using staging = await openStaging(settings);
  const builds = new ImageBuilds(node, { ...request, jobs }, { machine, stagingDir: staging.dir, signal });
  const estimate = new Estimate(total, repository.world);
  const showProgress = (): void => {
    const phase = builds.rateLimits.isPaused ? 'Waiting out a rate limit' : 'Building';
    onProgress?.({ phase, done: estimate.done, total, unit: 'images', remainingMs: estimate.remainingMs });
  };
  const ended = new Map<number, ListResult>();
  const build = async (entry: ListEntry, index: number): Promise<void> => {
    const result = await resultOf(builds, entry);
    signal.throwIfAborted();
    ended.set(index, result);
    estimate.countOne();
    onResult?.(result);
    showProgress();
  };
  let [started, given] = [0, 0];
  function* inOrder(): Generator<ListResult> {
    for (let result = ended.get(given); result; result = ended.get(given)) {
      ended.delete(given++);
      yield result;
    }
  }

  const tasks = new TaskGroup(jobs + LOOK_AHEAD);
  const timer = setInterval(showProgress, PROGRESS_INTERVAL_MS).unref();
  try {
    for (const entry of list) {
      if (ended.size >= MAX_HELD_RESULTS) await tasks.finish();
      await tasks.start(() => build(entry, started++));
      yield* inOrder();
    }
    await tasks.finish();
  } finally {
    clearInterval(timer);
    stop[Symbol.dispose]();
    await tasks.settle();
  }
  yield* inOrder();
}

/** A path that is missing is no fault of the list. It fails in its turn, as a missing image does. */
function checkSource(source: string): void {
  try {
    if (!looksLikePath(source)) parseImageName(source);
  } catch (error) {
    if (!findLocalImage(source)) throw error;
  }
}

async function resultOf(builds: ImageBuilds, { source, name: written }: ListEntry): Promise<ListResult> {
  const name = parseRefName(written);
  try {
    return { source, ...name, ...(await builds.build(source, name)) };
  } catch (thrown) {
    const error = toSnapyardError(thrown);
    return { source, ...name, error: causeAndHint(error), errorCode: error.code, errorKind: error.kind };
  }
}
