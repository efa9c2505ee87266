import { createRoute } from '@hono/zod-openapi';
import { z } from 'zod';
import * as schemas from '../../client/index.js';
import { flag, PAGING } from '../../client/index.js';
import { FAILURES, json, NEXT_PAGE, NO_CONTENT, needs } from '../http/declare.js';

const params = z.object({ sandboxID: z.string() });
const READ = { method: 'get' as const, tags: ['sandboxes'], ...needs('read-only') };
const CHANGE = { method: 'post' as const, tags: ['sandboxes'], ...needs('user') };

const CREATE = {
  ...CHANGE,
  summary: 'Create a sandbox',
  request: {
    headers: z.object({ 'idempotency-key': z.string().max(255).optional() }),
    body: json(schemas.NewSandbox),
  },
  responses: { 201: json(schemas.SandboxDetail), ...FAILURES },
};

const CONNECT = {
  ...CHANGE,
  summary: 'Resume a paused sandbox, or put off the end of a running one',
  request: { params, body: json(schemas.Resumption) },
  responses: {
    200: json(schemas.SandboxDetail, 'It was running.'),
    201: json(schemas.SandboxDetail, 'It was resumed.'),
    ...FAILURES,
  },
};

const unixSeconds = z.coerce.number().optional().describe('Unix seconds.');

export const SANDBOX_ROUTES = {
  create: createRoute({ ...CREATE, path: '/v2/sandboxes' }),
  createV1: createRoute({ ...CREATE, path: '/sandboxes' }),
  connect: createRoute({ ...CONNECT, path: '/v2/sandboxes/{sandboxID}/connect' }),
  connectV1: createRoute({ ...CONNECT, path: '/sandboxes/{sandboxID}/connect' }),
  list: createRoute({
    ...READ,
    path: '/v2/sandboxes',
    summary: 'List sandboxes',
    request: { query: schemas.SandboxQuery },
    responses: { 200: json(z.array(schemas.ListedSandbox), NEXT_PAGE), ...FAILURES },
  }),
  listV1: createRoute({
    ...READ,
    path: '/sandboxes',
    summary: 'List every running sandbox',
    request: { query: schemas.SandboxQuery.pick({ metadata: true }) },
    responses: { 200: json(z.array(schemas.ListedSandbox)), ...FAILURES },
  }),
  latestMetrics: createRoute({
    ...READ,
    path: '/sandboxes/metrics',
    summary: 'The latest metrics of several sandboxes',
    request: { query: z.object({ sandbox_ids: z.string().max(2100).describe('Up to 100, joined by commas.') }) },
    responses: { 200: json(z.object({ sandboxes: z.record(z.string(), schemas.Metric) })), ...FAILURES },
  }),
  get: createRoute({
    ...READ,
    path: '/sandboxes/{sandboxID}',
    summary: 'Show a sandbox',
    request: { params, query: z.object({ lost: flag.optional().describe('Shows a lost one, in place of a 409.') }) },
    responses: { 200: json(schemas.SandboxDetail), ...FAILURES },
  }),
  remove: createRoute({
    ...CHANGE,
    method: 'delete',
    path: '/sandboxes/{sandboxID}',
    summary: 'Remove a sandbox, running or not',
    request: { params },
    responses: NO_CONTENT,
  }),
  timeout: createRoute({
    ...CHANGE,
    path: '/sandboxes/{sandboxID}/timeout',
    summary: 'Set when its time ends',
    request: { params, body: json(schemas.NewTimeout) },
    responses: NO_CONTENT,
  }),
  refresh: createRoute({
    ...CHANGE,
    path: '/sandboxes/{sandboxID}/refreshes',
    summary: 'Keep it running for at least so long',
    request: { params, body: json(schemas.Refresh) },
    responses: NO_CONTENT,
  }),
  pause: createRoute({
    ...CHANGE,
    path: '/sandboxes/{sandboxID}/pause',
    summary: 'Pause a sandbox; 409 already-paused if it was',
    request: { params, body: json(schemas.Pause) },
    responses: NO_CONTENT,
  }),
  resume: createRoute({
    ...CHANGE,
    path: '/sandboxes/{sandboxID}/resume',
    summary: 'Resume a sandbox, by default for as long as last time; 409 already-running if it was',
    request: { params, body: json(schemas.Resumption) },
    responses: { 201: json(schemas.SandboxDetail), ...FAILURES },
  }),
  snapshot: createRoute({
    ...CHANGE,
    path: '/sandboxes/{sandboxID}/snapshots',
    summary: 'Commit a snapshot of a sandbox',
    request: { params, body: json(schemas.NewSnapshot) },
    responses: { 201: json(schemas.Snapshot), ...FAILURES },
  }),
  fork: createRoute({
    ...CHANGE,
    path: '/sandboxes/{sandboxID}/fork',
    summary: 'Make children of a sandbox',
    request: { params, body: json(schemas.Fork) },
    responses: { 201: json(schemas.ForkResults, 'Children fail one by one.'), ...FAILURES },
  }),
  metrics: createRoute({
    ...READ,
    path: '/sandboxes/{sandboxID}/metrics',
    summary: "A guest's use of CPU, memory and disk",
    request: { params, query: z.object({ start: unixSeconds, end: unixSeconds }) },
    responses: { 200: json(z.array(schemas.Metric)), ...FAILURES },
  }),
  network: createRoute({
    ...CHANGE,
    method: 'put',
    path: '/sandboxes/{sandboxID}/network',
    summary: 'Replace the rules for where a guest may connect',
    request: { params, body: json(schemas.NewNetwork) },
    responses: NO_CONTENT,
  }),
  snapshots: createRoute({
    ...READ,
    path: '/snapshots',
    summary: 'List the snapshots that were taken of sandboxes',
    request: { query: z.object({ sandboxID: z.string().optional(), name: z.string().optional(), ...PAGING }) },
    responses: { 200: json(z.array(schemas.Snapshot), NEXT_PAGE), ...FAILURES },
  }),
};
