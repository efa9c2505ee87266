import { createRoute } from '@hono/zod-openapi';
import { z } from 'zod';
import { Failure, time } from '../../client/index.js';
import { atMost } from '../../core/index.js';
import { MAX_PULLED_REFS } from '../../node/index.js';
import { FAILURES, json, needs } from '../http/declare.js';
import { labelQuery } from './repository-routes.js';

const tags = ['jobs'];
const params = z.object({ jobID: z.string() });
const size = z.string().optional().describe('Such as 512M or 8G.');
const duration = z.string().optional().describe('Such as 90s, 12h or 7d.');

const JobView = z
  .object({
    id: z.string(),
    kind: z.enum(['build', 'build-list', 'pull', 'prune', 'check', 'usage']),
    state: z.enum(['waiting', 'running', 'done', 'failed', 'cancelled']),
    createdAt: time,
    endedAt: time.optional(),
    progress: z
      .object({
        phase: z.string(),
        done: z.number(),
        total: z.number().optional(),
        unit: z.string().optional(),
        remainingMs: z.number().optional(),
      })
      .optional(),
    result: z.looseObject({}).optional().describe('What the command of that name prints with --json.'),
    error: Failure.optional(),
  })
  .meta({ id: 'Job' });
export type JobView = z.output<typeof JobView>;

const START = { method: 'post' as const, tags, responses: { 202: json(JobView), ...FAILURES } };
const ONE_JOB = {
  tags,
  path: '/jobs/{jobID}' as const,
  request: { params },
  responses: { 200: json(JobView), ...FAILURES },
};

const PullRequest = z.strictObject({
  ref: z.string().optional(),
  refs: z
    .array(z.string())
    .check(atMost(MAX_PULLED_REFS))
    .optional()
    .describe('In place of `ref`. The result then has `snapshots`.'),
  hot: z.boolean().optional().describe('Only the hot sets and the working sets.'),
});

const PruneRequest = z.strictObject({
  dryRun: z.boolean().optional(),
  grace: duration,
  keepLast: z.int().min(1).optional(),
  olderThan: duration,
  match: z.string().max(300).optional(),
  labels: labelQuery,
  buildCacheAge: duration,
  maxDuration: duration,
  maxBytes: size,
});

const CheckRequest = z.strictObject({
  readShare: z.number().min(0).max(1).optional().describe('The share of packs whose every byte is verified.'),
});

const BuildListRequest = z.strictObject({
  images: z
    .array(z.strictObject({ source: z.string().describe('An image in a registry.'), name: z.string() }))
    .check(atMost(10_000)),
  jobs: z
    .int()
    .min(1)
    .optional()
    .describe("How many are built at once. The node's --max-builds is the default and the most."),
  skipExisting: z.boolean().optional(),
  boot: z.boolean().optional(),
  noCache: z.boolean().optional(),
  platform: z.string().optional(),
  diskSize: size,
  cpus: z.int().min(1).optional(),
  memory: size,
  init: z.string().optional(),
  startEntrypoint: z.boolean().optional(),
  startCmd: z.string().optional(),
  readyCmd: z.string().optional(),
  labels: z.record(z.string().min(1), z.string()).check(atMost(100)).optional(),
});

export const JOB_ROUTES = {
  buildList: createRoute({
    ...START,
    ...needs('user'),
    path: '/repository/builds',
    summary: "Build many images. Each one's id or error is in `images`, in the result of a job that is done",
    request: { body: json(BuildListRequest) },
  }),
  pull: createRoute({
    ...START,
    ...needs('user'),
    path: '/repository/pull',
    summary: "Fill this node's cache with snapshots",
    request: { body: json(PullRequest) },
  }),
  prune: createRoute({
    ...START,
    ...needs('admin'),
    path: '/repository/prune',
    summary: 'Reclaim space',
    request: { body: json(PruneRequest) },
  }),
  check: createRoute({
    ...START,
    ...needs('admin'),
    path: '/repository/check',
    summary: 'Verify the repository. Damage is in the result of a job that is done',
    request: { body: json(CheckRequest) },
  }),
  list: createRoute({
    method: 'get',
    tags,
    ...needs('read-only'),
    path: '/jobs',
    summary: "List this node's jobs, without their results",
    responses: { 200: json(z.array(JobView)), ...FAILURES },
  }),
  get: createRoute({ ...ONE_JOB, ...needs('read-only'), method: 'get', summary: 'Show a job and its progress' }),
  cancel: createRoute({ ...ONE_JOB, ...needs('admin'), method: 'delete', summary: 'Cancel a job' }),
};
