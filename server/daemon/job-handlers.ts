import { badInput, errorFromData, isoTime, parseDuration, parseSize } from '../../core/index.js';
import { parsePlatform } from '../../formats/index.js';
import { checkList, findSnapshots, listOfImages, MAX_LIST_JOBS } from '../../node/index.js';
import { parseImageName } from '../../registry/index.js';
import type { Api } from '../http/api.js';
import { failureOf } from '../http/failures.js';
import type { Job } from '../jobs/jobs.js';
import { type JobView, JOB_ROUTES as ROUTES } from '../routes/job-routes.js';
import type { Daemon } from './daemon.js';
import { checkMayPull } from './pull-access.js';

function viewOf({ id, kind, state, createdMs, endedMs, progress, result, failure }: Job): JobView {
  return {
    id,
    kind,
    state,
    createdAt: isoTime(createdMs),
    endedAt: endedMs === undefined ? undefined : isoTime(endedMs),
    progress,
    result: result && { ...result },
    error: failure && failureOf(errorFromData(failure)),
  };
}

export function addJobRoutes(api: Api, { node, jobs }: Daemon): void {
  api.openapi(ROUTES.buildList, (c) => {
    const { images, jobs: asked = MAX_LIST_JOBS, skipExisting, ...options } = c.req.valid('json');
    const {
      platform,
      diskSize,
      memory,
      startCmd: startCommand,
      readyCmd: readyCommand,
      startEntrypoint,
      ...rest
    } = options;
    const list = listOfImages(images);
    checkList(list, parseImageName);
    for (const { source } of images) checkMayPull(c.var.caller, source, node.settings);
    const [diskBytes, memoryBytes] = [diskSize, memory].map((text) =>
      text === undefined ? undefined : parseSize(text),
    );
    const shared = {
      ...rest,
      platform: platform === undefined ? undefined : parsePlatform(platform),
      diskBytes,
      memoryBytes,
      startsEntrypoint: startEntrypoint,
      startCommand,
      readyCommand,
    };
    const request = { shared, skipExisting, jobs: Math.min(asked, jobs.maxBuilds, MAX_LIST_JOBS) };
    return c.json(viewOf(jobs.start({ kind: 'build-list', list, request })), 202);
  });

  api.openapi(ROUTES.pull, async (c) => {
    const { ref, refs, hot } = c.req.valid('json');
    const asked = refs ?? ref;
    if (asked === undefined || (refs && ref !== undefined))
      throw badInput('bad-usage', 'A pull takes either `ref` or `refs`.', 'Give one of the two.');
    await findSnapshots(node, [asked].flat(), c.req.raw.signal);
    return c.json(viewOf(jobs.start({ kind: 'pull', refs: asked, isHotOnly: hot })), 202);
  });

  api.openapi(ROUTES.prune, (c) => {
    const { grace, olderThan, buildCacheAge, maxDuration, maxBytes, ...rest } = c.req.valid('json');
    const [graceMs, olderThanMs, buildCacheMs, maxDurationMs] = [grace, olderThan, buildCacheAge, maxDuration].map(
      (text) => (text === undefined ? undefined : parseDuration(text)),
    );
    const budget = { maxDurationMs, maxBytes: maxBytes === undefined ? undefined : parseSize(maxBytes) };
    const policy = { ...rest, graceMs, olderThanMs, buildCacheMs, ...budget };
    return c.json(viewOf(jobs.start({ kind: 'prune', policy })), 202);
  });

  api.openapi(ROUTES.check, (c) =>
    c.json(viewOf(jobs.start({ kind: 'check', readShare: c.req.valid('json').readShare })), 202),
  );

  api.openapi(ROUTES.list, (c) => {
    const views = jobs.list().map((job) => viewOf({ ...job, result: undefined }));
    return c.json(views, 200);
  });

  api.openapi(ROUTES.get, (c) => c.json(viewOf(jobs.get(c.req.valid('param').jobID)), 200));

  api.openapi(ROUTES.cancel, async (c) => {
    const job = jobs.get(c.req.valid('param').jobID);
    await jobs.cancel(job);
    return c.json(viewOf(job), 200);
  });
}
