import type { IncomingHttpHeaders } from 'node:http';
import { text } from 'node:stream/consumers';
import { z } from 'zod';
import { errorMessage, openHttp, responseTo, unavailable } from '../../core/index.js';
import { errorOfFailure, Failure } from '../wire/failure.js';
import { jsonAs } from '../wire/messages.js';
import type { ServerAddress } from './daemon-address.js';

export interface ApiCall<Reply> {
  method: 'GET' | 'POST' | 'PUT' | 'DELETE';
  /** With its query. */
  path: string;
  body?: object;
  reply: z.ZodType<Reply>;
  signal?: AbortSignal;
}

/** Throws what the server threw, with its kind, code and hint. It has no timeout: a commit takes what it takes. */
export async function callApi<Reply>(
  { url, apiKey, ca }: ServerAddress,
  { method, path, body, reply, signal }: ApiCall<Reply>,
): Promise<{ value: Reply; headers: IncomingHttpHeaders }> {
  const unreachable = (error: unknown): never => {
    signal?.throwIfAborted();
    const message = `The server at ${url} cannot be reached (${errorMessage(error)}).`;
    throw unavailable('server-unreachable', message, 'Start it with snapyard serve, or check --server.', error);
  };
  const headers = { 'content-type': 'application/json', ...(apiKey && { 'x-api-key': apiKey }) };
  const request = openHttp(new URL(url + path), { method, headers, ca, signal });
  const response = await responseTo(request.end(body && JSON.stringify(body))).catch(unreachable);
  const answer = jsonAs(z.unknown(), await text(response).catch(unreachable));
  const { statusCode = 0 } = response;
  const parsed = statusCode < 300 ? reply.safeParse(answer) : undefined;
  if (parsed?.success) return { value: parsed.data, headers: response.headers };
  const strange = { code: statusCode, message: `${url} gave an answer (${statusCode}) that is not snapyard's.` };
  throw errorOfFailure(Failure.safeParse(answer).data ?? strange);
}
