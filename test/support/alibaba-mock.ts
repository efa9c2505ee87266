// One bucket of Alibaba OSS, in memory and on loopback, made from Alibaba's API reference.
// Where that is silent it does what helps least: the S3 API has no append, and an append's ETag tells nothing.
import { createHash, randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { createServer, type IncomingHttpHeaders, type IncomingMessage } from 'node:http';
import { buffer } from 'node:stream/consumers';
import { expectedAuthorization } from './alibaba-signature.js';
import { s3Environment } from './minio.js';
import type { Store } from './oss.js';

const DEFAULT_PAGE_KEYS = 100;

export interface MockObject {
  bytes: Buffer;
  type: 'Normal' | 'Appendable' | 'Multipart';
  metadata: Record<string, string>;
  modifiedMs: number;
}

export interface MockRequest {
  method: string;
  key: string;
  query: URLSearchParams;
  headers: IncomingHttpHeaders;
  body: Buffer;
  /** Signed for OSS's own API, and not for its S3 API. */
  isNative: boolean;
}

interface Reply {
  status?: number;
  headers?: Record<string, string>;
  body?: Buffer | string;
}

const md5 = (bytes: Buffer): Buffer => createHash('md5').update(bytes).digest();
const etagOf = ({ bytes, type }: Pick<MockObject, 'bytes' | 'type'>): string =>
  `"${(type === 'Appendable' ? Buffer.alloc(16) : md5(bytes)).toString('hex').toUpperCase()}"`;
const xmlText = (text: string): string => text.replaceAll('&', '&amp;').replaceAll('<', '&lt;');
const element = (name: string, ...content: Array<string | number | boolean>): string =>
  `<${name}>${content.join('')}</${name}>`;
const refusal = (status: number, code: string): Reply => ({ status, body: element('Error', element('Code', code)) });
const metadataPrefix = ({ isNative }: MockRequest): string => (isNative ? 'x-oss-meta-' : 'x-amz-meta-');

function metadataOf(request: MockRequest): Record<string, string> {
  const prefix = metadataPrefix(request);
  const headers = Object.entries(request.headers).filter(([name]) => name.startsWith(prefix));
  return Object.fromEntries(headers.map(([name, value]) => [name.slice(prefix.length), String(value)]));
}

export class AlibabaMock implements Store {
  readonly provider = 'alibaba';
  readonly region = 'cn-hangzhou';
  readonly bucket = 'snapshots';
  readonly credentials = { accessKeyId: 'snapyard-tests', secretAccessKey: randomBytes(16).toString('hex') };
  readonly objects = new Map<string, MockObject>();
  /** A request takes effect only once this has resolved, even if its sender has left by then. */
  /** Keys whose current version is a delete marker, as in a bucket with versioning. */
  readonly deleteMarkers = new Set<string>();
  beforeRequest: (request: MockRequest) => unknown = () => {};

  readonly #uploads = new Map<string, { metadata: Record<string, string>; parts: Buffer[] }>();
  readonly #server = createServer({ noDelay: true }, (incoming, outgoing) => {
    this.#serve(incoming).then(
      ({ status = 200, headers, body = '' }) =>
        outgoing.writeHead(status, { ...headers, 'content-length': Buffer.byteLength(body) }).end(body),
      () => outgoing.destroy(),
    );
  });

  static async start(): Promise<AlibabaMock> {
    const mock = new AlibabaMock();
    await once(mock.#server.listen(0, '127.0.0.1'), 'listening');
    return mock;
  }

  get endpoint(): string {
    const address = this.#server.address();
    if (address === null || typeof address === 'string') throw new Error('The mock is closed.');
    return `http://127.0.0.1:${address.port}`;
  }

  newLocation(): string {
    return `s3://${this.bucket}/${randomBytes(6).toString('hex')}`;
  }

  environment(endpoint = this.endpoint): Record<string, string> {
    return { ...s3Environment(endpoint, this.region, this.credentials), SNAPYARD_S3_PROVIDER: this.provider };
  }

  async [Symbol.asyncDispose](): Promise<void> {
    const closed = once(this.#server.close(), 'close');
    this.#server.closeAllConnections();
    await closed;
  }

  async #serve(incoming: IncomingMessage): Promise<Reply> {
    const { method = 'GET', headers } = incoming;
    const { hostname, pathname, searchParams: query } = new URL(`http://${headers.host}${incoming.url}`);
    const body = await buffer(incoming);
    // OSS takes the bucket only from the host name. An IP address has no place for it, and spares tests a resolver.
    const resource = (hostname === '127.0.0.1' ? '' : `/${hostname.split('.')[0]}`) + decodeURIComponent(pathname);
    if (!`${resource}/`.startsWith(`/${this.bucket}/`)) return refusal(403, 'SecondLevelDomainForbidden');
    const isNative = !headers.authorization?.startsWith(`AWS4-HMAC-SHA256 Credential=${this.credentials.accessKeyId}/`);
    if (isNative) {
      const expected = expectedAuthorization({ method, resource, query, headers }, this.region, this.credentials);
      if (headers.authorization !== expected) return refusal(403, 'SignatureDoesNotMatch');
    }
    const request = { method, key: resource.slice(this.bucket.length + 2), query, headers, body, isNative };
    await this.beforeRequest(request);
    return this.#apply(request);
  }

  /** Each request is atomic, and seen at once by all later ones. */
  #apply(request: MockRequest): Reply {
    const { method, key, query, headers, body } = request;
    const digest = headers['content-md5'];
    if (digest !== undefined && digest !== md5(body).toString('base64')) return refusal(400, 'InvalidDigest');
    if (query.has('uploads') || query.has('uploadId')) return this.#multipart(request);
    if (method === 'GET') return key === '' ? this.#list(query) : this.#get(request);
    if (method === 'POST' && query.has('append') && request.isNative) return this.#append(request);
    if (method === 'POST' && query.has('delete')) {
      const keys = body.toString().match(/(?<=<Key>)[^<]*/g) ?? [];
      for (const key of keys) this.objects.delete(key.replaceAll('&amp;', '&'));
      return { body: element('DeleteResult', ...keys.map((key) => element('Deleted', element('Key', key)))) };
    }
    if (method === 'DELETE') {
      this.objects.delete(key);
      return { status: 204 };
    }
    if (method !== 'PUT') return refusal(405, 'MethodNotAllowed');
    if ('if-match' in headers || 'if-none-match' in headers) return refusal(501, 'NotImplemented');
    return this.#store(key, { bytes: body, type: 'Normal', metadata: metadataOf(request) });
  }

  #store(key: string, object: Omit<MockObject, 'modifiedMs'>): Reply {
    this.objects.set(key, { ...object, modifiedMs: Date.now() });
    return { headers: { etag: etagOf(object) } };
  }

  #append(request: MockRequest): Reply {
    const { key, query, body } = request;
    const object = this.objects.get(key) ?? {
      bytes: Buffer.alloc(0),
      type: 'Appendable',
      metadata: metadataOf(request),
    };
    if (object.type !== 'Appendable' || this.deleteMarkers.has(key)) return refusal(409, 'ObjectNotAppendable');
    const isAtEnd = query.get('position') === String(object.bytes.length);
    const bytes = isAtEnd ? Buffer.concat([object.bytes, body]) : object.bytes;
    const reply = isAtEnd ? this.#store(key, { ...object, bytes }) : refusal(409, 'PositionNotEqualToLength');
    return { ...reply, headers: { ...reply.headers, 'x-oss-next-append-position': String(bytes.length) } };
  }

  #get(request: MockRequest): Reply {
    const object = this.objects.get(request.key);
    if (!object) return refusal(404, 'NoSuchKey');
    const { bytes, type, metadata, modifiedMs } = object;
    const headers = {
      etag: etagOf(object),
      'last-modified': new Date(modifiedMs).toUTCString(),
      ...(request.isNative && { 'x-oss-object-type': type }),
      ...Object.fromEntries(Object.entries(metadata).map(([name, value]) => [metadataPrefix(request) + name, value])),
    };
    const [, from, to] = /^bytes=(\d*)-(\d+)$/.exec(request.headers.range ?? '') ?? [];
    const [first, last] = from === '' ? [bytes.length - Number(to), bytes.length - 1] : [Number(from), Number(to)];
    // OSS ignores a range that is not wholly inside the object.
    if (!(first >= 0 && last < bytes.length)) return { headers, body: bytes };
    const range = { 'content-range': `bytes ${first}-${last}/${bytes.length}` };
    return { status: 206, headers: { ...headers, ...range }, body: bytes.subarray(first, last + 1) };
  }

  #list(query: URLSearchParams): Reply {
    const [prefix, token] = [query.get('prefix') ?? '', query.get('continuation-token')];
    const after = token === null ? (query.get('start-after') ?? '') : Buffer.from(token, 'hex').toString();
    const all = [...this.objects].filter(([key]) => key.startsWith(prefix) && key > after);
    const page = all.sort(([a], [b]) => (a < b ? -1 : 1)).slice(0, Number(query.get('max-keys') ?? DEFAULT_PAGE_KEYS));
    const contents = page.map(([key, { bytes, modifiedMs }]) => {
      const modified = element('LastModified', new Date(modifiedMs - (modifiedMs % 1000)).toISOString());
      return element('Contents', element('Key', xmlText(key)), element('Size', bytes.length), modified);
    });
    const isTruncated = page.length < all.length;
    const next = element('NextContinuationToken', Buffer.from(page.at(-1)?.[0] ?? '').toString('hex'));
    return {
      body: element('ListBucketResult', element('IsTruncated', isTruncated), isTruncated ? next : '', ...contents),
    };
  }

  #multipart(request: MockRequest): Reply {
    const { method, key, query, body } = request;
    const id = query.get('uploadId') ?? randomBytes(16).toString('hex');
    if (query.has('uploads')) {
      this.#uploads.set(id, { metadata: metadataOf(request), parts: [] });
      return { body: element('InitiateMultipartUploadResult', element('UploadId', id)) };
    }
    const upload = this.#uploads.get(id);
    if (!upload) return refusal(404, 'NoSuchUpload');
    const tagOf = (bytes: Buffer): string => etagOf({ bytes, type: 'Normal' });
    if (method === 'PUT') {
      upload.parts[Number(query.get('partNumber')) - 1] = body;
      return { headers: { etag: tagOf(body) } };
    }
    if (method === 'GET') {
      const parts = upload.parts.map((part) => element('Part', element('ETag', tagOf(part))));
      return { body: element('ListPartsResult', ...parts) };
    }
    this.#uploads.delete(id);
    if (method === 'DELETE') return { status: 204 };
    const bytes = Buffer.concat(upload.parts);
    this.#store(key, { bytes, type: 'Multipart', metadata: upload.metadata });
    return { body: element('CompleteMultipartUploadResult', element('ETag', tagOf(bytes))) };
  }
}
