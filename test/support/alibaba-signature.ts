// Checks OSS Signature Version 4 as a server would, with no code of the product's.
import { createHash, createHmac } from 'node:crypto';
import type { IncomingHttpHeaders } from 'node:http';

export interface SignedRequest {
  method: string;
  /** `/bucket/key`, not escaped. */
  resource: string;
  query: URLSearchParams;
  headers: IncomingHttpHeaders;
}

function escaped(text: string, kept = /[\w.~-]/): string {
  const escapeByte = (byte: number): string =>
    kept.test(String.fromCharCode(byte))
      ? String.fromCharCode(byte)
      : `%${byte.toString(16).toUpperCase().padStart(2, '0')}`;
  return [...Buffer.from(text)].map(escapeByte).join('');
}

/** The Authorization header that this request must have. */
export function expectedAuthorization(
  { method, resource, query, headers }: SignedRequest,
  region: string,
  { accessKeyId, secretAccessKey }: { accessKeyId: string; secretAccessKey: string },
): string {
  const time = String(headers['x-oss-date']);
  const scope = [time.slice(0, 8), region, 'oss', 'aliyun_v4_request'];
  const terms = [...query].map(([name, value]) => escaped(name) + (value && `=${escaped(value)}`));
  const signed = Object.keys(headers).filter((name) => /^x-oss-|^content-type$|^content-md5$/.test(name));
  const lines = signed.sort().map((name) => `${name}:${headers[name]}\n`);
  const parts = [escaped(resource, /[\w.~/-]/), terms.sort().join('&'), lines.join(''), '', 'UNSIGNED-PAYLOAD'];
  const digest = createHash('sha256')
    .update([method, ...parts].join('\n'))
    .digest('hex');
  const signature = [...scope, `OSS4-HMAC-SHA256\n${time}\n${scope.join('/')}\n${digest}`].reduce<Buffer>(
    (key, text) => createHmac('sha256', key).update(text).digest(),
    Buffer.from(`aliyun_v4${secretAccessKey}`),
  );
  return `OSS4-HMAC-SHA256 Credential=${accessKeyId}/${scope.join('/')},Signature=${signature.toString('hex')}`;
}
