import type { IncomingMessage } from 'node:http';
import { badInput, checkJsonSize, errorMessage, formatSize, joinChunks, MiB } from '../../core/index.js';
import { HttpError } from './failures.js';
import { bodyOf } from './plain-http.js';

const MAX_JSON_BYTES = MiB;

/** Refuses a body as soon as it is known to be too long. */
export async function* boundedBody(request: IncomingMessage, maxBytes: number, hint: string): AsyncGenerator<Buffer> {
  const check = (bytes: number): void => {
    if (bytes > maxBytes) throw new HttpError(413, 'body-too-large', `The body is over ${formatSize(maxBytes)}.`, hint);
  };
  check(Number(request.headers['content-length'] ?? 0));
  let received = 0;
  for await (const chunk of bodyOf(request)) {
    received += chunk.length;
    check(received);
    yield chunk;
  }
}

/** The same request with a JSON body, whatever its content type said, and with `{}` for none. No field is then passed over. */
export async function withJsonBody(request: Request, incoming: IncomingMessage): Promise<Request> {
  const body = await joinChunks(boundedBody(incoming, MAX_JSON_BYTES, 'Put large values in files.'));
  try {
    checkJsonSize(body);
  } catch (error) {
    throw badInput('invalid-request', `body: ${errorMessage(error)}.`, 'See /openapi.json.');
  }
  const { url, method, signal } = request;
  const headers = new Headers(request.headers);
  headers.set('content-type', 'application/json');
  headers.delete('content-length');
  headers.delete('transfer-encoding');
  return new Request(url, { method, headers, signal, body: body.toString() || '{}' });
}
