import { createHash, createHmac, webcrypto } from 'node:crypto';
import { KiB } from '../../../core/index.js';
import type { Credentials } from './credentials.js';

const MAX_INLINE_HASH_BYTES = 256 * KiB;

export function sha256Hex(data: Buffer | string): string {
  return createHash('sha256').update(data).digest('hex');
}

/** Large bodies are hashed off the main thread. */
export async function bodySha256(body: Buffer): Promise<string> {
  if (body.length <= MAX_INLINE_HASH_BYTES) return sha256Hex(body);
  return Buffer.from(await webcrypto.subtle.digest('SHA-256', body)).toString('hex');
}

export interface UnsignedRequest {
  method: string;
  /** Escaped, with no query. */
  path: string;
  /** Escaped and sorted. */
  query?: string;
  /** Lower-case names, `host` among them, and values without surplus spaces. */
  headers: Record<string, string>;
  sha256: string;
}

export interface RequestSigner {
  /** Gives the headers to send. */
  sign(request: UnsignedRequest, credentials: Credentials, nowMs: number): Record<string, string>;
}

export function signingTime(nowMs: number): string {
  return new Date(nowMs).toISOString().replace(/[-:]|\.\d+/g, '');
}

/** Signs with a key that is derived from a secret for one day and place, and keeps that key. */
export class ScopedKey {
  #derived: { scope: string; secret: string; key: Buffer } | undefined;

  signatureOf(canonicalRequest: string, algorithm: string, time: string, scope: string, secret: string): string {
    if (this.#derived?.scope !== scope || this.#derived.secret !== secret) {
      let key: Buffer = Buffer.from(secret);
      for (const term of scope.split('/')) key = createHmac('sha256', key).update(term).digest();
      this.#derived = { scope, secret, key };
    }
    const text = [algorithm, time, scope, sha256Hex(canonicalRequest)].join('\n');
    return createHmac('sha256', this.#derived.key).update(text).digest('hex');
  }
}

/** AWS Signature Version 4, for a request about one object. */
export class Signer implements RequestSigner {
  readonly #key = new ScopedKey();

  constructor(private readonly region: string) {}

  sign(request: UnsignedRequest, credentials: Credentials, nowMs: number): Record<string, string> {
    const time = signingTime(nowMs);
    const scope = `${time.slice(0, 8)}/${this.region}/s3/aws4_request`;
    const headers: Record<string, string> = {
      ...request.headers,
      'x-amz-date': time,
      'x-amz-content-sha256': request.sha256,
    };
    if (credentials.sessionToken) headers['x-amz-security-token'] = credentials.sessionToken;
    const names = Object.keys(headers).sort();
    const lines = names.map((name) => `${name}:${headers[name]}`);
    const { method, path, query = '', sha256 } = request;
    const canonical = [method, path, query, ...lines, '', names.join(';'), sha256].join('\n');
    const secret = `AWS4${credentials.secretAccessKey}`;
    const signature = this.#key.signatureOf(canonical, 'AWS4-HMAC-SHA256', time, scope, secret);
    headers.authorization = `AWS4-HMAC-SHA256 Credential=${credentials.accessKeyId}/${scope}, SignedHeaders=${names.join(';')}, Signature=${signature}`;
    return headers;
  }
}
