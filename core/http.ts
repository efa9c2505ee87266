// The plumbing under our HTTP clients. It is Node's own, because loading undici takes longer than a short command does.
import http, { type ClientRequest, type IncomingMessage } from 'node:http';
import https, { type AgentOptions, type RequestOptions } from 'node:https';
import type { Duplex } from 'node:stream';

/** For the caller to write and end. `signal`, or `timeout` ms of silence, fails the request or else its answer's body. */
export function openHttp(url: URL, { signal, ...options }: RequestOptions): ClientRequest {
  const request = (url.protocol === 'https:' ? https : http).request(url, options);
  let current: ClientRequest | IncomingMessage = request;
  const abort = (): void => void current.destroy(new Error('aborted'));
  const { timeout } = options;
  if (timeout) request.on('timeout', () => current.destroy(new Error(`no answer for ${timeout / 1000} s`)));
  request.once('response', (answer) => {
    // Whoever reads the body meets the error then.
    current = answer.on('error', () => {});
  });
  if (signal?.aborted) abort();
  signal?.addEventListener('abort', abort);
  return request.once('close', () => signal?.removeEventListener('abort', abort));
}

/** Connections that are kept alive, for `timeout` ms when idle. */
export class HttpPool implements Disposable {
  readonly #plain: http.Agent;
  readonly #secure: https.Agent;

  constructor(options: AgentOptions) {
    this.#plain = new http.Agent({ keepAlive: true, ...options });
    this.#secure = new https.Agent({ keepAlive: true, ...options });
  }

  open(url: URL, options: RequestOptions): ClientRequest {
    return openHttp(url, { ...options, agent: url.protocol === 'https:' ? this.#secure : this.#plain });
  }

  [Symbol.dispose](): void {
    this.#plain.destroy();
    this.#secure.destroy();
  }
}

/** `upgraded` is the connection, if the server switched protocols. */
export function responseOrUpgradeTo(request: ClientRequest): Promise<{ answer: IncomingMessage; upgraded?: Duplex }> {
  return new Promise((resolve, reject) => {
    request.on('error', reject).on('response', (answer) => resolve({ answer }));
    request.on('upgrade', (answer, upgraded, head) => {
      if (head.length > 0) upgraded.unshift(head);
      resolve({ answer, upgraded: upgraded.on('error', () => upgraded.destroy()) });
    });
  });
}

/** Resolves when the headers have arrived. The caller reads the body, which frees the connection. */
export async function responseTo(request: ClientRequest): Promise<IncomingMessage> {
  const { answer, upgraded } = await responseOrUpgradeTo(request);
  if (!upgraded && (answer.statusCode ?? 0) >= 200) return answer;
  (upgraded ?? answer).destroy();
  throw new Error('It switched protocols unasked.');
}
