import { join } from 'node:path';
import { buffer } from 'node:stream/consumers';
import { afterAll, beforeAll, describe, expect, it } from 'vitest';
import { collect, findProgram, forEachConcurrent, KiB } from '../../core/index.js';
import { PosixBackend } from '../../repository/backends/posix/posix-backend.js';
import { AlibabaMock } from '../support/alibaba-mock.js';
import { randomFaults } from '../support/fault-proxy.js';
import { hasMinio, type S3Server, startMinio, startSeaweed } from '../support/minio.js';
import { ossBackend, prefixOf, proxyTo, type Store } from '../support/oss.js';
import { scratchDir, seededBytes } from '../support/scratch.js';
import { backendContract, keysOf, text } from './backend-contract.js';

/** Gives a function that gives the server, while a test runs. */
function bucketContract<Server extends Store>(start: () => Promise<Server>): () => Server {
  let server: Server;
  beforeAll(async () => {
    server = await start();
  });
  afterAll(() => server[Symbol.asyncDispose]());

  backendContract(async () => {
    const location = server.newLocation();
    return () => ossBackend(server, location);
  });

  describe('with a fifth of all replies failed, lost or cut', () => {
    let seed = 0;
    backendContract(async () => {
      const location = server.newLocation();
      const proxy = await proxyTo(server);
      proxy.faultFor = randomFaults(0.2, seed++, ['fail', 'reset', 'lose-reply', 'cut']);
      return () => ossBackend(server, location, { s3Endpoint: proxy.endpoint });
    });
  });
  return () => server;
}

function ossContract(start: () => Promise<S3Server>): void {
  const started = bucketContract(start);

  it('agrees with another client, under a prefix that needs escaping', async () => {
    const server = started();
    const location = `${server.newLocation()}/sp ace+ü(1)&%41*`;
    const backend = ossBackend(server, location);
    await backend.put('ours', text('by us'));
    await server.client.putObject(server.bucket, `${prefixOf(location)}theirs`, 'by them');
    expect(await buffer(await server.client.getObject(server.bucket, `${prefixOf(location)}ours`))).toEqual(
      text('by us'),
    );
    expect(await backend.get('theirs')).toEqual(text('by them'));
    expect(await keysOf(backend, '')).toEqual(['ours', 'theirs']);
  });

  it('puts a large object in several parts', async () => {
    const server = started();
    const backend = ossBackend(server);
    const bytes = seededBytes(4, 65 * KiB * KiB);
    await backend.put('large', bytes);
    const key = `${prefixOf(backend.location)}large`;
    expect((await server.client.statObject(server.bucket, key)).etag).toMatch(/-5$/);
    expect((await buffer(await server.client.getObject(server.bucket, key))).equals(bytes)).toBe(true);
    expect(await collect(backend.listStaged())).toEqual([]);
  });

  it('lists and deletes more keys than fit in one request', async () => {
    const server = started();
    const backend = ossBackend(server);
    const keys = Array.from({ length: 1010 }, (_, n) => `k/${n % 7}/${n}`).sort();
    await forEachConcurrent(keys, 16, (key) => backend.put(key, text('x')));
    expect(await keysOf(backend, 'k/')).toEqual(keys);
    await backend.delete(keys);
    expect(await collect(server.client.listObjectsV2(server.bucket, prefixOf(backend.location), true))).toEqual([]);
  });
}

describe('posix_fs', () => {
  backendContract(async () => {
    const root = join(scratchDir(), 'repository');
    return () => new PosixBackend(root);
  });
});

describe.runIf(hasMinio())('oss on MinIO', () => ossContract(startMinio));

describe('oss on a mock of Alibaba OSS', () => void bucketContract(AlibabaMock.start));

if (findProgram('weed')) describe('oss on SeaweedFS', () => ossContract(startSeaweed));
