import { createHash } from 'node:crypto';
import { Readable } from 'node:stream';
import type { S3Client } from '@aws-sdk/client-s3';
import { lazyPackage, SnapyardError } from '../../../core/index.js';
import { TransientError } from '../retry.js';
import type { Bucket } from './bucket.js';
import { silenceSdkVersionWarning } from './credentials.js';
import { garbledReply, parseRefusal, refusalError } from './refusals.js';

export const s3 = lazyPackage<typeof import('@aws-sdk/client-s3')>('@aws-sdk/client-s3');

/** The multipart upload was completed or aborted. */
export class UploadGoneError extends Error {}

interface SdkRequest {
  method: string;
  path: string;
  query?: Record<string, string | string[] | null>;
  headers: Record<string, string>;
  body?: Uint8Array | string;
}

/** The AWS SDK, for everything that speaks XML. It is loaded on first use, and shares the bucket's connections. */
export class Sdk {
  #client: S3Client | undefined;

  constructor(readonly bucket: Bucket) {}

  /** One attempt. */
  async #call<T>(send: (client: S3Client) => Promise<T>): Promise<T> {
    this.#client ??= this.#newClient();
    try {
      return await send(this.#client);
    } catch (error) {
      if ([TransientError, SnapyardError, UploadGoneError].some((known) => error instanceof known)) throw error;
      // What is left is XML that does not parse, or an error inside a 200.
      throw garbledReply(this.bucket.address, `a reply that is no success (${error instanceof Error && error.name})`);
    }
  }

  retrying<T>(send: (client: S3Client) => Promise<T>, signal?: AbortSignal): Promise<T> {
    return this.bucket.retrier.run(() => this.#call(send), signal);
  }

  #newClient(): S3Client {
    silenceSdkVersionWarning();
    const { address, credentials } = this.bucket;
    const client = new (s3().S3Client)({
      region: address.region,
      endpoint: address.endpoint.origin,
      forcePathStyle: address.isPathStyle,
      useFipsEndpoint: false,
      useDualstackEndpoint: false,
      defaultsMode: 'standard',
      // The SDK would keep credentials for good, and it writes to the object that it is given.
      credentials: async () => ({ ...(await credentials()), expiration: new Date() }),
      maxAttempts: 1,
      expectContinueHeader: false,
      requestChecksumCalculation: 'WHEN_REQUIRED',
      responseChecksumValidation: 'WHEN_REQUIRED',
      requestHandler: {
        handle: (request: SdkRequest, options?: { abortSignal?: AbortSignal }) =>
          this.#handle(request, options?.abortSignal),
      },
    });
    client.middlewareStack.add(
      (next, context) => (args) => {
        // DeleteObjects requires a checksum. Every store knows MD5, and some refuse the CRC that the SDK insists on.
        const { headers, body } = args.request as SdkRequest;
        if (context.commandName === 'DeleteObjectsCommand' && body !== undefined) {
          headers['content-md5'] = createHash('md5').update(body).digest('base64');
          for (const name of Object.keys(headers)) if (/^x-amz-(sdk-)?checksum-/.test(name)) delete headers[name];
        }
        return next(args);
      },
      { step: 'build', priority: 'low' },
    );
    return client;
  }

  async #handle({ method, path, query = {}, headers, body }: SdkRequest, signal?: AbortSignal): Promise<object> {
    const { transport, address } = this.bucket;
    const terms = Object.entries(query).map(([name, value]) => `${name}=${encodeURIComponent(String(value ?? ''))}`);
    const reply = await transport.send({ method, path: `${path}?${terms.join('&')}`, headers, body, signal });
    const bytes = await transport.readBody(reply);
    const statusCode = reply.statusCode ?? 0;
    if (statusCode < 300) return { response: { statusCode, headers: reply.headers, body: Readable.from([bytes]) } };
    const refusal = parseRefusal(method, statusCode, reply.headers, bytes);
    throw refusal.code === 'NoSuchUpload' ? new UploadGoneError() : refusalError(refusal, address);
  }
}
