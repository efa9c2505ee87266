import type { IncomingMessage, ServerResponse } from 'node:http';
import type { Duplex } from 'node:stream';
import { ENVD_PORT } from '../../client/index.js';
import type { Traffic } from '../http/listener.js';
import { sandboxRouteOf } from '../http/sandbox-route.js';
import { Envd } from './envd/envd.js';
import { isSignedFileRequest } from './envd/signature.js';
import { PortProxy } from './proxy/port-proxy.js';
import type { SandboxSource } from './sandbox-source.js';

/**
 * Serves every request that is addressed to a sandbox: envd, and the proxy to guest ports. Offer it each request
 * before any other route, on a server with no request timeout. Both methods give false for what is not theirs.
 */
export class SandboxTraffic implements Traffic {
  readonly #envd: Envd;
  readonly #proxy: PortProxy;

  constructor(sandboxes: SandboxSource) {
    this.#envd = new Envd(sandboxes);
    this.#proxy = new PortProxy(sandboxes);
  }

  handleRequest(request: IncomingMessage, response: ServerResponse): boolean {
    const route = sandboxRouteOf(request);
    if (!route && !isSignedFileRequest(request)) return false;
    if (!route || route.port === ENVD_PORT) void this.#envd.serve(route?.id, request, response);
    else void this.#proxy.forwardRequest(route, request, response);
    return true;
  }

  handleUpgrade(request: IncomingMessage, socket: Duplex, head: Buffer): boolean {
    const route = sandboxRouteOf(request);
    if (route) void this.#proxy.forwardUpgrade(route, request, socket, head);
    return route !== undefined;
  }
}
