// The disk of a start that no template was built for: an image's, or a snapshot's at another size, with extra drives or
// with an init. It is a cached step.
import type { NodeStorage } from '../../cache/index.js';
import { Cleanup, type RefName, type WorkOptions } from '../../core/index.js';
import { checkDiskSize, type SnapshotRecord, type Startup } from '../../formats/index.js';
import { formatImageName, parseImageName } from '../../registry/index.js';
import { partOf, resolveSnapshot } from '../../repository/index.js';
import { StepCache } from '../context/step-cache.js';
import { findLocalImage, openSource } from '../sources/open-source.js';
import { openStaging } from '../staging/folder.js';
import { type BuildRequest, buildTemplate } from './build-template.js';
import { commitVariant, type DriveRequest, findDrives } from './drives.js';
import { startupOf } from './startup.js';

/** An image as the command line names it, or a snapshot. */
export type StartDiskOrigin = { image: string } | { snapshot: SnapshotRecord };

export interface StartDiskRequest extends Startup {
  from: StartDiskOrigin;
  diskBytes?: number | undefined;
  drives?: readonly DriveRequest[] | undefined;
  /** Builds in another process, which cannot share an opened image, and reads only registries. */
  buildElsewhere?(request: BuildRequest): Promise<void>;
}

/** Prune leaves it until it is disposed of. */
export interface StartDisk extends AsyncDisposable {
  record: SnapshotRecord;
}

/** `identity` is equal only for equal content. */
type Source = Pick<BuildRequest, 'from' | 'cpus' | 'memoryBytes'> & { identity: string };

/** Builds the disk only if the repository lacks it. Starts on one node that lack the same one share a build. */
export async function obtainStartDisk(
  storage: NodeStorage,
  request: StartDiskRequest,
  work: WorkOptions = {},
): Promise<StartDisk> {
  const { settings, repository } = storage;
  const { from, drives: requests = [] } = request;
  checkDiskSize(request.diskBytes ?? 0);
  const startup = startupOf(request);
  const drives = await findDrives(repository, 'snapshot' in from ? from.snapshot : undefined, requests, work.signal);
  await using held = new Cleanup();
  const cache = held.use(new StepCache(repository, { ...work, stateDir: settings.stateDir }));
  const root = await obtainRoot(storage, cache, request, work);
  const inputs = [root.id, ...drives.map(({ source, ...drive }) => [source.id, drive]), ...(startup ? [startup] : [])];
  const make = (name: RefName): Promise<SnapshotRecord> =>
    commitVariant(storage, root, { drives, startup }, name, work.signal);
  const record =
    !startup && drives.length === (root.drives?.length ?? 0)
      ? root
      : await cache.obtain({ kind: 'start', inputs, make });
  const owned = held.move();
  return { record, [Symbol.asyncDispose]: () => owned[Symbol.asyncDispose]() };
}

async function obtainRoot(
  storage: NodeStorage,
  cache: StepCache,
  { from, diskBytes, buildElsewhere }: StartDiskRequest,
  work: WorkOptions,
): Promise<SnapshotRecord> {
  if ('snapshot' in from && [undefined, partOf(from.snapshot, 'disk').size].includes(diskBytes)) return from.snapshot;
  await using opened = new Cleanup();
  const { identity, ...source } =
    'snapshot' in from ? sourceOf(from.snapshot) : await openImage(storage, from.image, !!buildElsewhere, opened, work);
  const make = async (name: RefName): Promise<SnapshotRecord> => {
    const build = { ...source, name, diskBytes, boot: false, isStartDisk: true, isForThisCpu: true };
    if (!buildElsewhere) return buildTemplate(storage, build, work);
    await buildElsewhere(build);
    return resolveSnapshot(storage.repository, name, work.signal);
  };
  return await cache.obtain({ kind: 'start', inputs: [identity, diskBytes], make });
}

function sourceOf({ id, resources }: SnapshotRecord): Source {
  return {
    identity: id,
    from: { stages: [{ base: { kind: 'template', reference: { id } }, steps: [] }] },
    ...resources,
  };
}

/** The manifest is read every time: a tag may have moved, and only its registry can say who may have the image. */
async function openImage(
  { settings, repository }: NodeStorage,
  image: string,
  isBuiltElsewhere: boolean,
  cleanup: Cleanup,
  work: WorkOptions,
): Promise<Source> {
  const located = isBuiltElsewhere ? image : (findLocalImage(image) ?? image);
  await repository.exists(work.signal);
  const stagingDir = cleanup.use(await openStaging(settings)).dir;
  const opened = cleanup.use(await openSource(located, { ...work, settings, stagingDir }));
  const { identity } = opened;
  if (!isBuiltElsewhere) return { identity, from: { opened } };
  // By its digest, or a tag that moves meanwhile would put another image under this one's key.
  return { identity, from: { source: `docker://${formatImageName({ ...parseImageName(image), digest: identity })}` } };
}
