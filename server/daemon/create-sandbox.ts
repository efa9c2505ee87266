// A create through the API: from a template as it is, or from a disk that a job builds first.
import type { z } from 'zod';
import type { NewSandbox } from '../../client/index.js';
import {
  abortable,
  errorFromData,
  formatReference,
  MiB,
  parseReference,
  present,
  unavailable,
} from '../../core/index.js';
import { type BuildRequest, findSnapshot, obtainStartDisk } from '../../node/index.js';
import type { SandboxInfo } from '../../runtime/index.js';
import type { Jobs } from '../jobs/jobs.js';
import type { Caller } from '../keys/key-ring.js';
import { imageOfCreate } from '../routes/names.js';
import type { Daemon } from './daemon.js';
import { checkMayPull } from './pull-access.js';
import { createOptionsOf } from './sandbox-views.js';

export async function createSandbox(
  { node, sandboxes, builds, jobs }: Daemon,
  request: z.output<typeof NewSandbox>,
  caller: Caller,
  signal?: AbortSignal,
): Promise<SandboxInfo> {
  const image = imageOfCreate(request, node.settings);
  const options = createOptionsOf(request, image);
  const diskBytes = request.diskSizeMB ? request.diskSizeMB * MiB : undefined;
  const startFrom = async (
    from: Parameters<typeof obtainStartDisk>[1]['from'],
    name?: string,
  ): Promise<SandboxInfo> => {
    sandboxes.checkCreate({ ...options, diskBytes }, 'snapshot' in from ? from.snapshot : undefined);
    const buildElsewhere = (build: BuildRequest): Promise<void> => abortable(buildInJob(jobs, build), signal);
    await using disk = await obtainStartDisk(node, { from, diskBytes, buildElsewhere }, { signal });
    return await sandboxes.create({ ...options, template: name ?? disk.record.id, snapshot: disk.record }, signal);
  };
  if (image !== undefined) {
    checkMayPull(caller, image, node.settings);
    return startFrom({ image });
  }
  const written = present(request.templateID);
  const template = formatReference(request.exactTag ? parseReference(written) : builds.referenceOf(written));
  if (diskBytes === undefined) return sandboxes.create({ ...options, template }, signal);
  return startFrom({ snapshot: await findSnapshot(node, template, signal) }, template);
}

/** The job goes on when its caller leaves, so that a create which timed out finds the disk when it is sent again. */
async function buildInJob(jobs: Jobs, request: BuildRequest): Promise<void> {
  const job = jobs.start({ kind: 'build', request, moreNames: [] });
  await job.ended;
  if (job.failure) throw errorFromData(job.failure);
  if (!job.result) throw unavailable('build-cancelled', "The build of the sandbox's disk was cancelled.", 'Try again.');
}
