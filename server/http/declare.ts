// The pieces that routes are declared with. A declaration validates requests, guards them, and makes the OpenAPI document.
import type { MiddlewareHandler } from 'hono';
import type { z } from 'zod';
import { Failure } from '../../client/index.js';
import type { Role } from '../keys/key-files.js';
import { hasRole } from '../keys/key-ring.js';
import type { ApiEnv } from './api.js';
import { withJsonBody } from './bodies.js';
import { HttpError } from './failures.js';

interface Access {
  middleware: MiddlewareHandler<ApiEnv>;
  security: Array<Record<string, string[]>>;
  'x-role': Role;
}

export interface Json<Schema> {
  content: { 'application/json': { schema: Schema } };
  description: string;
}

/** The key is checked before anything else of the request is read. */
export function needs(role: Role): Access {
  const middleware: MiddlewareHandler<ApiEnv> = async (c, next) => {
    const caller = c.var.authenticate();
    if (!hasRole(caller, role)) {
      const message = `This needs the role ${role}, and the key ${caller.name} has ${caller.role}.`;
      throw new HttpError(403, 'forbidden', message, `Make one with snapyard key add NAME --role ${role}.`);
    }
    c.set('caller', caller);
    if (c.req.method !== 'GET' && c.req.method !== 'HEAD') c.req.raw = await withJsonBody(c.req.raw, c.env.incoming);
    await next();
  };
  return { middleware, security: [{ apiKey: [] }], 'x-role': role };
}

export function json<Schema extends z.ZodType>(schema: Schema, description = ''): Json<Schema> {
  return { content: { 'application/json': { schema } }, description };
}

export const FAILURES = { default: json(Failure, 'A failure.') };
export const NO_CONTENT = { 204: { description: 'Done.' }, ...FAILURES };
export const NEXT_TOKEN_HEADER = 'x-next-token';
export const NEXT_PAGE = `A page. The header ${NEXT_TOKEN_HEADER} holds the nextToken, unless it is the last.`;
