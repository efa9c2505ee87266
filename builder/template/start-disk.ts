// The disk of a start that no template was built for: an image's, or a snapshot's at another size. It is a cached step.
import type { NodeStorage } from '../../cache/index.js';
import { Cleanup, type RefName, type WorkOptions } from '../../core/index.js';
import { checkDiskSize, type SnapshotRecord } from '../../formats/index.js';
import { formatImageName, parseImageName } from '../../registry/index.js';
import { partOf, resolveSnapshot } from '../../repository/index.js';
import { StepCache } from '../context/step-cache.js';
import { findLocalImage, openSource } from '../sources/open-source.js';
import { openStaging } from '../staging/folder.js';
import { type BuildRequest, buildTemplate } from './build-template.js';

/** An image as the command line names it, or a snapshot. */
export type StartDiskOrigin = { image: string } | { snapshot: SnapshotRecord };

export interface StartDiskRequest {
  from: StartDiskOrigin;
  diskBytes?: number | undefined;
  /** Builds in another process, which cannot share an opened image. No image is then taken for a path. */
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
  const { from, diskBytes, buildElsewhere } = request;
  checkDiskSize(diskBytes ?? 0);
  await using held = new Cleanup();
  const cache = held.use(new StepCache(repository, { ...work, stateDir: settings.stateDir }));
  const handOver = (record: SnapshotRecord): StartDisk => {
    const owned = held.move();
    return { record, [Symbol.asyncDispose]: () => owned[Symbol.asyncDispose]() };
  };
  if ('snapshot' in from && (diskBytes ?? 0) === partOf(from.snapshot, 'disk').size) return handOver(from.snapshot);

  await using opened = new Cleanup();
  const { identity, ...source } =
    'snapshot' in from ? sourceOf(from.snapshot) : await openImage(storage, from.image, !!buildElsewhere, opened, work);
  const make = async (name: RefName): Promise<SnapshotRecord> => {
    const build = { ...source, name, diskBytes, boot: false, isStartDisk: true };
    if (!buildElsewhere) return buildTemplate(storage, build, work);
    await buildElsewhere(build);
    return resolveSnapshot(repository, name, work.signal);
  };
  return handOver(await cache.obtain({ kind: 'start', inputs: [identity, diskBytes], make }));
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
