// Alibaba's S3 API has no append, so appends and the reads that go with them use its own API.
import type { BucketAddress } from '../address.js';
import { Bucket } from '../bucket.js';
import type { Credentials } from '../credentials.js';
import { type RequestSigner, ScopedKey, signingTime, type UnsignedRequest } from '../signature.js';

const ALGORITHM = 'OSS4-HMAC-SHA256';
/** The only value that OSS takes. Content-MD5, which is signed, protects the body instead. */
const PAYLOAD = 'UNSIGNED-PAYLOAD';
const SIGNED_HEADER = /^(x-oss-|content-(md5|type)$)/;

/** OSS Signature Version 4. */
class NativeSigner implements RequestSigner {
  readonly #key = new ScopedKey();

  constructor(private readonly address: BucketAddress) {}

  sign(request: UnsignedRequest, credentials: Credentials, nowMs: number): Record<string, string> {
    const { bucket, region, isPathStyle } = this.address;
    const time = signingTime(nowMs);
    const scope = `${time.slice(0, 8)}/${region}/oss/aliyun_v4_request`;
    const headers: Record<string, string> = {
      ...request.headers,
      date: new Date(nowMs).toUTCString(),
      'x-oss-date': time,
      'x-oss-content-sha256': PAYLOAD,
    };
    if (credentials.sessionToken) headers['x-oss-security-token'] = credentials.sessionToken;
    const names = Object.keys(headers).filter((name) => SIGNED_HEADER.test(name));
    const lines = names.sort().map((name) => `${name}:${headers[name]}`);
    const resource = isPathStyle ? request.path : `/${bucket}${request.path}`;
    const canonical = [request.method, resource, request.query ?? '', ...lines, '', '', PAYLOAD].join('\n');
    const signature = this.#key.signatureOf(
      canonical,
      ALGORITHM,
      time,
      scope,
      `aliyun_v4${credentials.secretAccessKey}`,
    );
    headers.authorization = `${ALGORITHM} Credential=${credentials.accessKeyId}/${scope},Signature=${signature}`;
    return headers;
  }
}

/** The same objects as in `s3Bucket`. */
export function nativeBucket(s3Bucket: Bucket): Bucket {
  const endpoint = new URL(s3Bucket.address.endpoint);
  endpoint.hostname = endpoint.hostname.replace(/^s3\.(?=oss-.*\.aliyuncs\.com$)/, '');
  // S3 clients are often given the endpoint's first label, such as oss-cn-hangzhou, as the region.
  const address = { ...s3Bucket.address, endpoint, region: s3Bucket.address.region.replace(/^oss-/, '') };
  return new Bucket(address, s3Bucket.credentials, s3Bucket.world, new NativeSigner(address));
}
