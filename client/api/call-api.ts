import type { IncomingHttpHeaders, IncomingMessage } from 'node:http';
import { text } from 'node:stream/consumers';
import type { z } from 'zod';
import { errorMessage, openHttp, responseTo, unavailable } from '../../core/index.js';
import { errorOfFailure, Failure } from '../wire/failure.js';
import type { ServerAddress } from './daemon-address.js';

export interface ApiCall<Reply> {
  method: 'GET' | 'POST' | 'PUT' | 'DELETE';
  /** With its query. */
  path: string;
  body?: object;
  reply: z.ZodType<Reply>;
  signal?: AbortSignal;
}

async function exchange(
  { url, apiKey, ca }: ServerAddress,
  { method, path, body, signal }: ApiCall<unknown>,
): Promise<{ response: IncomingMessage; content: string }> {
  const headers = { 'content-type': 'application/json', ...(apiKey && { 'x-api-key': apiKey }) };
  try {
    const request = openHttp(new URL(url + path), { method, headers, ca, signal });
    const response = await responseTo(request.end(body && JSON.stringify(body)));
    return { response, content: await text(response) };
  } catch (error) {
    signal?.throwIfAborted();
    const message = `The server at ${url} cannot be reached (${errorMessage(error)}).`;
    throw unavailable('server-unreachable', message, 'Start it with snapyard serve, or check --server.', error);
  }
}

function parseJson(content: string): unknown {
  try {
    return JSON.parse(content);
  } catch {
    return undefined;
  }
}

/** Throws what the server threw, with its kind, code and hint. It has no timeout: a commit takes what it takes. */
export async function callApi<Reply>(
  server: ServerAddress,
  call: ApiCall<Reply>,
): Promise<{ value: Reply; headers: IncomingHttpHeaders }> {
  const { response, content } = await exchange(server, call);
  const { statusCode = 0, headers } = response;
  const answer = parseJson(content);
  const reply = statusCode < 300 ? call.reply.safeParse(answer) : undefined;
  if (reply?.success) return { value: reply.data, headers };
  const strange = { code: statusCode, message: `${server.url} gave an answer (${statusCode}) that is not snapyard's.` };
  throw errorOfFailure(Failure.safeParse(answer).data ?? strange);
}
