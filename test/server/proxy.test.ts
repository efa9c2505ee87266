import { once } from 'node:events';
import { createServer, type IncomingMessage, request, type Server } from 'node:http';
import { connect, createServer as createTcpServer } from 'node:net';
import { buffer, text } from 'node:stream/consumers';
import { afterAll, beforeAll, describe, expect, it } from 'vitest';
import { WebSocket, WebSocketServer } from 'ws';
import { MiB } from '../../core/index.js';
import { connectAgent } from '../../runtime/index.js';
import { endToEndHeaders } from '../../server/traffic/proxy/headers.js';
import { type ContainedAgent, canContainAgent, startContainedAgent } from '../agent/contained-agent.js';
import { enterOwnHost } from '../runtime/own-host.js';
import { seededBytes } from '../support/scratch.js';
import { SANDBOX_ID, startTrafficFront, type TrafficFront } from './traffic-front.js';

const PORT = 8000;

it('passes on the headers that route a request, whatever its Connection header names', () => {
  const headers = { host: 'h', 'e2b-sandbox-id': 'a', 'x-hop': '1', connection: 'Host, E2B-Sandbox-Id, x-hop' };
  const passed = endToEndHeaders({ headers, rawHeaders: Object.entries(headers).flat() } as IncomingMessage);
  expect(passed).toEqual(['host', 'h', 'e2b-sandbox-id', 'a']);
});

// The contained agent shares this namespace, so a server on its loopback is a server in the guest.
describe.runIf(canContainAgent())('the proxy', () => {
  let guest: ContainedAgent;
  let front: TrafficFront;
  let app: Server;

  async function ask(path: string, headers: Record<string, string>, body?: Buffer): Promise<IncomingMessage> {
    return (await once(request(front.url + path, { method: body ? 'POST' : 'GET', headers }).end(body), 'response'))[0];
  }
  const to = (port: number | string, id = SANDBOX_ID) => ({ 'e2b-sandbox-id': id, 'e2b-sandbox-port': String(port) });

  beforeAll(async () => {
    enterOwnHost();
    guest = await startContainedAgent();
    front = await startTrafficFront({ agent: guest.agent, defaults: {} });
    app = createServer((incoming, response) => {
      if (incoming.method === 'POST') incoming.pipe(response);
      else if (incoming.url === '/endless') response.write('first');
      else
        response
          .setHeader('set-cookie', ['a=1', 'b=2'])
          .end(JSON.stringify({ url: incoming.url, ...incoming.headers }));
    });
    new WebSocketServer({ server: app, path: '/echo' }).on('connection', (peer) =>
      peer.on('message', (data) => peer.send(data)),
    );
    await once(app.listen(PORT, '127.0.0.1'), 'listening');
  });
  afterAll(async () => {
    app?.close().closeAllConnections();
    front?.stop();
    await guest?.stop();
  });

  it('routes by host name, and keeps the path and repeated headers', async () => {
    const host = `${PORT}-${SANDBOX_ID}.example.test`;
    const response = await ask('/a%2Fb?c=d', { host });
    expect(response.headers['set-cookie']).toEqual(['a=1', 'b=2']);
    expect(JSON.parse(await text(response))).toMatchObject({ url: '/a%2Fb?c=d', host, 'x-forwarded-proto': 'http' });
  });

  it('streams a body both ways, through the tunnel and directly', async () => {
    let directCount = 0;
    const direct = async (port: number) => {
      directCount++;
      const socket = connect(port, '127.0.0.1');
      return once(socket, 'connect').then(() => socket);
    };
    await using agent = await connectAgent(guest.dial);
    front.sandboxes.set('direct', { isRunning: true, running: { agent, connect: direct, defaults: {} } });
    const bytes = seededBytes('body', 5 * MiB);
    for (const id of [SANDBOX_ID, 'direct'])
      expect(bytes.equals(await buffer(await ask('/', to(PORT, id), bytes)))).toBe(true);
    for (let count = 0; count < 3; count++) await text(await ask('/', to(PORT, 'direct')));
    expect(directCount).toBe(2);

    const endless = await ask('/endless', to(PORT, 'direct'));
    agent.close();
    await expect(text(endless)).rejects.toThrow('aborted');
  });

  it('carries a WebSocket, and passes on its refusal', async () => {
    const socket = new WebSocket(`${front.url}/echo`, { headers: to(PORT) });
    await once(socket, 'open');
    const bytes = seededBytes('frame', MiB);
    socket.send(bytes);
    expect(bytes.equals((await once(socket, 'message'))[0])).toBe(true);
    socket.close(4000);
    expect((await once(socket, 'close'))[0]).toBe(4000);
    await expect(once(new WebSocket(`${front.url}/other`, { headers: to(PORT) }), 'open')).rejects.toThrow('400');
  });

  it('keeps private ports behind their token, which the guest never sees', async () => {
    const access = { isRunning: true, trafficToken: 'secret', maskRequestHost: `localhost:$\{PORT}` };
    front.sandboxes.set('private', { ...access, running: front.sandbox.running });
    expect((await ask('/', { ...to(PORT, 'private'), 'e2b-traffic-access-token': 'wrong' })).statusCode).toBe(403);
    await expect(once(new WebSocket(`${front.url}/echo`, { headers: to(PORT, 'private') }), 'open')).rejects.toThrow(
      '403',
    );
    expect(front.reached).not.toContain('private');
    const seen = await text(await ask('/', { ...to(PORT, 'private'), 'e2b-traffic-access-token': 'secret' }));
    expect([seen.includes('secret'), JSON.parse(seen).host]).toEqual([false, `localhost:${PORT}`]);
  });

  it.each([
    [to(49982), 403, 'cannot be proxied'],
    [to('0x50'), 400, 'must be a number'],
    [to(8001), 502, 'port is not open'],
    [to(PORT, 'gone'), 502, 'The sandbox was not found'],
  ])('refuses %j', async (headers, code, words) => {
    expect(JSON.parse(await text(await ask('/', headers)))).toMatchObject({
      code,
      message: expect.stringContaining(words),
    });
  });

  it.each([
    'not HTTP\r\n',
    'HTTP/1.1 099 Low\r\n\r\n',
    'HTTP/1.1 101 Up\r\nConnection: upgrade\r\nUpgrade: x\r\n\r\n',
    '',
  ])('answers 502 when the guest says %j', async (answer) => {
    const odd = createTcpServer((peer) => peer.on('error', () => {}).once('data', () => peer.end(answer)));
    await once(odd.listen(8002, '127.0.0.1'), 'listening');
    const { statusCode } = await ask('/', to(8002));
    odd.close();
    expect(statusCode).toBe(502);
  });
});
