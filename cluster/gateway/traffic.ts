import type { IncomingMessage, ServerResponse } from 'node:http';
import type { Duplex } from 'node:stream';
import { setTimeout as delay } from 'node:timers/promises';
import { errorCode, isKind } from '../../core/index.js';
import {
  failureOf,
  invalidSignature,
  isSignedFileRequest,
  Refusal,
  refuseUpgrade,
  sandboxNotFound,
  sandboxRouteOf,
  sendJson,
  signalOfClose,
  type Traffic,
} from '../../server/index.js';
import { orSilence } from '../link.js';
import { NODE_CALLS, type NodeStatus } from '../protocol.js';
import type { Cluster } from './cluster.js';
import { firstAlive } from './forwarding.js';
import { ownerAway, POLL_MS } from './locator.js';

/** Anyone may send a signed URL, and each may cost a call to every node. */
const MAX_SIGNER_SEARCHES = 64;

/** Requests for envd and for guest ports. Their tokens are checked by the node. */
export class GatewayTraffic implements Traffic {
  #searches = 0;

  constructor(private readonly cluster: Cluster) {}

  handleRequest(request: IncomingMessage, response: ServerResponse): boolean {
    const id = sandboxRouteOf(request)?.id;
    if (id === undefined && !isSignedFileRequest(request)) return false;
    const abandoned = new AbortController();
    const { signal } = abandoned;
    response.once('close', () => response.writableFinished || abandoned.abort());
    (id === undefined ? this.#nodeOfSigned(request, signal) : this.#nodeOf(id, signal))
      .then((node) => this.cluster.relay.stream(node, response, signal))
      .catch((error: unknown) => {
        request.unpipe().resume();
        const { status, body } = toRefusal(error, id);
        if (response.headersSent) response.destroy();
        else sendJson(response, status, body, { 'access-control-allow-origin': '*' });
      });
    return true;
  }

  handleUpgrade(request: IncomingMessage, client: Duplex, head: Buffer): boolean {
    const id = sandboxRouteOf(request)?.id;
    if (id === undefined) return false;
    this.#nodeOf(id, signalOfClose(client))
      .then((node) => this.cluster.relay.upgrade(node, request, client, head))
      .catch((error: unknown) => refuseUpgrade(client, toRefusal(error, id)));
    return true;
  }

  /** A stream can be sent only once, so a node that is to wake the sandbox is asked first whether it has room. */
  async #nodeOf(id: string, signal: AbortSignal): Promise<NodeStatus> {
    const { fleet, locator } = this.cluster;
    const found = await locator.locate(id);
    const located = found.autoResume ? await locator.locateForStart(id, signal, found) : found;
    const { state, isHeld, answeredBy, owner } = located;
    if (state === 'running' && !isHeld) throw ownerAway(located);
    if (state !== 'paused' || !located.autoResume || (isHeld && located.hasRoom)) return answeredBy;
    const needs = await locator.needsOf(located.checkpoint.id);
    // Requests that come together must wake it on one node, since the losers of a race would be turned away.
    for (const node of fleet.suitable(needs, id).filter((each) => each.id !== owner)) {
      const seen = await fleet.link.call(node, NODE_CALLS.find, { id }).catch(orSilence);
      if (seen && seen.state !== 'paused')
        return delay(POLL_MS, undefined, { signal }).then(() => this.#nodeOf(id, signal));
      if (!seen?.hasRoom) continue;
      // A signed URL names no sandbox, so the node could not find one that it does not hold.
      await locator.move(located, node);
      return node;
    }
    return answeredBy;
  }

  async #nodeOfSigned({ method = '', url = '' }: IncomingMessage, signal: AbortSignal): Promise<NodeStatus> {
    const { fleet, locator } = this.cluster;
    if (method === 'OPTIONS') return firstAlive(fleet, fleet.ordered());
    if (this.#searches >= MAX_SIGNER_SEARCHES) throw new Refusal(429, 'Too many signed URLs are being looked up');
    this.#searches++;
    const found = await fleet
      .search(NODE_CALLS.signer, { method, url }, fleet.ordered())
      .finally(() => this.#searches--);
    if (!found) throw invalidSignature();
    locator.remember(found.reply, found.node);
    return this.#nodeOf(found.reply, signal);
  }
}

function toRefusal(error: unknown, id = ''): Refusal {
  if (error instanceof Refusal) return error;
  if (isKind(error, 'not-found')) return sandboxNotFound(id);
  const { code, message } = failureOf(error);
  return new Refusal(code, message, { error_code: errorCode(error) });
}
