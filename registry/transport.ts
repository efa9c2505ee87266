import type { Readable } from 'node:stream';
import type { Dispatcher } from 'undici';
import { badInput, log, MiB, unavailable } from '../core/index.js';
import { certificatesFor } from './certificates.js';
import { isLoopback } from './image-name.js';
import { Reply } from './reply.js';

type Undici = typeof import('undici');

const MAX_REDIRECTS = 10;
const CONNECT_TIMEOUT_MS = 10_000;
/** A registry may hash and move a whole blob before it answers an upload. */
const UPLOAD_REPLY_TIMEOUT_MS = 600_000;

export interface HttpRequest {
  method: 'GET' | 'HEAD' | 'POST' | 'PUT';
  url: URL;
  headers?: Record<string, string>;
  /** A function, so that the request can be sent again. */
  body?: () => Buffer | Readable;
  signal: AbortSignal;
}

/** An `Authorization` header, and the only origin that may see it. */
export interface Authorization {
  origin: string;
  value: string;
}

export interface TransportOptions {
  environment: NodeJS.ProcessEnv;
  caFile: string | undefined;
  /** How long a server may stay silent. */
  stallMs: number;
}

/** An address that `from` gave. It may not lead from HTTPS to plain HTTP, where secrets and the host's own services lie open. */
export function onwardUrl(from: URL, address: string): URL {
  const to = URL.canParse(address, from.href) ? new URL(address, from) : undefined;
  const mayBePlain = to && (from.protocol === 'http:' || (isLoopback(from) && isLoopback(to)));
  if (to && (to.protocol === 'https:' || (to.protocol === 'http:' && mayBePlain))) return to;
  throw badInput(
    'registry-unsafe-address',
    `${from.host} points to ${to?.host || 'an address'}, but not over HTTPS.`,
    "Ask the registry's operator to correct its external address.",
  );
}

/** The only POST with a body carries a refresh token, which must not travel on. */
function mayFollow({ method, body }: HttpRequest, status: number): boolean {
  if (method === 'GET' || method === 'HEAD') return [301, 302, 303, 307, 308].includes(status);
  return [307, 308].includes(status) && !(method === 'POST' && body);
}

function proxyUrl(environment: NodeJS.ProcessEnv, variable: string): string {
  const value = environment[variable.toLowerCase()] || environment[variable] || '';
  const url = value === '' || value.includes('://') ? value : `http://${value}`;
  if (url === '' || URL.canParse(url)) return url;
  throw badInput('bad-proxy', `${variable} is not a URL.`, 'Write one like http://proxy.example:3128.');
}

/** HTTP with proxies, certificates and redirects. */
export class Transport implements AsyncDisposable {
  readonly #dispatchers = new Map<string, Dispatcher>();

  constructor(private readonly options: TransportOptions) {}

  async send(request: HttpRequest, authorization?: Authorization): Promise<Reply> {
    let { url } = request;
    for (let redirects = 0; redirects <= MAX_REDIRECTS; redirects++) {
      const reply = await this.#sendOnce({ ...request, url }, authorization);
      const location = reply.header('location');
      if (location === undefined || !mayFollow(request, reply.status)) return reply;
      reply.discard();
      url = onwardUrl(url, location);
    }
    throw unavailable('registry-redirect-loop', `${request.url.host} redirects without end.`, 'Tell its operator.');
  }

  async #sendOnce({ method, url, headers, body, signal }: HttpRequest, authorization?: Authorization): Promise<Reply> {
    // Few commands need it, and it is large.
    const undici = await import('undici');
    const response = await this.#dispatcherFor(url, undici).request({
      origin: url.origin,
      path: url.pathname + url.search,
      method,
      headers: {
        'user-agent': 'snapyard',
        'accept-encoding': 'identity',
        ...headers,
        ...(authorization?.origin === url.origin && { authorization: authorization.value }),
      },
      body: body?.(),
      signal,
      headersTimeout: method === 'PUT' ? UPLOAD_REPLY_TIMEOUT_MS : this.options.stallMs,
      bodyTimeout: this.options.stallMs,
      highWaterMark: MiB,
    });
    // The query is left out, because that of a signed address is a secret.
    log.debug(`${method} ${url.origin}${url.pathname}: ${response.statusCode}`);
    return new Reply(url, response);
  }

  #dispatcherFor(url: URL, undici: Undici): Dispatcher {
    const dispatcher = this.#dispatchers.get(url.origin) ?? this.#newDispatcher(url, undici);
    this.#dispatchers.set(url.origin, dispatcher);
    return dispatcher;
  }

  #newDispatcher(url: URL, { Agent, EnvHttpProxyAgent }: Undici): Dispatcher {
    const { environment, caFile } = this.options;
    const certificates = url.protocol === 'https:' ? certificatesFor(url.host, caFile, environment) : {};
    const connect = { ...certificates, timeout: CONNECT_TIMEOUT_MS };
    if (isLoopback(url)) return new Agent({ connect });
    return new EnvHttpProxyAgent({
      httpProxy: proxyUrl(environment, 'HTTP_PROXY'),
      httpsProxy: proxyUrl(environment, 'HTTPS_PROXY'),
      noProxy: environment.no_proxy || environment.NO_PROXY || '',
      // Many proxies allow tunnels to port 443 only, so plain HTTP is forwarded instead.
      proxyTunnel: false,
      connect,
      requestTls: connect,
      proxyTls: { ca: certificates.ca, timeout: CONNECT_TIMEOUT_MS },
    });
  }

  async [Symbol.asyncDispose](): Promise<void> {
    await Promise.all([...this.#dispatchers.values()].map((dispatcher) => dispatcher.destroy()));
  }
}
