import { once } from 'node:events';
import { createServer } from 'node:http';
import type { AddressInfo } from 'node:net';
import type { RunningSandbox, SandboxAccess } from '../../server/traffic/sandbox-source.js';
import { SandboxTraffic } from '../../server/traffic/sandbox-traffic.js';

export const SANDBOX_ID = 'a1b2c3d4e5f6g7h8i9j0';
export const ACCESS_TOKEN = 'the-access-token';

/** envd and the proxy on a loopback port, over a table of sandboxes that the test can change. */
export async function startTrafficFront(running: RunningSandbox) {
  const sandbox = { isRunning: true, accessToken: ACCESS_TOKEN, running };
  const sandboxes = new Map<string, SandboxAccess & { running?: RunningSandbox }>([[SANDBOX_ID, sandbox]]);
  const reached: string[] = [];
  const traffic = new SandboxTraffic({
    find: async (id) => sandboxes.get(id),
    reach: async (id) => {
      reached.push(id);
      return sandboxes.get(id)?.running;
    },
    accessTokens: () => [...sandboxes].flatMap(([id, { accessToken: token }]) => (token ? [{ id, token }] : [])),
  });
  const server = createServer({ requestTimeout: 0 }, (request, response) => {
    if (!traffic.handleRequest(request, response)) response.writeHead(418).end();
  });
  server.on('upgrade', (request, socket, head) => traffic.handleUpgrade(request, socket, head) || socket.destroy());
  await once(server.listen(0, '127.0.0.1'), 'listening');
  const url = `http://127.0.0.1:${(server.address() as AddressInfo).port}`;
  return {
    url,
    sandbox,
    sandboxes,
    reached,
    address: { url, sandboxId: SANDBOX_ID, accessToken: ACCESS_TOKEN },
    headers: { 'e2b-sandbox-id': SANDBOX_ID, 'x-access-token': ACCESS_TOKEN },
    stop: () => server.close().closeAllConnections(),
  };
}

export type TrafficFront = Awaited<ReturnType<typeof startTrafficFront>>;
