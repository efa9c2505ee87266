// A create through the API: from a template as it is, or from a disk that a job builds first.
import type { z } from 'zod';
import type { NewSandbox } from '../../client/index.js';
import { abortable, formatReference, MiB, parseReference, present, type Reference } from '../../core/index.js';
import { type BuildRequest, findSnapshot, obtainStartDisk, type StartDiskOrigin } from '../../node/index.js';
import type { SandboxInfo } from '../../runtime/index.js';
import type { Caller } from '../keys/key-ring.js';
import { imageOfCreate } from '../routes/names.js';
import type { Daemon } from './daemon.js';
import { checkMayPull } from './pull-access.js';
import { createOptionsOf } from './sandbox-views.js';

export async function createSandbox(
  { node, sandboxes, builds, isMember }: Daemon,
  request: z.output<typeof NewSandbox>,
  caller: Caller,
  signal?: AbortSignal,
): Promise<SandboxInfo> {
  const image = imageOfCreate(request, node.settings);
  const startup = { init: request.init, startsEntrypoint: request.startEntrypoint };
  const hasStartup = startup.init !== undefined || startup.startsEntrypoint;
  // In a cluster another node may have room, so it is the gateway that waits.
  const options = { ...createOptionsOf(request, image), waitsForRoom: !isMember, ...(hasStartup && { memory: false }) };
  const diskBytes = request.diskSizeMB ? request.diskSizeMB * MiB : undefined;
  const referenceOf = (written: string): Reference =>
    request.exactTag ? parseReference(written) : builds.referenceOf(written);
  const drives = request.drives?.map(({ templateID, path, readOnly = false }) => {
    return { reference: referenceOf(templateID), path, readOnly };
  });
  const startFrom = async (from: StartDiskOrigin, name?: string): Promise<SandboxInfo> => {
    await sandboxes.checkCreate({ ...options, diskBytes }, 'snapshot' in from ? from.snapshot : undefined);
    const buildElsewhere = (build: BuildRequest): Promise<void> => abortable(builds.buildStartDisk(build), signal);
    await using disk = await obtainStartDisk(node, { from, diskBytes, drives, ...startup, buildElsewhere }, { signal });
    return await sandboxes.create({ ...options, template: name ?? disk.record.id, snapshot: disk.record }, signal);
  };
  if (image !== undefined) {
    checkMayPull(caller, image, node.settings);
    return startFrom({ image });
  }
  const template = formatReference(referenceOf(present(request.templateID)));
  if (diskBytes === undefined && !drives?.length && !hasStartup)
    return sandboxes.create({ ...options, template }, signal);
  return startFrom({ snapshot: await findSnapshot(node, template, signal) }, template);
}
