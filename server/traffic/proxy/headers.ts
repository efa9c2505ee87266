import type { IncomingMessage } from 'node:http';
import { SANDBOX_ID_HEADER, SANDBOX_PORT_HEADER } from '../../../client/index.js';

export const TRAFFIC_TOKEN_HEADER = 'e2b-traffic-access-token';

const HOP_BY_HOP = [
  'connection',
  'keep-alive',
  'proxy-authenticate',
  'proxy-authorization',
  'proxy-connection',
  'te',
  'trailer',
  'transfer-encoding',
  'upgrade',
];
/** Without these a body would pass for the next message, and a gateway's request to a sandbox for one to its node. */
const NEVER_HOP_BY_HOP = ['content-length', 'host', SANDBOX_ID_HEADER, SANDBOX_PORT_HEADER];
const FOR_THE_PROXY = [SANDBOX_ID_HEADER, SANDBOX_PORT_HEADER, TRAFFIC_TOKEN_HEADER, 'expect'];
const SET_BY_THE_PROXY = ['host', 'x-forwarded-for', 'x-forwarded-host', 'x-forwarded-proto'];

/** A message's headers as a flat list of names and values, without those that concern only one connection. */
export function endToEndHeaders(message: IncomingMessage, alsoLeftOut: readonly string[] = []): string[] {
  const named = (message.headers.connection ?? '').split(',').map((name) => name.trim().toLowerCase());
  const leftOut = new Set([...HOP_BY_HOP, ...alsoLeftOut, ...named.filter((name) => !NEVER_HOP_BY_HOP.includes(name))]);
  const { rawHeaders } = message;
  return rawHeaders.filter((_, index) => !leftOut.has(rawHeaders[index - (index % 2)]?.toLowerCase() ?? ''));
}

export function upgradeHeaders(message: IncomingMessage): string[] {
  return ['Connection', 'Upgrade', 'Upgrade', message.headers.upgrade ?? ''];
}

/** Who asked, and at what address. */
export function forwardedHeaders(request: IncomingMessage): string[] {
  const { host = 'localhost', 'x-forwarded-for': earlierHops } = request.headers;
  const protocol = 'encrypted' in request.socket ? 'https' : 'http';
  return [
    ['X-Forwarded-For', [earlierHops, request.socket.remoteAddress].filter(Boolean).join(', ')],
    ['X-Forwarded-Host', String(request.headers['x-forwarded-host'] ?? host)],
    ['X-Forwarded-Proto', String(request.headers['x-forwarded-proto'] ?? protocol)],
  ].flat();
}

export function headersForGuest(request: IncomingMessage, maskedHost: string | undefined): string[] {
  const { host = 'localhost', 'transfer-encoding': transferEncoding } = request.headers;
  return [
    ['Host', maskedHost ?? host],
    endToEndHeaders(request, [...FOR_THE_PROXY, ...SET_BY_THE_PROXY]),
    forwardedHeaders(request),
    transferEncoding === undefined ? [] : ['Transfer-Encoding', transferEncoding],
  ].flat();
}
