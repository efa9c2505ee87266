import { randomUUID } from 'node:crypto';
import type { IncomingMessage } from 'node:http';
import { ENVD_PORT } from '../../client/index.js';
import { log } from '../../core/index.js';
import { headerOf, splitTarget } from './plain-http.js';
import { sandboxRouteOf } from './sandbox-route.js';

export const REQUEST_ID_HEADER = 'x-request-id';

export interface RequestNotes {
  requestId: string;
  /** One of a few fixed names, fit for a metric's label. */
  route: string;
  /** The name of the caller's key. */
  key?: string;
  error?: string;
  stack?: string;
}

const notes = new WeakMap<IncomingMessage, RequestNotes>();

/** What the request's log line will say. Whoever serves the request may add to it. */
export function notesOf(request: IncomingMessage): RequestNotes {
  const known = notes.get(request);
  if (known) return known;
  const given = headerOf(request, REQUEST_ID_HEADER) ?? '';
  const port = sandboxRouteOf(request)?.port;
  const fresh = {
    requestId: /^[\w.-]{1,64}$/.test(given) ? given : randomUUID(),
    route: port === undefined ? 'other' : port === ENVD_PORT ? 'envd' : 'proxy',
  };
  notes.set(request, fresh);
  return fresh;
}

/** Queries, headers and the paths of a guest's own services may hold secrets, so they are left out. */
export function logRequest(request: IncomingMessage, status: number, durationMs: number): void {
  const noted = notesOf(request);
  const path = noted.route === 'proxy' ? undefined : splitTarget(request).path;
  const isPolled = path === '/metrics' || (path === '/status' && status === 200);
  const isRoutine = path?.startsWith('/health') || isPolled || noted.route === 'cluster';
  log[noted.stack ? 'error' : isRoutine ? 'debug' : 'info']('request', {
    ...noted,
    method: request.method,
    path,
    sandboxId: sandboxRouteOf(request)?.id,
    status,
    durationMs: Math.round(durationMs * 10) / 10,
    remote: request.socket.remoteAddress,
  });
}
