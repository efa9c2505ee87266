import { createRoute } from '@hono/zod-openapi';
import { z } from 'zod';
import { Failure, time } from '../../client/index.js';
import { FAILURES, json, needs } from '../http/declare.js';

const tags = ['jobs'];
const params = z.object({ jobID: z.string() });
const duration = z.string().optional().describe('Such as 90s, 12h or 7d.');

const JobView = z
  .object({
    id: z.string(),
    kind: z.enum(['build', 'pull', 'prune', 'check', 'usage']),
    state: z.enum(['waiting', 'running', 'done', 'failed', 'cancelled']),
    createdAt: time,
    endedAt: time.optional(),
    progress: z
      .object({ phase: z.string(), done: z.number(), total: z.number().optional(), unit: z.string().optional() })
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

const PruneRequest = z.strictObject({
  dryRun: z.boolean().optional(),
  grace: duration,
  keepLast: z.int().min(1).optional(),
  olderThan: duration,
  match: z.string().max(300).optional(),
  buildCacheAge: duration,
});

const CheckRequest = z.strictObject({
  readShare: z.number().min(0).max(1).optional().describe('The share of packs whose every byte is verified.'),
});

export const JOB_ROUTES = {
  pull: createRoute({
    ...START,
    ...needs('user'),
    path: '/repository/pull',
    summary: "Fill this node's cache with a snapshot",
    request: { body: json(z.strictObject({ ref: z.string(), hot: z.boolean().optional() })) },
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
