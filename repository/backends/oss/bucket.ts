import type { IncomingMessage } from 'node:http';
import { abortable, type World } from '../../../core/index.js';
import { Retrier } from '../retry.js';
import { SecondRequests } from '../second-request.js';
import { type BucketAddress, objectTarget } from './address.js';
import type { CredentialSource } from './credentials.js';
import { parseRefusal, type Refusal, refusalError } from './refusals.js';
import { bodySha256, type RequestSigner, Signer } from './signature.js';
import { Transport } from './transport.js';

/** The backend's own objects lie here, and are left out of listings. */
export const PRIVATE_FOLDER = '.oss/';
/** Stored with each object, since an ETag is a checksum only on some stores. */
export const CHECKSUM_HEADER = 'x-amz-meta-sha256';

export interface ObjectRequest {
  method: 'GET' | 'PUT' | 'POST' | 'DELETE';
  key: string;
  /** Escaped and sorted. */
  query?: string;
  headers?: Record<string, string>;
  body?: Buffer;
  signal?: AbortSignal;
  /** Refusals that are an answer to the caller. The others are thrown. */
  expects?(refusal: Refusal): boolean;
}

export type Outcome = { reply: IncomingMessage; refusal?: undefined } | { reply?: undefined; refusal: Refusal };

/**
 * Requests about one object. They are signed here and not by the SDK, because a cold start makes no
 * others, and the SDK costs a tenth of a second to load and twice the CPU for each request.
 */
export class Bucket {
  readonly transport: Transport;
  readonly retrier: Retrier;
  readonly secondRequests: SecondRequests;

  constructor(
    readonly address: BucketAddress,
    readonly credentials: CredentialSource,
    readonly world: World,
    private readonly signer: RequestSigner = new Signer(address.region),
  ) {
    this.transport = new Transport(address);
    this.retrier = new Retrier(world);
    this.secondRequests = new SecondRequests(world);
  }

  /** One attempt. The caller must read the reply's body. */
  async send({ method, key, query, body, signal, expects, ...request }: ObjectRequest): Promise<Outcome> {
    const { host, path } = objectTarget(this.address, key);
    const sha256 = await bodySha256(body ?? Buffer.alloc(0));
    const checksum = method === 'PUT' && { [CHECKSUM_HEADER]: sha256 };
    const described = body && { 'content-length': String(body.length), ...checksum };
    const unsigned = { method, path, query, sha256, headers: { host, ...described, ...request.headers } };
    const headers = this.signer.sign(unsigned, await abortable(this.credentials(), signal), Date.now());
    const reply = await this.transport.send({ method, path: query ? `${path}?${query}` : path, headers, body, signal });
    const status = reply.statusCode ?? 0;
    if (status < 300) return { reply };
    const refusal = parseRefusal(method, status, reply.headers, await this.transport.readBody(reply));
    if (expects?.(refusal)) return { refusal };
    throw refusalError(refusal, this.address);
  }

  /** One attempt at a write. Gives the expected refusal, or undefined when it is done. */
  async write(request: ObjectRequest): Promise<Refusal | undefined> {
    const { reply, refusal } = await this.send(request);
    if (reply) await this.transport.readBody(reply);
    return refusal;
  }

  async put(key: string, body: Buffer, signal?: AbortSignal): Promise<void> {
    await this.retrier.run(() => this.write({ method: 'PUT', key, body, signal }), signal);
  }

  async delete(key: string, signal?: AbortSignal): Promise<void> {
    await this.retrier.run(() => this.write({ method: 'DELETE', key, signal, expects: isMissingKey }), signal);
  }
}

export function isMissingKey({ code }: Refusal): boolean {
  return code === 'NoSuchKey';
}
