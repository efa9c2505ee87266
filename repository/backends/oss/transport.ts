import type { ClientRequest, IncomingMessage } from 'node:http';
import {
  errorCode,
  errorMessage,
  HttpPool,
  joinChunks,
  KiB,
  MiB,
  responseTo,
  toSnapyardError,
  unavailable,
} from '../../../core/index.js';
import { TransientError } from '../retry.js';
import type { BucketAddress } from './address.js';
import { garbledReply } from './refusals.js';

const READ_SILENCE_MS = 6000;
/** A store answers a write only when it is on disk. */
const WRITE_SILENCE_MS = 15_000;
/** Less than the 20 s after which S3 closes an idle connection. */
const KEEP_ALIVE_MS = 15_000;
/** A reply that brings less than this in one window is broken off, although it is never silent. */
export const LEAST_BYTES_IN_WINDOW = 20 * KiB;
const WINDOW_MS = 20_000;
/** S3 sends only blanks while it joins the parts of an upload, which can take minutes. */
const POST_WINDOW_MS = 300_000;
/** For all but objects. A full page of a listing takes about 1 MiB at most. */
const MAX_BODY_BYTES = 8 * MiB;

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
  readonly #pool = new HttpPool({ timeout: KEEP_ALIVE_MS });

  constructor(private readonly address: BucketAddress) {}

  /** Resolves when the headers have arrived. The caller reads the body, which frees the connection. */
  async send({ method, path, headers, body, signal }: HttpRequest): Promise<IncomingMessage> {
    const timeout = method === 'GET' ? READ_SILENCE_MS : WRITE_SILENCE_MS;
    const hostname = headers.host?.replace(/:\d+$/, '').replace(/^\[|\]$/g, '');
    try {
      const options = { hostname, method, path, headers, timeout, signal };
      const request = this.#pool.open(this.address.endpoint, options);
      breakOffIfSlow(request, method === 'POST' ? POST_WINDOW_MS : WINDOW_MS);
      return await responseTo(request.end(body));
    } catch (error) {
      throw this.failure(error);
    }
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
    return joinChunks(this.chunksOf(reply), (total) => {
      if (total > MAX_BODY_BYTES) throw garbledReply(this.address, 'a reply of more than 8 MiB');
    });
  }

  failure(error: unknown): TransientError {
    const code = errorCode(error) ?? '';
    if (code === 'EMFILE' || code === 'ENFILE') return new TransientError(toSnapyardError(error));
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
    this.#pool[Symbol.dispose]();
  }
}

function breakOffIfSlow(request: ClientRequest, windowMs: number): void {
  let current: ClientRequest | IncomingMessage = request;
  request.once('response', (reply) => {
    current = reply;
  });
  request.once('finish', () => {
    const { socket } = request;
    if (!socket || request.destroyed) return;
    let { bytesRead } = socket;
    const timer = setInterval(() => {
      if (socket.bytesRead - bytesRead < LEAST_BYTES_IN_WINDOW) current.destroy(new Error('its reply is too slow'));
      ({ bytesRead } = socket);
    }, windowMs).unref();
    request.once('close', () => clearInterval(timer));
  });
}
