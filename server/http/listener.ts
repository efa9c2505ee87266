import { once } from 'node:events';
import { readFile } from 'node:fs/promises';
import { createServer, type IncomingMessage, type Server, type ServerResponse } from 'node:http';
import { createServer as createTlsServer } from 'node:https';
import { isIPv6 } from 'node:net';
import type { Duplex } from 'node:stream';
import { setTimeout as delay } from 'node:timers/promises';
import { getRequestListener } from '@hono/node-server';
import { badInput, errorMessage, type ListenAddress, log, type Settings, unavailable } from '../../core/index.js';
import type { Api } from './api.js';
import type { HttpMetrics } from './http-metrics.js';
import { logRequest, notesOf, REQUEST_ID_HEADER } from './request-log.js';

/** Streams and uploads take what they take. An idle connection outlasts the pools of clients and load balancers. */
const TIMEOUTS = { requestTimeout: 0, headersTimeout: 60_000, keepAliveTimeout: 620_000, keepAlive: true };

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
}

/** One port for an API and for sandbox traffic, with a log line for each request. Disposing of it cuts every connection. */
export class Listener implements AsyncDisposable {
  /** Those that come first are asked first. */
  readonly traffic: Traffic[] = [];
  /** May be replaced while listening, as when a start has finished. */
  api: Api;
  readonly #sockets = new Set<Duplex>();
  #apiCalls = 0;

  private constructor(
    private readonly server: Server,
    private readonly options: ListenerOptions,
  ) {
    this.api = options.api;
    const toApi = getRequestListener((request, bindings) => this.api.fetch(request, bindings), {
      overrideGlobalObjects: false,
    });
    server.on('request', (request, response) => {
      this.#observe(request, response);
      if (this.traffic.some((traffic) => traffic.handleRequest(request, response))) return;
      this.#apiCalls++;
      response.once('close', () => this.#apiCalls--);
      void toApi(request, response);
    });
    server.on('upgrade', (request, socket, head) => {
      socket.off('error', ignore).on('error', ignore);
      const isOffer = request.headers.upgrade === 'h2c';
      if (!isOffer && this.traffic.some((traffic) => traffic.handleUpgrade?.(request, socket, head)))
        logRequest(request, 101, 0);
      else this.#declineUpgrade(request, socket, head);
    });
    server.on('connection', (socket) => {
      if (this.#sockets.has(socket)) return;
      this.#sockets.add(socket);
      socket.once('close', () => this.#sockets.delete(socket));
    });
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
    for (const socket of this.#sockets) socket.destroy();
    await closed;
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
