// Extra drives become parts of the snapshot that a sandbox starts from, so all that keeps or copies it covers them too.
import { posix } from 'node:path';
import { inheritHotSet, type NodeStorage } from '../../cache/index.js';
import { badInput, mapConcurrent, present, type Reference, type RefName, shortened } from '../../core/index.js';
import {
  type DriveMount,
  detailsOf,
  drivePart,
  type SnapshotRecord,
  type Startup,
  templateIdOf,
} from '../../formats/index.js';
import { commitSnapshot, type PartSources, partOf, type Repository, resolveSnapshot } from '../../repository/index.js';
import { MAX_EXTRA_DRIVES } from '../../runtime/index.js';
import { withStartup } from './startup.js';

const MAX_PATH_BYTES = 1024;
/** The root, and what the agent mounts over it. */
const TAKEN_PATHS = /^\/($|(proc|sys|dev)(\/|$)|etc$)/;

/** Another snapshot's disk, and where to mount it. */
export interface DriveRequest extends DriveMount {
  reference: Reference;
}

export interface Drive extends DriveMount {
  source: SnapshotRecord;
  part: string;
}

/** Those that `origin` has, and then those asked for. */
export async function findDrives(
  repository: Repository,
  origin: SnapshotRecord | undefined,
  requests: readonly DriveRequest[],
  signal?: AbortSignal,
): Promise<Drive[]> {
  const own = origin?.drives?.map((mount, at): Drive => ({ ...mount, source: origin, part: drivePart(at) })) ?? [];
  const paths = [...own, ...requests].map(({ path }) => checkedPath(path));
  if (paths.length > MAX_EXTRA_DRIVES)
    throw badInput('bad-drive', `A sandbox has at most ${MAX_EXTRA_DRIVES} extra drives.`, 'Put some in one image.');
  const hidden = paths.find((path, at) => paths.slice(at + 1).some((later) => `${path}/`.startsWith(`${later}/`)));
  if (hidden !== undefined) {
    const message = `A later drive would hide the one at ${JSON.stringify(shortened(hidden))}.`;
    throw badInput('bad-drive', message, 'Give each its own path, and the outer one first.');
  }
  const added = await mapConcurrent(requests, MAX_EXTRA_DRIVES, async ({ reference, path, readOnly }) => {
    const source = await resolveSnapshot(repository, reference, signal);
    partOf(source, 'disk');
    return { source, part: 'disk', path: checkedPath(path), readOnly };
  });
  return [...own, ...added];
}

function checkedPath(written: string): string {
  const path = posix.resolve('/', written);
  const isPath = written.startsWith('/') && !written.includes('\0') && Buffer.byteLength(path) <= MAX_PATH_BYTES;
  if (isPath && !TAKEN_PATHS.test(path)) return path;
  const hint = 'Give an absolute path such as /data, outside /proc, /sys and /dev.';
  throw badInput('bad-drive', `A drive cannot be mounted at ${JSON.stringify(shortened(written))}.`, hint);
}

/** It stores only a record, since every part is another snapshot's. With `startup` it has no memory, which would not obey it. */
export async function commitVariant(
  storage: NodeStorage,
  base: SnapshotRecord,
  { drives, startup }: { drives: readonly Drive[]; startup: Startup | undefined },
  name: RefName,
  signal?: AbortSignal,
): Promise<SnapshotRecord> {
  const partParents = Object.fromEntries(
    drives.map(({ source, part }, at) => [
      drivePart(at),
      { ...source, parts: { [drivePart(at)]: present(source.parts[part]) } },
    ]),
  );
  const kept = Object.keys(base.parts).filter((part) => !startup || !['memory', 'state'].includes(part));
  const partNames = [...kept, ...Object.keys(partParents)];
  const parts: PartSources = Object.fromEntries(partNames.map((part) => [part, 'inherit']));
  const mounts = drives.map(({ path, readOnly }) => ({ path, readOnly }));
  const beforePublish = async (record: SnapshotRecord): Promise<void> => {
    if (!startup) await inheritHotSet(await storage.cache(), base, record, { signal });
  };
  const request = {
    ...detailsOf(base),
    templateId: templateIdOf(base),
    drives: mounts.length > 0 ? mounts : undefined,
    ...(startup && { image: withStartup(base.image, startup), machine: undefined }),
    parent: base,
    partParents,
    parts,
    names: [name],
    beforePublish,
  };
  return (await commitSnapshot(storage.repository, request, { signal })).record;
}
