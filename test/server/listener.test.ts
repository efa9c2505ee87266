import { once } from 'node:events';
import type { IncomingMessage, ServerResponse } from 'node:http';
import { connect, type Socket } from 'node:net';
import { setTimeout as delay } from 'node:timers/promises';
import { expect, it, onTestFinished } from 'vitest';
import { joinChunks, MiB } from '../../core/index.js';
import { bodyOf } from '../../server/http/plain-http.js';
import { createApi, HttpMetrics, Listener } from '../../server/index.js';

const metrics = new HttpMetrics();
const SANDBOX = 'Host: a\r\nE2b-Sandbox-Id: a\r\n';
const HEALTH = 'GET /health/live HTTP/1.1\r\nHost: a\r\n\r\n';
const WITH_KEY = 'GET /absent HTTP/1.1\r\nHost: a\r\nX-API-Key: a\r\n\r\n';

/** `serve` gets the requests that are addressed to a sandbox. */
async function listen(options: object, serve = (_request: IncomingMessage, _response: ServerResponse): unknown => 0) {
  const api = createApi({
    keys: { identify: () => ({ name: 'a', role: 'user' }) },
    metrics,
    whyNotReady: () => undefined,
  });
  const listener = await Listener.open({ api, address: { host: '127.0.0.1', port: 0 }, ...options });
  listener.traffic.push({
    handleRequest: (request, response) => 'e2b-sandbox-id' in request.headers && [serve(request, response)].length > 0,
  });
  onTestFinished(() => listener[Symbol.asyncDispose]());
  return async (request = '') => {
    const socket = connect(listener.address.port, '127.0.0.1').on('error', () => {});
    onTestFinished(() => void socket.destroy());
    await once(socket, 'connect');
    socket.write(request);
    return socket;
  };
}

async function answerTo(socket: Socket, request = ''): Promise<string> {
  socket.write(request);
  return String((await Promise.race([once(socket, 'data'), once(socket, 'close')]))[0]);
}

it("closes strangers' idle connections first, and never a busy one", async () => {
  const responses: ServerResponse[] = [];
  const open = await listen({ maxConnections: 16 }, (_request, response) => responses.push(response));
  const [busy, known, stranger] = [await open(`GET /files HTTP/1.1\r\n${SANDBOX}\r\n`), await open(), await open()];
  await answerTo(known, WITH_KEY);
  await answerTo(stranger, HEALTH);
  const strangerClosed = once(stranger, 'close');
  for (let count = 0; count < 50; count++) await open();
  await strangerClosed;
  expect(await answerTo(known, HEALTH)).toContain('200 OK');
  responses[0]?.end();
  expect(await answerTo(busy)).toContain('200 OK');
});

it('lets newcomers in when idle connections with a key fill it', async () => {
  const open = await listen({ maxConnections: 16 });
  for (let count = 0; count < 16; count++) await answerTo(await open(), WITH_KEY);
  const newcomers = [await open(), await open()];
  for (const socket of newcomers) expect(await answerTo(socket, HEALTH)).toContain('200 OK');
});

it("refuses sandboxes' traffic by name before it takes the connections that the API needs", async () => {
  let served = 0;
  const open = await listen({ maxConnections: 16 }, () => served++);
  for (let count = 0; count < 14; count++) await open(`GET /files HTTP/1.1\r\n${SANDBOX}\r\n`);
  await expect.poll(() => served).toBe(14);
  for (const more of ['', 'Connection: Upgrade\r\nUpgrade: websocket\r\n'])
    expect(await answerTo(await open(), `GET / HTTP/1.1\r\n${SANDBOX}${more}\r\n`)).toMatch(
      /503.*too-many-connections/s,
    );
  expect(await answerTo(await open(), WITH_KEY)).toContain('404');
});

it('cuts off a client that stalls in sending or in reading, and no other', async () => {
  const closed: string[] = [];
  const open = await listen({ patience: { transferMs: 100, streamMs: 600_000 } }, (request, response) => {
    response.once('close', () => closed.push(String(request.url)));
    if (request.url?.endsWith('large')) response.write(Buffer.alloc(64 * MiB));
    request.resume();
  });
  await open(`GET /we-are-slow HTTP/1.1\r\n${SANDBOX}\r\n`);
  await open(`GET /process.Process/large HTTP/1.1\r\n${SANDBOX}\r\n`);
  await open(`POST /guest HTTP/1.1\r\n${SANDBOX}E2b-Sandbox-Port: 80\r\nContent-Length: 9\r\n\r\nhalf`);
  await open(`POST /half HTTP/1.1\r\n${SANDBOX}Content-Length: 9\r\n\r\nhalf`);
  await open(`GET /large HTTP/1.1\r\n${SANDBOX}\r\n`);
  await expect.poll(() => closed.length, { timeout: 30_000 }).toBeGreaterThan(1);
  await delay(300);
  expect(closed.sort()).toEqual(['/half', '/large']);
});

it('joins a body that comes a byte a chunk', async () => {
  let pieces = 0;
  const open = await listen({}, async (request, response) =>
    response.end(`${(await joinChunks(bodyOf(request), () => pieces++)).length} bytes`),
  );
  const request = `POST / HTTP/1.1\r\n${SANDBOX}Transfer-Encoding: chunked\r\n\r\n${'1\r\na\r\n'.repeat(100_000)}0\r\n\r\n`;
  expect(await answerTo(await open(), request)).toContain('100000 bytes');
  expect(pieces).toBeLessThan(1000);
});
