// What every server's API has: the key check, the rate limit, one shape of error, health, metrics and the OpenAPI document.
import { readFileSync } from 'node:fs';
import type { IncomingMessage } from 'node:http';
import type { HttpBindings } from '@hono/node-server';
import { OpenAPIHono } from '@hono/zod-openapi';
import type { Context } from 'hono';
import { HTTPException } from 'hono/http-exception';
import { routePath } from 'hono/route';
import { badInput, firstFault, notFound, packagePath, type SnapyardError, shortened } from '../../core/index.js';
import type { Caller, KeyRing } from '../keys/key-ring.js';
import { failureOf, HttpError, unsupported } from './failures.js';
import type { HttpMetrics } from './http-metrics.js';
import { RateLimit } from './rate-limit.js';
import { notesOf } from './request-log.js';
import { LACKING_ROUTES, SERVICE_ROUTES } from './service-routes.js';

const DEFAULT_REQUESTS_PER_SECOND = 1000;

export interface ApiEnv {
  Bindings: HttpBindings;
  Variables: {
    /** Checks the request's key and counts it against the rate limit. A route's declaration calls it. */
    authenticate(): Caller;
    caller: Caller;
  };
}

export type Api = OpenAPIHono<ApiEnv>;

export interface ApiOptions {
  keys: Pick<KeyRing, 'identify'>;
  /** The caller whose key a gateway has checked already. */
  vouchedFor?(request: IncomingMessage): Caller | undefined;
  metrics: HttpMetrics;
  rateLimit?: number;
  /** Undefined when it is ready for work. */
  whyNotReady(): SnapyardError | undefined;
  /** When the server can answer nothing but health and metrics. */
  whyClosed?(): SnapyardError | undefined;
}

/** Add routes with `api.openapi(route, handler)` before it serves its first request. */
export function createApi({ keys, vouchedFor, metrics, rateLimit, whyNotReady, whyClosed }: ApiOptions): Api {
  const api = new OpenAPIHono<ApiEnv>({
    defaultHook: (result) => {
      if (!result.success) throw invalidRequest(result.error.issues);
    },
  });
  const rates = new RateLimit(rateLimit ?? DEFAULT_REQUESTS_PER_SECOND);
  api.use(async (c, next) => {
    const notes = notesOf(c.env.incoming);
    c.set('authenticate', () => {
      const caller = vouchedFor?.(c.env.incoming) ?? identify(c, keys);
      notes.key = caller.name;
      rates.take(caller.name);
      return caller;
    });
    await next();
    if (routePath(c) !== '/*') notes.route = `${c.req.method} ${routePath(c)}`;
  });
  api.onError(sendFailure);
  api.notFound((c) => {
    c.var.authenticate();
    const [, feature] = LACKING_ROUTES.find(([shape]) => shape.test(c.req.path)) ?? [];
    if (feature) throw unsupported(feature);
    throw notFound('route-not-found', `There is no route ${c.req.method} ${c.req.path}.`, 'See /openapi.json.');
  });

  api.openapi(SERVICE_ROUTES.liveness, (c) => c.json({ status: 'alive' }, 200));
  api.openapi(SERVICE_ROUTES.readiness, (c) => {
    const fault = whyNotReady();
    if (fault) throw fault;
    return c.json({ status: 'ready' }, 200);
  });
  api.openapi(SERVICE_ROUTES.metrics, async (c) =>
    c.text(await metrics.registry.metrics(), 200, { 'content-type': metrics.registry.contentType }),
  );
  api.openapi(SERVICE_ROUTES.document, (c) => c.body(JSON.stringify(documentOf(api)), 200, JSON_TYPE));
  api.use((_c, next) => {
    const fault = whyClosed?.();
    return fault ? Promise.reject(fault) : next();
  });
  api.openAPIRegistry.registerComponent('securitySchemes', 'apiKey', {
    type: 'apiKey',
    in: 'header',
    name: 'X-API-Key',
  });
  return api;
}

const JSON_TYPE = { 'content-type': 'application/json' };

function documentOf(api: Api): object {
  const { version } = JSON.parse(readFileSync(packagePath('package.json'), 'utf8'));
  return api.getOpenAPI31Document({ openapi: '3.1.0', info: { title: 'snapyard', version } });
}

function identify(c: Context<ApiEnv>, keys: ApiOptions['keys']): Caller {
  const key = c.req.header('x-api-key') ?? /^bearer +(\S+)$/i.exec(c.req.header('authorization') ?? '')?.[1];
  const caller = key ? keys.identify(key) : undefined;
  if (caller) return caller;
  const hint = 'Send a key of this server as X-API-Key; commands take it from SNAPYARD_API_KEY.';
  throw new HttpError(401, 'unauthenticated', `The API key is ${key ? 'wrong' : 'missing'}.`, hint);
}

function invalidRequest(
  issues: ReadonlyArray<{ path: PropertyKey[]; message: string; params?: object }>,
): SnapyardError {
  const lacking = issues.filter(({ params }) => params && 'isUnsupported' in params);
  if (lacking.length > 0) return unsupported(shortened(lacking.map(({ path }) => path.join('.')).join(', ')));
  const faults = issues.slice(0, 3).map((issue) => firstFault([issue]));
  return badInput('invalid-request', `${faults.join('; ')}.`, 'See /openapi.json.');
}

function sendFailure(thrown: Error, c: Context<ApiEnv>): Response {
  const error = thrown instanceof HTTPException ? invalidRequest([{ path: [], message: thrown.message }]) : thrown;
  const failure = failureOf(error);
  const isOurs = failure.code === 500 && !c.env.outgoing.destroyed;
  Object.assign(notesOf(c.env.incoming), { error: failure.error_code, stack: isOurs ? thrown.stack : undefined });
  // The JavaScript SDK repeats a 429 only if it is told when. A create has waited for room already.
  const isToRepeat = failure.code === 429 && !c.req.path.endsWith('/sandboxes');
  const usual: Record<string, string> = isToRepeat ? { 'retry-after': '1' } : {};
  return c.json(failure, failure.code, error instanceof HttpError ? error.headers : usual);
}
