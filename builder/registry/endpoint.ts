import { Authorizer, type AuthorizerOptions } from './authorizer.js';
import { connectionFailure, isNotTls } from './failures.js';
import type { Reply } from './reply.js';
import type { HttpRequest } from './transport.js';

/** With credentials that have worked. A token that another request got may have expired in its turn. */
const MAX_RENEWALS = 5;

/** A server that may hold an image: its own registry, or a mirror. */
export interface EndpointAddress {
  /** The name that its credentials are kept under. */
  host: string;
  /** Ends in `/v2/PATH/`. */
  base: URL;
  /** Whether to use HTTP if it turns out not to speak TLS. */
  mayBePlain: boolean;
}

/** A URL that the server gave, or a path below the image's own, such as `manifests/latest`. */
export type EndpointRequest = Omit<HttpRequest, 'url'> & { target: URL | string };

/** Sends requests to one server, and answers its challenges. */
export class Endpoint {
  readonly host: string;
  readonly #authorizer: Authorizer;
  readonly #base: URL;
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
        this.#wasAdmitted ||= reply.isOk;
        const mayRenew = renewals < (this.#wasAdmitted ? MAX_RENEWALS : 1);
        // A challenge from a host that we were redirected to is not the registry's, and gets no answer.
        if (reply.status !== 401 || !this.isOwn(reply.url) || !mayRenew) return reply;
        reply.discard();
        await this.#authorizer.renew(used, reply);
      }
    } catch (error) {
      request.signal.throwIfAborted();
      throw connectionFailure(error, this.#base.host);
    }
  }

  async #sendInEitherScheme(request: EndpointRequest): Promise<Reply> {
    const url = new URL(request.target, this.#base);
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
