import type { IncomingHttpHeaders } from 'node:http';
import { badInput, notFound, unavailable } from '../../../core/index.js';
import { TransientError } from '../retry.js';
import type { BucketAddress } from './address.js';

/** A reply that is not a success. Only its code is kept: the rest may quote the request, with its session token. */
export interface Refusal {
  method: string;
  status: number;
  code: string;
  headers: IncomingHttpHeaders;
}

export function parseRefusal(method: string, status: number, headers: IncomingHttpHeaders, body: Buffer): Refusal {
  const code = /<Code>([\w.]{1,64})<\/Code>/.exec(body.toString())?.[1] ?? '';
  return { method, status, code, headers };
}

const CREDENTIAL_CODES =
  /^(InvalidAccessKeyId|SignatureDoesNotMatch|InvalidToken|InvalidTokenId|ExpiredToken|InvalidSecurityToken|SecurityTokenExpired)$/;
const REGION_CODES =
  /^(PermanentRedirect|AuthorizationHeaderMalformed|InvalidRegion|IllegalLocationConstraintException)$/;
const FULL_CODES = /^(XMinioStorageFull|XMinioAdminBucketQuotaExceeded|QuotaExceeded)$/;
const PASSING_CODES = /^(RequestTimeout|BadDigest|XAmzContentSHA256Mismatch|IncompleteBody|InvalidPart)$/;
/** A code that we do not know may be a known one, damaged on the way. */
const UNKNOWN_CODE_ATTEMPTS = 6;

/** What to throw for a refusal that the caller did not expect. */
export function refusalError({ method, status, code, headers }: Refusal, address: BucketAddress): Error {
  const { location, bucket, region, endpoint } = address;
  if (code === 'NoSuchBucket') {
    const message = `There is no bucket ${bucket} at ${endpoint.origin}.`;
    return notFound('s3-no-bucket', message, 'Create the bucket first, or check its name in --repo.');
  }
  if (CREDENTIAL_CODES.test(code)) {
    const message = `${endpoint.origin} does not accept these credentials (${code}).`;
    return unavailable('access-denied', message, 'Check AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or log in again.');
  }
  if (code === 'AccessDenied' || code === 'AllAccessDisabled') {
    const message = `These credentials may not ${method === 'GET' ? 'read' : 'write to'} ${location}.`;
    return unavailable('access-denied', message, 'Grant them the permissions listed in docs/s3.md.');
  }
  if (code === 'RequestTimeTooSkewed') {
    const storeMs = Date.parse(headers.date ?? '');
    const storeTime = Number.isNaN(storeMs) ? '' : `, where it is ${new Date(storeMs).toISOString()}`;
    const message = `This machine's clock is too far from that of ${endpoint.origin}${storeTime}.`;
    return unavailable('s3-wrong-clock', message, 'Set the clock, for example with NTP. S3 allows 15 minutes.');
  }
  if (REGION_CODES.test(code)) {
    const hint = `Set --s3-region to ${headers['x-amz-bucket-region'] ?? "the bucket's region"}.`;
    return badInput('s3-wrong-region', `The bucket ${bucket} is not in the region ${region} (${code}).`, hint);
  }
  if (FULL_CODES.test(code)) {
    return unavailable('disk-full', `No space is left in ${location} (${code}).`, 'Run snapyard prune, or add space.');
  }
  const message = `${endpoint.origin} answered a ${method} with ${`${status} ${code}`.trim()}.`;
  if ((status >= 500 && status !== 501) || [408, 409, 429].includes(status) || PASSING_CODES.test(code)) {
    return new TransientError(unavailable('s3-failing', message, "Try again later, or see the store's log."));
  }
  const hint = 'Check that --s3-endpoint names an S3 API, and try the other --s3-addressing.';
  return new TransientError(unavailable('s3-refused', message, hint), UNKNOWN_CODE_ATTEMPTS);
}

/** For a reply that claims success and makes no sense. */
export function garbledReply({ endpoint }: BucketAddress, fault: string): TransientError {
  const hint = 'Check that --s3-endpoint names an S3 API, and any proxy on the way.';
  return new TransientError(unavailable('s3-garbled', `${endpoint.origin} sent ${fault}.`, hint));
}
