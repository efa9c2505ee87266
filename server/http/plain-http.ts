// For the routes that work on Node's own request and response, because they stream.
import { createHash, timingSafeEqual } from 'node:crypto';
import type { IncomingMessage, OutgoingHttpHeaders, ServerResponse } from 'node:http';
import type { Writable } from 'node:stream';
import { setImmediate as nextTurn } from 'node:timers/promises';
import { KiB, shortenedMessage } from '../../core/index.js';

/** An answer that is not about the guest's state: a bad token, a missing sandbox, a closed port. */
export class Refusal extends Error {
  constructor(
    readonly status: number,
    message: string,
    readonly details: object = {},
  ) {
    super(shortenedMessage(message));
  }

  get body(): object {
    return { code: this.status, message: this.message, ...this.details };
  }
}

/** The SDKs match on this status and text. */
export function sandboxNotFound(sandboxId: string): Refusal {
  return new Refusal(502, 'The sandbox was not found', { sandboxId });
}

export function headerOf(message: Pick<IncomingMessage, 'headers'>, name: string): string | undefined {
  const value = message.headers[name];
  return Array.isArray(value) ? value[0] : value;
}

export function splitTarget(request: Pick<IncomingMessage, 'url'>): { path: string; query: URLSearchParams } {
  const [path = '', query] = (request.url ?? '').split(/\?(.*)/s);
  return { path, query: new URLSearchParams(query) };
}

/** Takes the same time wherever the two differ. */
export function isSameSecret(given: string | undefined, expected: string): boolean {
  const digestOf = (secret: string): Buffer => createHash('sha256').update(secret).digest();
  return given !== undefined && timingSafeEqual(digestOf(given), digestOf(expected));
}

export function sendJson(response: ServerResponse, status: number, body: unknown, headers?: OutgoingHttpHeaders): void {
  const bytes = Buffer.from(JSON.stringify(body));
  response.writeHead(status, { 'content-type': 'application/json', 'content-length': bytes.length, ...headers });
  response.end(bytes);
}

/** Aborts when the client goes away, or once the response has been sent. */
export function signalOfClose(stream: Writable): AbortSignal {
  const closing = new AbortController();
  if (stream.destroyed) closing.abort();
  else stream.once('close', () => closing.abort());
  return closing.signal;
}

/** The request's body. Leaving it early keeps the connection, so that an error can still be sent. */
export async function* bodyOf(request: IncomingMessage): AsyncGenerator<Buffer, void> {
  for await (const chunk of request.iterator({ destroyOnReturn: false })) {
    yield chunk;
    // Tiny chunks then come joined. One by one, a single read of the socket would keep the process busy for seconds.
    if (chunk.length < KiB && !request.complete) await nextTurn();
  }
}
