// Brings an upstream's answer back to a client: a guest's on a node, and a node's on a gateway.

import { type ClientRequest, type IncomingMessage, type ServerResponse, STATUS_CODES } from 'node:http';
import { type Duplex, pipeline } from 'node:stream';
import { responseOrUpgradeTo } from '../../../core/index.js';
import type { Refusal } from '../../http/plain-http.js';
import { endToEndHeaders, upgradeHeaders } from './headers.js';

export function relayResponse(answer: IncomingMessage, response: ServerResponse): void {
  response.writeHead(answer.statusCode ?? 502, endToEndHeaders(answer));
  // An event stream may say nothing for a long time after its headers.
  if (answer.readableLength === 0) response.flushHeaders();
  answer.on('error', () => response.destroy()).pipe(response);
}

export async function relayUpgrade(outgoing: ClientRequest, client: Duplex, head: Buffer): Promise<void> {
  const { answer, upgraded: upstream } = await responseOrUpgradeTo(outgoing);
  const last = upstream ? upgradeHeaders(answer) : ['Connection', 'close'];
  client.write(responseHead(answer.statusCode ?? 502, [...endToEndHeaders(answer), ...last]), 'latin1');
  if (head.length > 0) client.unshift(head);
  if (upstream) join(client, upstream);
  else pipeline(answer, client, () => client.destroy());
}

export function refuseUpgrade(client: Duplex, { status, body }: Refusal): void {
  const headers = ['Content-Type', 'application/json', 'Connection', 'close'];
  client.end(responseHead(status, headers) + JSON.stringify(body), () => client.destroy());
}

/** Copies both ways. When one side closes, the other still gets what was sent to it. */
function join(client: Duplex, upstream: Duplex): void {
  for (const [from, to] of [
    [client, upstream],
    [upstream, client],
  ] as const) {
    const closeOther = (): unknown => (from.readableEnded ? to.end(() => to.destroy()) : to.destroy());
    if (from.destroyed) closeOther();
    else from.once('close', closeOther).pipe(to);
  }
}

/** Node's parser has already refused line breaks in these headers. */
function responseHead(status: number, headers: readonly string[]): string {
  const lines = headers.map((text, index) => (index % 2 === 0 ? `${text}: ` : `${text}\r\n`));
  return `HTTP/1.1 ${status} ${STATUS_CODES[status] ?? ''}\r\n${lines.join('')}\r\n`;
}
