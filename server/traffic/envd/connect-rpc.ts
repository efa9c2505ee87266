// The server's side of the Connect protocol, with JSON messages.
import type { IncomingMessage, ServerResponse } from 'node:http';
import type { z } from 'zod';
import {
  badRequest,
  checkMessageSize,
  encodeEnvelope,
  FLAGS,
  parseMessage,
  readEnvelopes,
  STREAM_CONTENT_TYPE,
  writeWithBackPressure,
} from '../../../client/index.js';
import { errorCode, joinChunks } from '../../../core/index.js';
import { bodyOf, headerOf, sendJson } from '../../http/plain-http.js';
import type { Call, Route } from './call.js';
import { ConnectError, toConnectError } from './failures.js';

const DEFAULT_KEEPALIVE_SECONDS = 90;
const MAX_TIMER_MS = 2 ** 31 - 1;

export function isStreamRequest(request: IncomingMessage): boolean {
  return request.headers['content-type']?.startsWith('application/connect+') ?? false;
}

function requireContentType({ request }: Call, expected: string): void {
  if (request.headers['content-type']?.split(';')[0]?.trim() === expected) return;
  throw new ConnectError('unimplemented', `This method takes only ${expected}.`);
}

function positiveHeader(request: IncomingMessage, name: string): number | undefined {
  const text = headerOf(request, name);
  if (text !== undefined && !/^\d{1,10}$/.test(text)) throw badRequest(`The header ${name} must be a whole number.`);
  return Number(text) || undefined;
}

export function timeoutMsOf(request: IncomingMessage): number | undefined {
  return positiveHeader(request, 'connect-timeout-ms');
}

export function deadlineExceeded(): ConnectError {
  return new ConnectError('deadline_exceeded', 'The call ran past its timeout.');
}

export function unary<Schema extends z.ZodType>(
  schema: Schema,
  answer: (message: z.output<Schema>, call: Call) => Promise<object>,
): Route {
  return async (call) => {
    requireContentType(call, 'application/json');
    const json = await joinChunks(bodyOf(call.request), checkMessageSize);
    sendJson(call.response, 200, await answer(parseMessage(schema, json), call));
  };
}

export async function* readMessages<Schema extends z.ZodType>(
  schema: Schema,
  call: Call,
): AsyncGenerator<z.output<Schema>> {
  requireContentType(call, STREAM_CONTENT_TYPE);
  for await (const { flag, body } of readEnvelopes(bodyOf(call.request))) {
    if (flag !== FLAGS.message) throw new ConnectError('unimplemented', 'Compressed messages are not supported.');
    yield parseMessage(schema, body);
  }
}

export function beginStream(response: ServerResponse): void {
  // The second header tells nginx and its like not to hold messages back.
  if (!response.headersSent)
    response.writeHead(200, { 'content-type': STREAM_CONTENT_TYPE, 'x-accel-buffering': 'no' });
}

/** A stream's error goes in its last envelope, since the SDKs drop the message of any status but 200 and 502. */
export function endStream(response: ServerResponse, error?: unknown): void {
  if (response.headersSent && errorCode(error) === 'agent-disconnected') {
    // On a broken stream the SDKs ask /health, and then tell their user that the sandbox has ended.
    response.socket?.destroySoon();
    return;
  }
  const failure = error === undefined ? undefined : toConnectError(error);
  beginStream(response);
  response.end(encodeEnvelope(FLAGS.end, { error: failure?.body, metadata: failure?.metadata }));
}

/** `produce` must stop when its call's signal aborts. `keepalive` is sent in silences after the first message. */
export function serverStream<Schema extends z.ZodType>(
  schema: Schema,
  keepalive: object,
  produce: (message: z.output<Schema>, call: Call) => AsyncIterable<object>,
): Route {
  return async (call) => {
    const { request, response } = call;
    const timeoutMs = timeoutMsOf(request) ?? Infinity;
    const silenceMs = 1000 * (positiveHeader(request, 'keepalive-ping-interval') ?? DEFAULT_KEEPALIVE_SECONDS);
    let message: z.output<Schema> | undefined;
    for await (const received of readMessages(schema, call)) {
      if (message !== undefined) throw badRequest('This method takes one message.');
      message = received;
    }
    if (message === undefined) throw badRequest('The request holds no message.');

    call.signal.throwIfAborted();
    const stopping = new AbortController();
    call.signal.addEventListener('abort', () => stopping.abort());
    const deadline =
      timeoutMs > MAX_TIMER_MS ? undefined : setTimeout(() => stopping.abort(deadlineExceeded()), timeoutMs);
    const pings = setInterval(
      () => {
        if (response.headersSent && !response.writableNeedDrain)
          response.write(encodeEnvelope(FLAGS.message, keepalive));
      },
      Math.min(silenceMs, MAX_TIMER_MS),
    );
    try {
      for await (const reply of produce(message, { ...call, signal: stopping.signal })) {
        beginStream(response);
        await writeWithBackPressure(response, encodeEnvelope(FLAGS.message, reply), stopping.signal);
        pings.refresh();
      }
      endStream(response);
    } catch (error) {
      throw stopping.signal.aborted ? stopping.signal.reason : error;
    } finally {
      clearTimeout(deadline);
      clearInterval(pings);
    }
  };
}
