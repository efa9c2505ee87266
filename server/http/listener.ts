import { once } from 'node:events';
import { readFile } from 'node:fs/promises';
import { createServer, type IncomingMessage, type Server, type ServerResponse } from 'node:http';
import { createServer as createTlsServer } from 'node:https';
import { isIPv6 } from 'node:net';
import type { Duplex } from 'node:stream';
import { setTimeout as delay } from 'node:timers/promises';
import { getRequestListener } from '@hono/node-server';
import {
  badInput,
  ConnectionLimit,
  descriptorLimit,
  errorMessage,
  type ListenAddress,
  log,
  type Settings,
  unavailable,
} from '../../core/index.js';
import type { Api } from './api.js';
import type { HttpMetrics } from './http-metrics.js';
import { Refusal, sendJson } from './plain-http.js';
import { logRequest, notesOf, REQUEST_ID_HEADER } from './request-log.js';
import { cutOffWhenStalled, PATIENCE, type Patience } from './slow-clients.js';

/** Streams and uploads take what they take, unless they stall. An idle connection outlasts the pools of clients and load balancers. */
const TIMEOUTS = { requestTimeout: 0, headersTimeout: 60_000, keepAliveTimeout: 620_000, keepAlive: true };

/** For the process's own work. Of the rest, each connection may need a second descriptor, to a guest or a node. */
const SPARE_DESCRIPTORS = 128;
const LEAST_CONNECTIONS = 16;
/** How much of the connections may be busy before more is refused. Health checks always find room, and the API nearly. */
const BUSY_SHARES = { traffic: 7 / 8, api: 15 / 16 };

function ignore(): void {}

/** Is offered each request before the API, and gives false for what is not its own. */
export interface Traffic {
  handleRequest(request: IncomingMessage, response: ServerResponse): boolean;
  handleUpgrade?(request: IncomingMessage, socket: Duplex, head: Buffer): boolean;
}

export interface ListenerOptions extends Pick<Settings, 'tlsCert' | 'tlsKey'> {
  address: ListenAddress;
  api: Api;
  metrics?: HttpMetrics;
  maxConnections?: number;
  patience?: Patience;
}

/** One port for an API and for sandbox traffic, with a log line for each request. Disposing of it cuts every connection. */
export class Listener implements AsyncDisposable {
  /** Those that come first are asked first. */
  readonly traffic: Traffic[] = [];
  /** May be replaced while listening, as when a start has finished. */
  api: Api;
  readonly #connections: ConnectionLimit;
  #apiCalls = 0;

