import { setMaxListeners } from 'node:events';
import { eitherSignal, log, realWorld, retry, type World } from '../core/index.js';
import type { RegistrySettings } from './addresses.js';
import { findDockerCredentials, type RegistryCredentials } from './credentials.js';
import { Endpoint, type EndpointAddress } from './endpoint.js';
import { TransientFailure } from './failures.js';
import type { ImageName } from './image-name.js';
import { Transport } from './transport.js';

const DEFAULT_STALL_MS = 30_000;
const DEFAULT_TRIES = 6;
const FIRST_PAUSE_MS = 350;
const MAX_TOTAL_WAIT_MS = 90_000;

export interface RegistryOptions {
  settings: RegistrySettings;
  /** For the image's own registry, in place of Docker's. Mirrors never see them. */
  credentials?: RegistryCredentials | undefined;
  /** Names the proxies and Docker's configuration. */
  environment?: NodeJS.ProcessEnv;
  /** How long a server may stay silent before the request is sent again. */
  stallMs?: number;
  world?: World;
  /** Aborts all work on the image, including a login that several requests wait for. */
  signal?: AbortSignal | undefined;
}

/** The connections, credentials and pacing for the work on one image. Disposing of it aborts that work. */
export class RegistrySession implements AsyncDisposable {
  readonly world: World;
  readonly #transport: Transport;
  readonly #environment: NodeJS.ProcessEnv;
  readonly #closing = new AbortController();
  readonly #signal: AbortSignal;

  constructor(
    private readonly name: ImageName,
    private readonly options: RegistryOptions,
  ) {
    const { settings, environment = process.env, stallMs = DEFAULT_STALL_MS } = options;
    this.world = options.world ?? realWorld;
    this.#environment = environment;
    this.#transport = new Transport({ environment, caFile: settings.registryCa, stallMs });
    this.#signal = eitherSignal(this.#closing.signal, options.signal);
    // Every request that is under way listens to it.
    setMaxListeners(0, this.#signal);
  }

  endpoint(address: EndpointAddress, actions: 'pull' | 'pull,push'): Endpoint {
    const path = address.base.pathname.slice('/v2/'.length, -1);
    const signal = this.#signal;
    const given = address.host === this.name.host ? this.options.credentials : undefined;
    return new Endpoint(address, {
      transport: this.#transport,
      scope: `repository:${path}:${actions}`,
      findCredentials: async () => given ?? findDockerCredentials(address.host, path, this.#environment, signal),
      signal,
    });
  }

  /** Aborts with `signal`, and when the session ends. */
  signalWith(signal?: AbortSignal): AbortSignal {
    return eitherSignal(this.#signal, signal);
  }

  retrying<T>(signal: AbortSignal, attempt: () => Promise<T>, maxTries = DEFAULT_TRIES): Promise<T> {
    let waitedMs = 0;
    const onFailure = (failure: unknown, failures: number, pauseMs: number): number => {
      if (!(failure instanceof TransientFailure) || failures >= maxTries) throw failure;
      const waitMs = Math.max(pauseMs, failure.waitMs ?? 0);
      waitedMs += waitMs;
      if (waitedMs > MAX_TOTAL_WAIT_MS) throw failure;
      (waitMs < 5000 ? log.info : log.warn)(`${failure.message} Trying again in ${(waitMs / 1000).toFixed(1)} s.`);
      return waitMs;
    };
    return retry(attempt, { firstPauseMs: FIRST_PAUSE_MS, onFailure, signal, world: this.world });
  }

  async [Symbol.asyncDispose](): Promise<void> {
    this.#closing.abort();
    await this.#transport[Symbol.asyncDispose]();
  }
}
