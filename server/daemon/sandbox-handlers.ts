import { createHash } from 'node:crypto';
import type { RouteHandler } from '@hono/zod-openapi';
import type { Context } from 'hono';
import { LRUCache } from 'lru-cache';
import type { SandboxDetail } from '../../client/index.js';
import { conflict, ignoreKinds, MiB, mapConcurrent } from '../../core/index.js';
import { DEFAULT_TTL_MS, type SandboxInfo } from '../../runtime/index.js';
import type { Api, ApiEnv } from '../http/api.js';
import { failureOf } from '../http/failures.js';
import { domainOf } from '../http/public-address.js';
import { hasRole } from '../keys/key-ring.js';
import { SANDBOX_ROUTES as ROUTES } from '../routes/sandbox-routes.js';
import { createSandbox } from './create-sandbox.js';
import type { Daemon } from './daemon.js';
import { metricOf, millisecondsOf, pageOfOwn, sandboxDetailOf } from './sandbox-views.js';
import { timeCall } from './server-timing.js';

const REMEMBERED_CREATES = { max: 10_000, maxSize: 64 * MiB, ttl: 600_000 };
const DEFAULT_REFRESH_MS = 15_000;

export function addSandboxRoutes(api: Api, daemon: Daemon): void {
  const { node, sandboxes } = daemon;
  const detailOf = (c: Context<ApiEnv>, info: SandboxInfo): SandboxDetail =>
    sandboxDetailOf(info, node.settings.domain ?? domainOf(c.req), hasRole(c.var.caller, 'user'));

  const creates = new LRUCache<string, Promise<SandboxInfo>>(REMEMBERED_CREATES);
  const create: RouteHandler<typeof ROUTES.create | typeof ROUTES.createV1, ApiEnv> = async (c) => {
    const request = c.req.valid('json');
    const start = (signal?: AbortSignal): Promise<SandboxInfo> => createSandbox(daemon, request, c.var.caller, signal);
    const setTiming = timeCall(c, sandboxes);
    const detailOfNew = (info: SandboxInfo): SandboxDetail => {
      setTiming(info.id);
      return detailOf(c, info);
    };
    const idempotencyKey = c.req.valid('header')['idempotency-key'];
    if (!idempotencyKey) return c.json(detailOfNew(await start(c.req.raw.signal)), 201);
    // It goes on when its caller leaves, since that caller is about to ask again.
    // The same key on another request must not give that one's sandbox.
    const asked = JSON.stringify([c.var.caller.name, idempotencyKey, request]);
    const key = createHash('sha256').update(asked).digest('hex');
    const creating = creates.get(key) ?? start();
    creates.set(key, creating, { size: asked.length });
    creating.catch(() => creates.delete(key));
    return c.json(detailOfNew(await creating), 201);
  };
  api.openapi(ROUTES.create, create);
  api.openapi(ROUTES.createV1, create);

  const connect: RouteHandler<typeof ROUTES.connect | typeof ROUTES.connectV1, ApiEnv> = async (c) => {
    const { timeout, memory } = c.req.valid('json');
    const options = { ttlMs: millisecondsOf(timeout) ?? DEFAULT_TTL_MS, memory };
    const setTiming = timeCall(c, sandboxes);
    const { sandbox, changed } = await sandboxes.resume(c.req.valid('param').sandboxID, options, c.req.raw.signal);
    if (changed) setTiming(sandbox.id);
    return changed ? c.json(detailOf(c, sandbox), 201) : c.json(detailOf(c, sandbox), 200);
  };
  api.openapi(ROUTES.connect, connect);
  api.openapi(ROUTES.connectV1, connect);

  api.openapi(ROUTES.list, (c) => {
    const { items, headers } = pageOfOwn(sandboxes, c.req.valid('query'));
    return c.json(items, 200, headers);
  });

  api.openapi(ROUTES.listV1, (c) => {
    const query = { ...c.req.valid('query'), state: 'running', order: 'desc' as const, limit: Infinity };
    return c.json(pageOfOwn(sandboxes, query).items, 200);
  });

  api.openapi(ROUTES.latestMetrics, async (c) => {
    const wanted = new Set(c.req.valid('query').sandbox_ids.split(','));
    const running = sandboxes.listAmong([...wanted]).filter(({ state }) => state === 'running');
    const latest = await mapConcurrent(running, 16, async ({ id }) => {
      const samples = await sandboxes.metrics(id, {}, c.req.raw.signal).catch(ignoreKinds('not-found'));
      return (samples ?? []).slice(-1).map((sample) => [id, metricOf(sample)] as const);
    });
    return c.json({ sandboxes: Object.fromEntries(latest.flat()) }, 200);
  });

  api.openapi(ROUTES.get, async (c) => {
    const info = await sandboxes.get(c.req.valid('param').sandboxID, c.req.raw.signal);
    // The SDKs know no such state.
    if (info.state === 'lost' && !c.req.valid('query').lost) {
      throw conflict('sandbox-lost', `The sandbox ${info.id} is lost: ${info.loss?.reason}`, 'Remove it.');
    }
    return c.json(detailOf(c, info), 200);
  });

  api.openapi(ROUTES.remove, async (c) => {
    const setTiming = timeCall(c, sandboxes);
    await sandboxes.remove(c.req.valid('param').sandboxID, c.req.raw.signal);
    setTiming();
    return c.body(null, 204);
  });

  api.openapi(ROUTES.timeout, async (c) => {
    await sandboxes.setTtl(c.req.valid('param').sandboxID, c.req.valid('json').timeout * 1000, c.req.raw.signal);
    return c.body(null, 204);
  });

  api.openapi(ROUTES.refresh, async (c) => {
    const { id, state, endMs } = await sandboxes.get(c.req.valid('param').sandboxID, c.req.raw.signal);
    const ttlMs = millisecondsOf(c.req.valid('json').duration) ?? DEFAULT_REFRESH_MS;
    if (state !== 'running' || Date.now() + ttlMs > endMs) await sandboxes.setTtl(id, ttlMs, c.req.raw.signal);
    return c.body(null, 204);
  });

  api.openapi(ROUTES.pause, async (c) => {
    const setTiming = timeCall(c, sandboxes);
    const { sandbox, changed } = await sandboxes.pause(
      c.req.valid('param').sandboxID,
      c.req.valid('json'),
      c.req.raw.signal,
    );
    if (!changed)
      throw conflict('already-paused', `The sandbox ${sandbox.id} is paused already.`, 'Nothing is needed.');
    setTiming(sandbox.id);
    return c.body(null, 204);
  });

  api.openapi(ROUTES.resume, async (c) => {
    const { timeout, memory } = c.req.valid('json');
    const options = { ttlMs: millisecondsOf(timeout), memory };
    const setTiming = timeCall(c, sandboxes);
    const { sandbox, changed } = await sandboxes.resume(c.req.valid('param').sandboxID, options, c.req.raw.signal);
    if (changed) setTiming(sandbox.id);
    if (!changed)
      throw conflict('already-running', `The sandbox ${sandbox.id} is running already.`, 'Nothing is needed.');
    return c.json(detailOf(c, sandbox), 201);
  });

  api.openapi(ROUTES.fork, async (c) => {
    const { count, timeout } = c.req.valid('json');
    const options = { count, ttlMs: millisecondsOf(timeout) };
    const setTiming = timeCall(c, sandboxes);
    const results = await sandboxes.fork(c.req.valid('param').sandboxID, options, c.req.raw.signal);
    setTiming(...results.flatMap((result) => ('sandbox' in result ? [result.sandbox.id] : [])));
    const shown = results.map((result) =>
      'sandbox' in result ? { sandbox: detailOf(c, result.sandbox) } : { error: failureOf(result.error) },
    );
    return c.json(shown, 201);
  });

  api.openapi(ROUTES.metrics, async (c) => {
    const { start, end } = c.req.valid('query');
    // The last second counts whole.
    const range = { fromMs: millisecondsOf(start), toMs: end === undefined ? undefined : end * 1000 + 999 };
    return c.json(
      (await sandboxes.metrics(c.req.valid('param').sandboxID, range, c.req.raw.signal)).map(metricOf),
      200,
    );
  });

  api.openapi(ROUTES.retention, async (c) => {
    const ttlMs = millisecondsOf(c.req.valid('json').pausedRetentionSeconds);
    await sandboxes.setPausedTtl(c.req.valid('param').sandboxID, ttlMs, c.req.raw.signal);
    return c.body(null, 204);
  });

  api.openapi(ROUTES.network, async (c) => {
    const { allowOut, denyOut, allow_internet_access: internet } = c.req.valid('json');
    await sandboxes.setNetwork(c.req.valid('param').sandboxID, { internet, allowOut, denyOut }, c.req.raw.signal);
    return c.body(null, 204);
  });
}