  private constructor(
    private readonly server: Server,
    private readonly options: ListenerOptions,
  ) {
    this.api = options.api;
    const affordable = Math.max(LEAST_CONNECTIONS, Math.floor((descriptorLimit() - SPARE_DESCRIPTORS) / 2));
    this.#connections = new ConnectionLimit(options.maxConnections ?? affordable);
    const toApi = getRequestListener((request, bindings) => this.api.fetch(request, bindings), {
      overrideGlobalObjects: false,
    });
    server.on('request', (request, response) => {
      const refusal = this.#whyNoRoom(request);
      this.#observe(request, response);
      // A pipelined request keeps nothing open until its turn comes.
      if (response.socket) this.#keepConnection(request, response);
      else response.once('socket', () => this.#keepConnection(request, response));
      if (refusal) return sendJson(response, refusal.status, refusal.body, { connection: 'close' });
      if (this.traffic.some((traffic) => traffic.handleRequest(request, response))) return;
      this.#apiCalls++;
      response.once('close', () => this.#apiCalls--);
      void toApi(request, response);
    });
    server.on('upgrade', (request, socket, head) => {
      socket.off('error', ignore).on('error', ignore);
      const isOffer = request.headers.upgrade === 'h2c';
      const mayUpgrade = !isOffer && !this.#whyNoRoom(request);
      if (!mayUpgrade || !this.traffic.some((traffic) => traffic.handleUpgrade?.(request, socket, head)))
        return this.#declineUpgrade(request, socket, head);
      this.#connections.serve(request.socket);
      logRequest(request, 101, 0);
    });
    server.on('connection', (socket) => this.#connections.add(socket));
  }

  static async open(options: ListenerOptions): Promise<Listener> {
    const { host, port } = options.address;
    const server = await serverFor(options);
    const listener = new Listener(server, options);
    try {
      await once(server.listen(port, host), 'listening');
    } catch (error) {
      const message = `Cannot listen on ${host}:${port} (${errorMessage(error)}).`;
      throw unavailable('cannot-listen', message, 'Choose another address with --listen.', error);
    }
    server.on('error', (error) => log.error(`A connection could not be accepted: ${error.message}`));
    return listener;
  }

  /** The port is the real one when 0 was asked for. */
  get address(): ListenAddress {
    const bound = this.server.address();
    return typeof bound === 'object' && bound ? { host: bound.address, port: bound.port } : this.options.address;
  }

  /** Reaches it from this machine. */
  get url(): string {
    const { host, port } = this.address;
    const reachable = { '0.0.0.0': '127.0.0.1', '::': '::1' }[host] ?? host;
    return `${this.options.tlsCert ? 'https' : 'http'}://${isIPv6(reachable) ? `[${reachable}]` : reachable}:${port}`;
  }

  /** Waits, for so long at most, until no API call is under way. */
  async settle(waitMs: number): Promise<void> {
    for (const endMs = performance.now() + waitMs; this.#apiCalls > 0 && performance.now() < endMs; ) await delay(20);
  }

  async [Symbol.asyncDispose](): Promise<void> {
    const closed = once(this.server.close(), 'close');
    this.#connections.closeAll();
    await closed;
  }

  #whyNoRoom(request: IncomingMessage): Refusal | undefined {
    const { busyConnections, maxConnections } = this.#connections;
    const isApi = notesOf(request).route === 'other';
    const share = isApi ? BUSY_SHARES.api : BUSY_SHARES.traffic;
    const isHealth = isApi && request.url?.startsWith('/health');
    if (isHealth || busyConnections < maxConnections * share) return undefined;
    const message = `The server has ${busyConnections} connections in use. Close some, or raise its limit of open files.`;
    notesOf(request).error = 'too-many-connections';
    return new Refusal(503, message, { error_code: 'too-many-connections' });
  }

  #keepConnection(request: IncomingMessage, response: ServerResponse): void {
    cutOffWhenStalled(request, response, this.options.patience ?? PATIENCE);
    const release = this.#connections.serve(request.socket);
    const hasKey = (): boolean => {
      const { key, route } = notesOf(request);
      const isAdmitted = response.statusCode < 400 && request.method !== 'OPTIONS';
      return key !== undefined || (isAdmitted && ['cluster', 'envd', 'proxy'].includes(route));
    };
    // A stranger gains nothing by leaving a refusal unread.
    response.once('prefinish', () => hasKey() || release(false)).once('close', () => release(hasKey()));
  }

  /** Some clients offer HTTP/2 on every plain request. Node has let go of the connection, so it is handed back without the offer. */
  #declineUpgrade({ method, url, httpVersion, headersDistinct }: IncomingMessage, socket: Duplex, head: Buffer): void {
    const { upgrade: _upgrade, ...headers } = headersDistinct;
    const lines = Object.entries(headers).flatMap(([name, values = []]) =>
      values.map((value) => `${name}: ${value}\r\n`),
    );
    socket.unshift(
      Buffer.concat([Buffer.from(`${method} ${url} HTTP/${httpVersion}\r\n${lines.join('')}\r\n`, 'latin1'), head]),
    );
    this.server.emit(this.options.tlsCert ? 'secureConnection' : 'connection', socket);
  }

  #observe(request: IncomingMessage, response: ServerResponse): void {
    const startedMs = performance.now();
    const notes = notesOf(request);
    // A guest's own service gets and gives its headers unchanged.
    if (notes.route !== 'proxy') {
      request.headers[REQUEST_ID_HEADER] = notes.requestId;
      response.setHeader(REQUEST_ID_HEADER, notes.requestId);
    }
    response.once('close', () => {
      const [status, durationMs] = [response.headersSent ? response.statusCode : 499, performance.now() - startedMs];
      logRequest(request, status, durationMs);
      this.options.metrics?.observe(notes.route, status, durationMs);
    });
  }
}

async function serverFor({ tlsCert, tlsKey }: ListenerOptions): Promise<Server> {
  if (tlsCert === undefined && tlsKey === undefined) return createServer(TIMEOUTS);
  const hint = 'Give --tls-cert and --tls-key, as PEM files that belong together.';
  if (tlsCert === undefined || tlsKey === undefined)
    throw badInput('bad-tls', 'TLS needs a certificate and a key.', hint);
  try {
    return createTlsServer({ ...TIMEOUTS, cert: await readFile(tlsCert), key: await readFile(tlsKey) });
  } catch (error) {
    throw badInput('bad-tls', `TLS cannot be set up (${errorMessage(error)}).`, hint, error);
  }
}
