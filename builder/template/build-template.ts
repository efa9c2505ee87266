import type { NodeStorage } from '../../cache/index.js';
import { badInput, GiB, linkedAbort, type RefName } from '../../core/index.js';
import { checkDiskSize, type Platform, type SnapshotRecord, type Startup } from '../../formats/index.js';
import { commitSnapshot, writableName } from '../../repository/index.js';
import { checkPlatform, chooseSize } from '../../runtime/index.js';
import { Bases } from '../bases/bases.js';
import type { BuildContext, BuildWork } from '../context/build-context.js';
import { StepCache } from '../context/step-cache.js';
import { type DockerfileRequest, planDockerfile } from '../dockerfile/plan.js';
import type { Stage } from '../recipe/recipe.js';
import type { ImageSource } from '../sources/image-source.js';
import { findLocalImage } from '../sources/open-source.js';
import { openStaging } from '../staging/folder.js';
import { HostOrigins } from '../steps/copy-origins.js';
import { checkStages, runStages } from '../steps/run-stages.js';
import { bootTemplate, describeMachine } from './boot-template.js';
import { startupOf, withStartup } from './startup.js';

/** Compilers and package managers need more than a sandbox's default. */
const LEAST_STEP_MEMORY_BYTES = 2 * GiB;

export interface BuildRequest extends Startup {
  name: RefName;
  /** An image as the command line names it or opened, a Dockerfile, or stages of which the last is the result. */
  from: { source: string } | { opened: ImageSource } | DockerfileRequest | { stages: Stage[] };
  /** For a source, and for a Dockerfile's bases. */
  platform?: Platform | undefined;
  diskBytes?: number | undefined;
  /** The least free space on the disk, when its size is not given. */
  freeDiskBytes?: number | undefined;
  /** False stops at the disk. */
  boot?: boolean | undefined;
  cpus?: number | undefined;
  memoryBytes?: number | undefined;
  /** A shell line that is left running in the template. */
  startCommand?: string | undefined;
  /** A shell line that is repeated until it succeeds. */
  readyCommand?: string | undefined;
  readyTimeoutMs?: number | undefined;
  noCache?: boolean | undefined;
  labels?: Record<string, string> | undefined;
  /** Kept in the record. */
  recipe?: string;
  /** The name is the step cache's own. */
  isStartDisk?: boolean;
  /** Refuses an image for another CPU even with no boot. */
  isForThisCpu?: boolean;
}

/** Refuses options that no source could be built with. */
export function checkRequest(request: Omit<BuildRequest, 'name' | 'from'>): void {
  chooseSize(request);
  startupOf(request);
  checkDiskSize(Math.max(request.diskBytes ?? 0, request.freeDiskBytes ?? 0));
  if (request.boot === false && (request.startCommand !== undefined || request.readyCommand !== undefined)) {
    throw badInput('bad-usage', 'A start or ready command needs a boot.', 'Leave out --no-boot.');
  }
}

/** Builds and commits a template. The name moves only at the very end. */
export async function buildTemplate(
  storage: NodeStorage,
  request: BuildRequest,
  callersWork: BuildWork = {},
): Promise<SnapshotRecord> {
  const { settings, repository } = storage;
  const { name, boot = true, cpus, memoryBytes, startCommand, readyCommand, readyTimeoutMs } = request;
  checkRequest(request);
  const size = chooseSize({ cpus, memoryBytes });
  if (!request.isStartDisk) writableName(name);
  // Many reads at once listen to the signal, more than Node allows on the caller's without a warning.
  using stop = linkedAbort(callersWork.signal);
  const work = { ...callersWork, signal: stop.signal };
  await repository.exists(work.signal);

  await using staging = await openStaging(settings);
  await using cache = new StepCache(repository, { ...work, stateDir: settings.stateDir, noCache: request.noCache });
  const sizing = { sizeBytes: request.diskBytes, freeBytes: request.freeDiskBytes };
  const context: BuildContext = { settings, repository, storage, stagingDir: staging.dir, cache, sizing, work };
  await using bases = new Bases(context);
  const origins = new HostOrigins(context);
  const stages = await stagesOf(request, context, bases);
  const expected = await checkStages(stages, bases, origins);
  if (boot || request.isForThisCpu) checkPlatform(expected.image);
  const machine = boot ? await describeMachine(context) : undefined;

  const stepSize = { ...size, memoryBytes: Math.max(size.memoryBytes, LEAST_STEP_MEMORY_BYTES) };
  const stage = await runStages(stages, { context, bases, origins, size: stepSize });
  const details = {
    image: withStartup(stage.settings.finalImage(), startupOf(request)),
    labels: { ...stage.settings.labels, ...request.labels },
    recipe: request.recipe,
  };
  if (boot) {
    return await bootTemplate(context, stage, {
      ...details,
      ...size,
      name,
      machine,
      startCommand,
      readyCommand,
      readyTimeoutMs,
    });
  }
  const resources = cpus === undefined && memoryBytes === undefined ? undefined : size;
  const commit = {
    ...details,
    resources,
    steps: [...cache.usedIds],
    origin: 'build',
    parent: stage.disk,
    parentId: null,
    names: [name],
  };
  return (await commitSnapshot(repository, { ...commit, parts: { disk: 'inherit' } }, work)).record;
}

async function stagesOf({ from, platform }: BuildRequest, context: BuildContext, bases: Bases): Promise<Stage[]> {
  if ('stages' in from) return from.stages;
  if ('opened' in from) return [{ base: { kind: 'opened', source: from.opened }, steps: [] }];
  if ('dockerfile' in from) return planDockerfile({ ...from, platform }, context, bases);
  return [{ base: { kind: 'image', image: findLocalImage(from.source) ?? from.source, platform }, steps: [] }];
}
