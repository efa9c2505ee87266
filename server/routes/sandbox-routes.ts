import { createRoute } from '@hono/zod-openapi';
import { z } from 'zod';
import * as schemas from '../../client/index.js';
import { FAILURES, type Json, json, NEXT_PAGE, NO_CONTENT, needs } from '../http/declare.js';

const params = z.object({ sandboxID: z.string() });
const READ = { method: 'get' as const, tags: ['sandboxes'], ...needs('read-only') };
const CHANGE = { method: 'post' as const, tags: ['sandboxes'], ...needs('user') };
const STARTED = { 201: json(schemas.SandboxDetail), ...FAILURES };

const CREATE = {
  ...CHANGE,
  summary: 'Create a sandbox',
  request: {
    headers: z.object({ 'idempotency-key': z.string().max(255).optional() }),
    body: json(schemas.NewSandbox),
  },
  responses: STARTED,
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

const lost = schemas.flag.optional().describe('Shows a lost one, in place of a 409.');
const unixSeconds = z.coerce.number().optional().describe('Unix seconds.');

/** A route that acts on one sandbox. */
function action<Body extends z.ZodType, Responses>(
  name: string,
  summary: string,
  body: Body,
  responses: Responses,
): typeof CHANGE & {
  path: string;
  summary: string;
  request: { params: typeof params; body: Json<Body> };
  responses: Responses;
} {
  const path = `/sandboxes/{sandboxID}/${name}`;
  return { ...CHANGE, path, summary, request: { params, body: json(body) }, responses };
}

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
    request: { params, query: z.object({ lost }) },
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
  timeout: action('timeout', 'Set when its time ends', schemas.NewTimeout, NO_CONTENT),
  refresh: action('refreshes', 'Keep it running for at least so long', schemas.Refresh, NO_CONTENT),
  pause: action('pause', 'Pause a sandbox; 409 already-paused if it was', schemas.Pause, NO_CONTENT),
  resume: action(
    'resume',
    'Resume a sandbox, by default for as long as last time; 409 already-running if it was',
    schemas.Resumption,
    STARTED,
  ),
  snapshot: action('snapshots', 'Commit a snapshot of a sandbox', schemas.NewSnapshot, {
    201: json(schemas.Snapshot),
    ...FAILURES,
  }),
  fork: action('fork', 'Make children of a sandbox', schemas.Fork, {
    201: json(schemas.ForkResults, 'Children fail one by one.'),
    ...FAILURES,
  }),
  metrics: createRoute({
    ...READ,
    path: '/sandboxes/{sandboxID}/metrics',
    summary: "A guest's use of CPU, memory and disk",
    request: { params, query: z.object({ start: unixSeconds, end: unixSeconds }) },
    responses: { 200: json(z.array(schemas.Metric)), ...FAILURES },
  }),
  network: {
    ...action('network', 'Replace the rules for where a guest may connect', schemas.NewNetwork, NO_CONTENT),
    method: 'put' as const,
  },
  retention: {
    ...action(
      'paused-retention',
      'Set how long it is kept while paused, from now on',
      schemas.NewRetention,
      NO_CONTENT,
    ),
    method: 'put' as const,
  },
  snapshots: createRoute({
    ...READ,
    path: '/snapshots',
    summary: 'List the snapshots that were taken of sandboxes',
    request: { query: z.object({ sandboxID: z.string().optional(), name: z.string().optional(), ...schemas.PAGING }) },
    responses: { 200: json(z.array(schemas.Snapshot), NEXT_PAGE), ...FAILURES },
  }),
};
