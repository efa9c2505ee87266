import { request as httpRequest, type IncomingMessage, type ServerResponse } from 'node:http';
import type { Duplex } from 'node:stream';
import { ENVD_PORT } from '../../../client/index.js';
import { errorCode, errorMessage, log, responseTo, SnapyardError } from '../../../core/index.js';
import { AGENT_PORT, type Agent } from '../../../runtime/index.js';
import { headerOf, isSameSecret, Refusal, sandboxNotFound, sendJson, signalOfClose } from '../../http/plain-http.js';
import type { SandboxRoute } from '../../http/sandbox-route.js';
import type { SandboxSource } from '../sandbox-source.js';
import { GuestPorts } from './guest-ports.js';
import { headersForGuest, TRAFFIC_TOKEN_HEADER, upgradeHeaders } from './headers.js';
import { refuseUpgrade, relayResponse, relayUpgrade } from './relay.js';

const REPEATABLE_METHODS = ['GET', 'HEAD', 'OPTIONS'];

/** A request that may go to the guest. */
interface Admitted {
  ports: GuestPorts;
  options: { port: number; method?: string; path?: string; headers: string[]; signal: AbortSignal };
}

/** The reverse proxy to guest ports, for HTTP and for upgrades such as WebSocket. */
export class PortProxy {
  readonly #ports = new WeakMap<Agent, GuestPorts>();

  constructor(private readonly sandboxes: SandboxSource) {}

  async #admit({ id, port }: SandboxRoute, request: IncomingMessage, signal: AbortSignal): Promise<Admitted> {
    if (Number.isNaN(port)) throw new Refusal(400, 'The port must be a number from 1 to 65535');
    if (port === AGENT_PORT || port === ENVD_PORT) throw new Refusal(403, `Port ${port} cannot be proxied`);
    const access = await this.sandboxes.find(id);
    if (!access) throw sandboxNotFound(id);
    const { trafficToken, maskRequestHost } = access;
    if (trafficToken !== undefined && !isSameSecret(headerOf(request, TRAFFIC_TOKEN_HEADER), trafficToken)) {
      throw new Refusal(403, `The sandbox is private: send its token as ${TRAFFIC_TOKEN_HEADER}`, { sandboxId: id });
    }
    const sandbox = await this.sandboxes.reach(id, signal);
    if (!sandbox) throw sandboxNotFound(id);
    const ports = this.#ports.get(sandbox.agent) ?? new GuestPorts(sandbox);
    this.#ports.set(sandbox.agent, ports);
    const headers = headersForGuest(request, maskRequestHost?.replace(/\$\{PORT\}/g, String(port)));
    return { ports, options: { port, method: request.method, path: request.url, headers, signal } };
  }

  async forwardRequest(route: SandboxRoute, request: IncomingMessage, response: ServerResponse): Promise<void> {
    const abandoned = new AbortController();
    response.once('close', () => response.writableFinished || abandoned.abort());
    try {
      relayResponse(await send(await this.#admit(route, request, abandoned.signal), request), response);
    } catch (error) {
      abandoned.abort();
      request.unpipe().resume();
      const refusal = toRefusal(error, route);
      if (response.headersSent) response.destroy();
      else sendJson(response, refusal.status, refusal.body);
    }
  }

  async forwardUpgrade(route: SandboxRoute, request: IncomingMessage, client: Duplex, head: Buffer): Promise<void> {
    client.on('error', () => client.destroy());
    try {
      const { ports, options } = await this.#admit(route, request, signalOfClose(client));
      const headers = [...options.headers, ...upgradeHeaders(request)];
      await relayUpgrade(httpRequest({ ...options, headers, agent: ports.fresh }).end(), client, head);
    } catch (error) {
      refuseUpgrade(client, toRefusal(error, route));
    }
  }
}

/** The guest may close a kept connection just as it is used again, so only what can be sent twice uses one. */
async function send({ ports, options }: Admitted, request: IncomingMessage): Promise<IncomingMessage> {
  const hasBody = 'transfer-encoding' in request.headers || Number(request.headers['content-length']) > 0;
  if (!hasBody && REPEATABLE_METHODS.includes(request.method ?? '')) {
    const outgoing = httpRequest({ ...options, agent: ports.keptAlive }).end();
    try {
      return await responseTo(outgoing);
    } catch (error) {
      if (!outgoing.reusedSocket || options.signal.aborted) throw error;
    }
  }
  const outgoing = httpRequest({ ...options, agent: ports.fresh });
  outgoing.once('close', () => request.unpipe().resume());
  return responseTo(request.pipe(outgoing));
}

function toRefusal(error: unknown, { id, port }: SandboxRoute): Refusal {
  if (error instanceof Refusal) return error;
  const details = { sandboxId: id, port };
  if (errorCode(error) === 'ECONNREFUSED')
    return new Refusal(502, 'The sandbox is running but port is not open', details);
  log.debug('A proxied request failed.', { ...details, cause: errorMessage(error) });
  return new Refusal(
    502,
    error instanceof SnapyardError ? error.message : 'The port gave no valid HTTP answer',
    details,
  );
}
