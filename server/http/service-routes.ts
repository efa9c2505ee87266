import { createRoute } from '@hono/zod-openapi';
import { z } from 'zod';
import { FAILURES, json, needs } from './declare.js';

const tags = ['service'];
const HEALTH = { 200: json(z.object({ status: z.string() })), ...FAILURES };

export const SERVICE_ROUTES = {
  readiness: createRoute({
    method: 'get',
    path: '/health',
    summary: 'Readiness: 503 while starting, draining or stopping, or while the state directory is full',
    tags,
    responses: HEALTH,
  }),
  liveness: createRoute({ method: 'get', path: '/health/live', summary: 'Liveness', tags, responses: HEALTH }),
  metrics: createRoute({
    method: 'get',
    path: '/metrics',
    summary: 'Prometheus metrics',
    tags,
    ...needs('read-only'),
    responses: { 200: { description: '', content: { 'text/plain': { schema: z.string() } } }, ...FAILURES },
  }),
  document: createRoute({
    method: 'get',
    path: '/openapi.json',
    summary: 'This document',
    tags,
    ...needs('read-only'),
    responses: { 200: { description: 'OpenAPI 3.1, as JSON.' }, ...FAILURES },
  }),
};

/** E2B's routes for features that are not here. A 404 would read as "no such volume". */
export const LACKING_ROUTES: ReadonlyArray<[shape: RegExp, feature: string]> = [
  [/^\/volume(s|content)(\/|$)/, 'volumes'],
  [/^\/secrets(\/|$)/, 'secrets'],
  [/^(\/v2)?\/sandboxes\/[^/]+\/logs$/, 'sandbox logs'],
  [/^\/(teams|api-keys|access-tokens)(\/|$)/, 'teams and their keys'],
];
