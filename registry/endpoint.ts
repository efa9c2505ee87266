import { log } from '../core/index.js';
import { Authorizer, type AuthorizerOptions } from './authorizer.js';
import { connectionFailure, isNotTls, warningsOf } from './failures.js';
import type { Reply } from './reply.js';
import type { HttpRequest } from './transport.js';

/** With credentials that have worked. A token that another request got may have expired in its turn. */
const MAX_RENEWALS = 5;
const MAX_WARNINGS = 10;

/** A server that may hold an image: its own registry, or a mirror. */
export interface EndpointAddress {
  /** The name that its credentials are kept under. */
  host: string;
  /** Ends in `/v2/PATH/`. */
  base: URL;
  /** Whether to use HTTP if it turns out not to speak TLS. */
  mayBePlain: boolean;
  /** The registry that a mirror stands for. One that serves several tells them apart by this. */
  mirrorOf?: string;
}

/** A URL that the server gave, or a path below the image's own, such as `manifests/latest`. */
export type EndpointRequest = Omit<HttpRequest, 'url'> & { target: URL | string };

/** Sends requests to one server, and answers its challenges. */
export class Endpoint {
  readonly host: string;
  readonly #authorizer: Authorizer;
  readonly #base: URL;
  readonly #shownWarnings = new Set<string>();
  #wasAdmitted = false;

  constructor(
    private readonly address: EndpointAddress,
    private readonly options: Omit<AuthorizerOptions, 'host'>,
  ) {
    this.host = address.host;
    this.#base = new URL(address.base);
    this.#authorizer = new Authorizer({ ...options, host: address.host });
  }

  isOwn(url: URL): boolean {
    return url.origin === this.#base.origin;
  }

  /** Gives the reply, whatever its status. */
  async send(request: EndpointRequest): Promise<Reply> {
    try {
      for (let renewals = 0; ; renewals++) {
        const used = this.#authorizer.current;
        const reply = await this.#sendInEitherScheme(request);
        this.#showWarnings(reply);
        this.#wasAdmitted ||= reply.isOk;
        // ECR answers a login that has expired with 403.
        const mayRenew =
          reply.status === 401
            ? renewals < (this.#wasAdmitted ? MAX_RENEWALS : 1)
            : reply.status === 403 && used !== undefined && renewals === 0;
        // A challenge from a host that we were redirected to is not the registry's, and gets no answer.
        if (!mayRenew || !this.isOwn(reply.url)) return reply;
        reply.discard();
        await this.#authorizer.renew(used, reply);
      }
    } catch (error) {
      request.signal.throwIfAborted();
      throw connectionFailure(error, this.#base.host);
    }
  }

  #showWarnings(reply: Reply): void {
    for (const warning of warningsOf(reply)) {
      if (this.#shownWarnings.has(warning) || this.#shownWarnings.size >= MAX_WARNINGS) continue;
      this.#shownWarnings.add(warning);
      log.warn(`${reply.url.host} says: ${warning}`);
    }
  }

  async #sendInEitherScheme(request: EndpointRequest): Promise<Reply> {
    const url = new URL(request.target, this.#base);
    const { mirrorOf } = this.address;
    if (mirrorOf !== undefined && typeof request.target === 'string') url.searchParams.set('ns', mirrorOf);
    try {
      return await this.options.transport.send({ ...request, url }, this.#authorizer.current);
    } catch (error) {
      const isFirstContact = typeof request.target === 'string' && url.protocol === 'https:';
      if (!this.address.mayBePlain || !isFirstContact || !isNotTls(error)) throw error;
      this.#base.protocol = 'http:';
      return this.#sendInEitherScheme(request);
    }
  }
}
