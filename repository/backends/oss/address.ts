import { isIP } from 'node:net';
import { badInput, type Settings } from '../../../core/index.js';

export type S3Settings = Pick<Settings, 's3Endpoint' | 's3Region' | 's3Addressing'>;

export interface BucketAddress {
  /** `s3://bucket/prefix`, with no slash at the end. */
  location: string;
  bucket: string;
  /** Empty, or ending in a slash. */
  prefix: string;
  region: string;
  endpoint: URL;
  isPathStyle: boolean;
}

const BUCKET_SHAPE = /^[a-z0-9][a-z0-9._-]{1,61}[a-z0-9]$/;
/** S3 allows keys of 1024 bytes, and ours need the rest. */
const MAX_PREFIX_BYTES = 512;

/** No error quotes an address, because people put passwords in them. */
export function parseBucketAddress(location: string, settings: S3Settings): BucketAddress {
  const [bucket = '', ...rest] = location.slice('s3://'.length).split('/');
  const folders = rest.filter((folder) => folder !== '');
  if (!BUCKET_SHAPE.test(bucket)) {
    throw badInput(
      'bad-repository',
      "The repository's address names no valid bucket.",
      'Write s3://bucket/prefix, with a bucket of 3 to 63 lower-case letters, digits, dots and hyphens.',
    );
  }
  const prefix = folders.map((folder) => `${folder}/`).join('');
  if (/(^|\/)\.\.?\/|[\p{Cc}\\]/u.test(prefix) || Buffer.byteLength(prefix) > MAX_PREFIX_BYTES) {
    throw badInput(
      'bad-repository',
      "The prefix in the repository's address is not valid.",
      `Use up to ${MAX_PREFIX_BYTES} bytes, with no "." or ".." folder, backslash or control character.`,
    );
  }
  const region = parseRegion(settings.s3Region);
  const awsEndpoint = `https://s3.${region}.amazonaws.com${region.startsWith('cn-') ? '.cn' : ''}`;
  const endpoint = parseEndpoint(settings.s3Endpoint ?? awsEndpoint);
  const canBeHostName = endpoint.hostname.includes('.') && !isIP(endpoint.hostname) && !/[._]/.test(bucket);
  const isPathStyle = settings.s3Addressing ? settings.s3Addressing === 'path' : !canBeHostName;
  return { location: ['s3:/', bucket, ...folders].join('/'), bucket, prefix, region, endpoint, isPathStyle };
}

export function isAlibaba({ s3Provider, s3Endpoint = '' }: Pick<Settings, 's3Provider' | 's3Endpoint'>): boolean {
  if (s3Provider !== undefined) return s3Provider === 'alibaba';
  return URL.canParse(s3Endpoint) && new URL(s3Endpoint).hostname.endsWith('.aliyuncs.com');
}

function parseRegion(region: string | undefined): string {
  const hint = "Give the bucket's region in --s3-region, SNAPYARD_S3_REGION or AWS_REGION. MinIO's is us-east-1.";
  if (region === undefined) throw badInput('s3-no-region', 'An s3:// repository needs a region.', hint);
  if (!/^[a-z0-9][a-z0-9-]*$/i.test(region)) throw badInput('s3-bad-region', 'The S3 region is not valid.', hint);
  return region;
}

function parseEndpoint(text: string): URL {
  const endpoint = URL.canParse(text) ? new URL(text) : undefined;
  if (endpoint?.username || endpoint?.password) {
    throw badInput(
      's3-bad-endpoint',
      'The S3 endpoint holds credentials.',
      'Give them in AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY instead.',
    );
  }
  if (!endpoint || !/^https?:$/.test(endpoint.protocol) || endpoint.href !== `${endpoint.origin}/`) {
    throw badInput(
      's3-bad-endpoint',
      'The S3 endpoint is not an http:// or https:// address without a path.',
      'Write one like https://s3.example.com or http://127.0.0.1:9000. The bucket goes in --repo.',
    );
  }
  return endpoint;
}

/** Where a key of the repository is, with the path escaped the one way that signatures allow. */
export function objectTarget(address: BucketAddress, key: string): { host: string; path: string } {
  const { bucket, prefix, endpoint, isPathStyle } = address;
  const path = encodeURIComponent(prefix + key)
    .replace(/[!'()*]/g, (character) => `%${character.charCodeAt(0).toString(16).toUpperCase()}`)
    .replaceAll('%2F', '/');
  return isPathStyle
    ? { host: endpoint.host, path: `/${bucket}/${path}` }
    : { host: `${bucket}.${endpoint.host}`, path: `/${path}` };
}
