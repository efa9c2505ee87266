import http, { type IncomingMessage } from 'node:http';
import https from 'node:https';
import { errorCode, errorMessage, unavailable } from '../../../core/index.js';
import { TransientError } from '../retry.js';
import type { BucketAddress } from './address.js';

const READ_SILENCE_MS = 6000;
/** A store answers a write only when it is on disk. */
const WRITE_SILENCE_MS = 15_000;
/** Less than the 20 s after which S3 closes an idle connection. */
const KEEP_ALIVE_MS = 15_000;

export interface HttpRequest {
  method: string;
  path: string;
  /** `host` says where it goes. */
  headers: Record<string, string>;
  body?: Uint8Array | string;
  signal?: AbortSignal;
}

/** Kept-alive connections to one store. Every failure of the network becomes a TransientError. */
export class Transport {
  readonly #client: typeof http | typeof https;
  readonly #agent: http.Agent;

  constructor(private readonly address: BucketAddress) {
    this.#client = address.endpoint.protocol === 'https:' ? https : http;
    this.#agent = new this.#client.Agent({ keepAlive: true, timeout: KEEP_ALIVE_MS });
  }

  /** Resolves when the headers have arrived. The caller reads the body, which frees the connection. */
  send({ method, path, headers, body, signal }: HttpRequest): Promise<IncomingMessage> {
    const timeout = method === 'GET' ? READ_SILENCE_MS : WRITE_SILENCE_MS;
    const { protocol, port } = this.address.endpoint;
    const hostname = headers.host?.replace(/:\d+$/, '').replace(/^\[|\]$/g, '');
    return new Promise<IncomingMessage>((resolve, reject) => {
      signal?.throwIfAborted();
      const options = { protocol, hostname, port, method, path, headers, timeout, agent: this.#agent };
      let reply: IncomingMessage | undefined;
      const request = this.#client.request(options, (message) => {
        reply = message;
        // Whoever reads the body meets the error then.
        resolve(message.on('error', () => {}));
      });
      const abort = (): void => void (reply ?? request).destroy(new Error('aborted'));
      signal?.addEventListener('abort', abort);
      request.on('close', () => signal?.removeEventListener('abort', abort));
      request.on('timeout', () => (reply ?? request).destroy(new Error(`no answer for ${timeout / 1000} s`)));
      request.on('error', reject).end(body);
    }).catch((error: unknown) => {
      throw this.failure(error);
    });
  }

  /** A body that ends early is an error, and one that is left unread is destroyed. */
  async *chunksOf(reply: IncomingMessage): AsyncIterable<Buffer> {
    try {
      yield* reply;
    } catch (error) {
      throw this.failure(error);
    }
  }

  async readBody(reply: IncomingMessage): Promise<Buffer> {
    return joinChunks(this.chunksOf(reply));
  }

  failure(error: unknown): TransientError {
    const code = errorCode(error) ?? '';
    const { origin } = this.address.endpoint;
    const styleHint = this.address.isPathStyle
      ? ''
      : ' If it has no host name for each bucket, set --s3-addressing path.';
    if (/CERT|SELF_SIGNED|UNABLE_TO_VERIFY|ERR_SSL|EPROTO/.test(code)) {
      const hint = `Check that the endpoint speaks TLS. For a private authority, set NODE_EXTRA_CA_CERTS.${styleHint}`;
      return new TransientError(unavailable('s3-tls', `No secure connection to ${origin}: ${code}.`, hint), 3);
    }
    const message = `The S3 endpoint ${origin} cannot be reached: ${errorMessage(error) || code}.`;
    const hint = 'Check --s3-endpoint, and that the store is up.';
    return new TransientError(unavailable('s3-unreachable', message, code === 'ENOTFOUND' ? hint + styleHint : hint));
  }

  close(): void {
    this.#agent.destroy();
  }
}

export async function joinChunks(chunks: AsyncIterable<Buffer>, onChunk?: () => void): Promise<Buffer> {
  const all: Buffer[] = [];
  for await (const chunk of chunks) {
    all.push(chunk);
    onChunk?.();
  }
  return Buffer.concat(all);
}
