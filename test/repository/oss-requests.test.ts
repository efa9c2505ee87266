import { S3Client } from '@aws-sdk/client-s3';
import fc from 'fast-check';
import { describe, expect, it } from 'vitest';
import { objectTarget, parseBucketAddress } from '../../repository/backends/oss/address.js';
import { silenceSdkVersionWarning } from '../../repository/backends/oss/credentials.js';
import { Signer, sha256Hex } from '../../repository/backends/oss/signature.js';
import { Transport } from '../../repository/backends/oss/transport.js';

describe('bucket addresses', () => {
  it.each([
    ['s3://b-1/a//b/', {}, 'b-1.s3.eu-west-1.amazonaws.com', '/a/b/key'],
    ['s3://b-1', { s3Region: 'cn-north-1' }, 'b-1.s3.cn-north-1.amazonaws.com.cn', '/key'],
    ['s3://b.1/a', {}, 's3.eu-west-1.amazonaws.com', '/b.1/a/key'],
    ['s3://b-1/a', { s3Endpoint: 'http://127.0.0.1:9000' }, '127.0.0.1:9000', '/b-1/a/key'],
    ['s3://b-1/a', { s3Endpoint: 'http://[::1]:9000/' }, '[::1]:9000', '/b-1/a/key'],
    ['s3://b-1/a', { s3Endpoint: 'http://localhost:9000' }, 'localhost:9000', '/b-1/a/key'],
    ['s3://b-1/a', { s3Endpoint: 'https://s3.example' }, 'b-1.s3.example', '/a/key'],
    ['s3://b-1/a', { s3Endpoint: 'https://s3.example', s3Addressing: 'path' }, 's3.example', '/b-1/a/key'],
  ])('finds a key of %s with %j', (location, settings, host, path) => {
    const address = parseBucketAddress(location, { s3Region: 'eu-west-1', ...settings });
    expect(objectTarget(address, 'key')).toEqual({ host, path });
  });

  it.each([
    ['s3://', {}],
    ['s3://id:hunter2@bucket/a', {}],
    ['s3://bucket/a/../b', {}],
    [`s3://bucket/${'a'.repeat(600)}`, {}],
    ['s3://bucket', { s3Region: undefined }],
    ['s3://bucket', { s3Region: 'hunter2.example/' }],
    ['s3://bucket', { s3Endpoint: 'localhost:9000' }],
    ['s3://bucket', { s3Endpoint: 'http://id:hunter2@localhost' }],
    ['s3://bucket', { s3Endpoint: 'http://localhost/bucket?key=hunter2' }],
  ])('refuses %s with %j, and quotes no secret', (location, settings) => {
    expect(() => parseBucketAddress(location, { s3Region: 'eu-west-1', ...settings })).toThrow(
      expect.objectContaining({ kind: 'bad-input', message: expect.not.stringContaining('hunter2') }),
    );
  });
});

it.each(['ENOTFOUND', 'ERR_TLS_CERT_ALTNAME_INVALID'])(
  'suggests path addressing when a bucket host gives %s',
  (code) => {
    const hintFor = (s3Addressing?: 'path') => {
      const address = parseBucketAddress('s3://b-1', { s3Region: 'a', s3Endpoint: 'https://s3.example', s3Addressing });
      return new Transport(address).failure(Object.assign(new Error(code), { code })).failure.hint;
    };
    expect(hintFor()).toContain('--s3-addressing path');
    expect(hintFor('path')).not.toContain('--s3-addressing');
  },
);

it('signs any request as the AWS SDK does', async () => {
  silenceSdkVersionWarning();
  const region = 'eu-west-1';
  const address = parseBucketAddress('s3://bucket/prefix', { s3Region: region });
  const signer = new Signer(region);
  const word = fc.stringMatching(/^[A-Za-z0-9/+=]{1,40}$/);
  const cases = fc.record({
    method: fc.constantFrom('GET', 'PUT', 'DELETE'),
    key: fc.string({ unit: 'grapheme' }),
    credentials: fc.record({
      accessKeyId: word,
      secretAccessKey: word,
      sessionToken: fc.option(word, { nil: undefined }),
    }),
    nowMs: fc.integer({ min: 0, max: 4e12 }),
  });
  await fc.assert(
    fc.asyncProperty(cases, async ({ method, key, credentials, nowMs }) => {
      const { host, path } = objectTarget(address, key);
      const headers = { host, range: 'bytes=0-9', 'if-match': '"a"' };
      const sha256 = sha256Hex(key);
      const sdkSigner = await new S3Client({ region, credentials: { ...credentials } }).config.signer();
      const theirs = await sdkSigner.sign(
        { method, protocol: 'https:', hostname: host, path, headers: { ...headers, 'x-amz-content-sha256': sha256 } },
        { signingDate: new Date(nowMs) },
      );
      expect(signer.sign({ method, path, headers, sha256 }, credentials, nowMs)).toEqual(theirs.headers);
    }),
    { seed: 1, numRuns: 50 },
  );
});
