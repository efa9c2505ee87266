import {
  type ClientRequest,
  request as httpRequest,
  type IncomingMessage,
  type ServerResponse,
  STATUS_CODES,
} from 'node:http';
import { type Duplex, pipeline } from 'node:stream';
import { errorCode, errorMessage, log, SnapyardError } from '../../core/index.js';
import { AGENT_PORT, type Agent } from '../../runtime/index.js';
import { headerOf, isSameSecret, Refusal, sandboxNotFound, sendJson, signalOfClose } from '../plain-http.js';
import { ENVD_PORT, type SandboxRoute } from '../sandbox-route.js';
import type { SandboxSource } from '../sandbox-source.js';
import { GuestPorts } from './guest-ports.js';
import { endToEndHeaders, headersForGuest, TRAFFIC_TOKEN_HEADER, upgradeHeaders } from './headers.js';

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
      const answer = await send(await this.#admit(route, request, abandoned.signal), request);
      response.writeHead(answer.statusCode ?? 502, endToEndHeaders(answer));
      // An event stream may say nothing for a long time after its headers.
      if (answer.readableLength === 0) response.flushHeaders();
      answer.on('error', () => response.destroy()).pipe(response);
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
      const { answer, guest } = await answerTo(httpRequest({ ...options, headers, agent: ports.fresh }).end());
      const last = guest ? upgradeHeaders(answer) : ['Connection', 'close'];
      client.write(responseHead(answer.statusCode ?? 502, [...endToEndHeaders(answer), ...last]), 'latin1');
      if (head.length > 0) client.unshift(head);
      if (guest) join(client, guest);
      else pipeline(answer, client, () => client.destroy());
    } catch (error) {
      const { status, body } = toRefusal(error, route);
      const headers = ['Content-Type', 'application/json', 'Connection', 'close'];
      client.end(responseHead(status, headers) + JSON.stringify(body), () => client.destroy());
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

function answerTo(outgoing: ClientRequest): Promise<{ answer: IncomingMessage; guest?: Duplex }> {
  return new Promise((resolve, reject) => {
    outgoing.on('error', reject).on('response', (answer) => resolve({ answer }));
    outgoing.on('upgrade', (answer, guest, head) => {
      if (head.length > 0) guest.unshift(head);
      resolve({ answer, guest: guest.on('error', () => guest.destroy()) });
    });
  });
}

async function responseTo(outgoing: ClientRequest): Promise<IncomingMessage> {
  const { answer, guest } = await answerTo(outgoing);
  if (!guest && (answer.statusCode ?? 0) >= 200) return answer;
  (guest ?? answer).destroy();
  throw new Error('It switched protocols unasked.');
}

/** Copies both ways. When one side closes, the other still gets what was sent to it. */
function join(client: Duplex, guest: Duplex): void {
  for (const [from, to] of [
    [client, guest],
    [guest, client],
  ] as const) {
    const closeOther = (): unknown => (from.readableEnded ? to.end(() => to.destroy()) : to.destroy());
    if (from.destroyed) closeOther();
    else from.once('close', closeOther).pipe(to);
  }
}

/** Node's parser has already refused line breaks in these headers. */
function responseHead(status: number, headers: readonly string[]): string {
  const lines = headers.map((text, index) => (index % 2 === 0 ? `${text}: ` : `${text}\r\n`));
  return `HTTP/1.1 ${status} ${STATUS_CODES[status] ?? ''}\r\n${lines.join('')}\r\n`;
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
