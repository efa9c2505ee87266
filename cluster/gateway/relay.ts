// Passes requests on to nodes, and their answers back.
import type { ClientRequest, IncomingMessage, ServerResponse } from 'node:http';
import type { Duplex } from 'node:stream';
import { setTimeout as delay } from 'node:timers/promises';
import { errorMessage, log, responseTo, SnapyardError, unavailable } from '../../core/index.js';
import {
  type Caller,
  endToEndHeaders,
  forwardedHeaders,
  headerOf,
  REQUEST_ID_HEADER,
  relayResponse,
  relayUpgrade,
  signalOfClose,
  upgradeHeaders,
} from '../../server/index.js';
import { NODE_CALLS, type NodeStatus } from '../protocol.js';
import { VOUCHER_HEADER } from '../secret.js';
import type { Fleet } from './fleet.js';

const WATCH_INTERVAL_MS = 1000;
const REPLACED = ['expect', VOUCHER_HEADER, 'x-forwarded-for', 'x-forwarded-host', 'x-forwarded-proto'];
/** The caller's key stays at the gateway. */
const REPLACED_IN_API_CALLS = [...REPLACED, 'x-api-key', 'authorization', 'content-length', REQUEST_ID_HEADER];

export interface ApiCall {
  request: IncomingMessage;
  caller: Caller;
  body: string | undefined;
  signal: AbortSignal;
}

export class Relay {
  /** What is open to each node. */
  readonly #open = new Map<string, Set<{ destroy(): unknown }>>();

  constructor(private readonly fleet: Fleet) {}

  /** A frozen or cut-off node closes nothing, so what waits on one is ended here. */
  async watch(signal: AbortSignal): Promise<void> {
    const { fleet } = this;
    while (await delay(WATCH_INTERVAL_MS, true, { signal }).catch(() => false)) {
      const suspects = fleet.all.filter(({ id, state }) => state === 'dead' && this.#open.get(id)?.size);
      const cutOff = (node: NodeStatus): Promise<unknown> =>
        fleet.link.call(node, NODE_CALLS.ping, {}).catch((error: unknown) => {
          log.warn(`What is open to a node is cut off. ${errorMessage(error)}`);
          for (const stream of this.#open.get(node.id) ?? []) stream.destroy();
        });
      await Promise.all(suspects.map(cutOff));
    }
  }

  /** A call to the API whose key has been checked. */
  call(node: NodeStatus, { request, caller, body, signal }: ApiCall): Promise<IncomingMessage> {
    const { method = 'GET', url = '/' } = request;
    const headers = [
      ...endToEndHeaders(request, REPLACED_IN_API_CALLS),
      ...forwardedHeaders(request),
      ...[VOUCHER_HEADER, this.fleet.link.secret.vouch(method, url, { to: node.id, caller })],
      ...[REQUEST_ID_HEADER, headerOf(request, REQUEST_ID_HEADER) ?? ''],
      ...['Content-Length', String(Buffer.byteLength(body ?? ''))],
    ];
    return explaining(node, responseTo(this.#request(node, request, headers, signal).end(body)));
  }

  /** Both bodies stream. The request carries its own token, which the node checks. */
  async stream(node: NodeStatus, response: ServerResponse, signal: AbortSignal): Promise<void> {
    const request = response.req;
    const framing = request.headers['transfer-encoding'];
    const headers = [...trafficHeaders(request), ...(framing ? ['Transfer-Encoding', framing] : [])];
    const outgoing = this.#request(node, request, headers, signal);
    outgoing.once('close', () => request.unpipe().resume());
    if (framing) outgoing.flushHeaders();
    relayResponse(await explaining(node, responseTo(request.pipe(outgoing))), response);
  }

  upgrade(node: NodeStatus, request: IncomingMessage, client: Duplex, head: Buffer): Promise<void> {
    const signal = signalOfClose(client);
    const headers = [...trafficHeaders(request), ...upgradeHeaders(request)];
    this.#track(node, client);
    return explaining(node, relayUpgrade(this.#request(node, request, headers, signal).end(), client, head));
  }

  #request(node: NodeStatus, { method, url }: IncomingMessage, headers: string[], signal: AbortSignal): ClientRequest {
    const outgoing = this.fleet.link.open(node, { method, path: url, headers, signal });
    this.#track(node, outgoing);
    return outgoing;
  }

  #track({ id }: NodeStatus, stream: ClientRequest | Duplex): void {
    const open = this.#open.get(id) ?? new Set();
    this.#open.set(id, open.add(stream));
    stream.once('close', () => open.delete(stream) && open.size === 0 && this.#open.delete(id));
  }
}

function trafficHeaders(request: IncomingMessage): string[] {
  return [...endToEndHeaders(request, REPLACED), ...forwardedHeaders(request)];
}

function explaining<T>({ id }: NodeStatus, exchange: Promise<T>): Promise<T> {
  return exchange.catch((error: unknown) => {
    if (error instanceof SnapyardError) throw error;
    const message = `The node ${id} broke off (${errorMessage(error)}).`;
    throw unavailable('node-broke-off', message, 'The request may have been carried out. Look before you repeat it.');
  });
}
