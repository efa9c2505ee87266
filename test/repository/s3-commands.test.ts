import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { AssumeRoleProvider } from 'minio/dist/esm/AssumeRoleProvider.mjs';
import { afterAll, beforeAll, describe, expect, it } from 'vitest';
import { collect, KiB, MiB, packagePath } from '../../core/index.js';
import { commandLine } from '../support/cli.js';
import { randomFaults } from '../support/fault-proxy.js';
import { freePort, hasMinio, type S3Server, startMinio } from '../support/minio.js';
import { prefixOf, proxyTo } from '../support/oss.js';
import { scratchDir, seededBytes } from '../support/scratch.js';

describe.runIf(hasMinio())('commands on s3://', () => {
  let server: S3Server;
  beforeAll(async () => {
    server = await startMinio();
  });
  afterAll(() => server[Symbol.asyncDispose]());

  function setUp(location = server.newLocation()) {
    const folder = scratchDir();
    const node = (environment: Record<string, string> = {}) =>
      commandLine(join(folder, 'home'), { ...server.environment(), SNAPYARD_REPO: location, ...environment });
    const file = (name: string, bytes: Buffer) => {
      writeFileSync(join(folder, name), bytes);
      return join(folder, name);
    };
    const exported = async (ref: string, cli = node()) => {
      await cli.ok('export', ref, '--disk-file', join(folder, 'out'));
      return readFileSync(join(folder, 'out'));
    };
    return { location, folder, node, file, exported };
  }

  /** Credentials that MinIO limits to a policy. */
  async function limitedTo(policy: object) {
    const { accessKeyId: accessKey, secretAccessKey: secretKey } = server.credentials;
    const options = { stsEndpoint: server.endpoint, region: server.region, accessKey, secretKey };
    const limited = await new AssumeRoleProvider({ ...options, policy: JSON.stringify(policy) }).getCredentials();
    return {
      AWS_ACCESS_KEY_ID: limited.accessKey,
      AWS_SECRET_ACCESS_KEY: limited.secretKey,
      AWS_SESSION_TOKEN: limited.sessionToken,
    };
  }

  it('exports the right bytes with a fifth of all replies failed, cut or corrupted', async () => {
    const { node, file, exported } = setUp();
    const disk = seededBytes(1, 24 * MiB);
    await node().ok('import', '--name', 'app', '--disk-file', file('disk', disk));
    for (let at = 0; at < disk.length; at += 640 * KiB) seededBytes(at, 64 * KiB).copy(disk, at);
    const proxy = await proxyTo(server);
    proxy.faultFor = randomFaults(0.2);
    const faulty = node(server.environment(proxy.endpoint));
    const { id } = await faulty.json('import', '--name', 'app', '--parent', 'app', '--disk-file', file('disk', disk));
    proxy.resetCounts();
    for (const ref of ['app', id, 'app']) expect((await exported(ref, faulty)).equals(disk)).toBe(true);
    expect(proxy.requests.filter(({ fault }) => fault).length).toBeGreaterThan(3);
  });

  it('leaves one whole snapshot under a name that eight writers race on', async () => {
    const { location, node, file, exported } = setUp();
    const disks = Array.from({ length: 8 }, (_, n) => seededBytes(n, 200 * KiB));
    const results = await Promise.all(
      disks.map((disk, n) => node().json('import', '--name', 'app', '--disk-file', file(`disk-${n}`, disk))),
    );
    const [ref, ...others] = await node().json('ls');
    expect(others).toEqual([]);
    expect((await exported('app')).equals(disks[results.findIndex(({ id }) => id === ref.id)]!)).toBe(true);
    const stored = await collect(server.client.listObjectsV2(server.bucket, prefixOf(location), true));
    expect(stored.filter(({ name }) => /\/(commits|leases)\//.test(name))).toEqual([]);
  });

  it('works under the policies in docs/s3.md, and no further', async () => {
    const page = readFileSync(packagePath('docs/s3.md'), 'utf8');
    const policies = [...page.matchAll(/```json\n(.*?)```/gs)].map(([, json]) => JSON.parse(json!));
    const readOnlyPolicy = { ...policies[0], Statement: policies[0].Statement.slice(0, -1) };
    const { node, file, exported, folder } = setUp(`s3://${server.bucket}/fleet`);
    const [reader, writer, collector, readOnly] = (await Promise.all([...policies, readOnlyPolicy].map(limitedTo))).map(
      node,
    );
    const disk = seededBytes(2, 200 * KiB);
    const importing = ['import', '--name', 'app', '--disk-file', file('disk', disk)];

    for (const args of [importing, ['tag', 'app', 'app:v1'], ['rm', 'app']]) await writer.ok(...args);
    expect(await collect(server.client.listObjectsV2(server.bucket, 'fleet/commits/', true))).toEqual([]);
    expect(await reader.json('ls')).toMatchObject([{ name: 'app', tag: 'v1' }]);
    const exporting = ['export', 'app:v1', '--disk-file', join(folder, 'out')];
    expect((await reader.ok(...exporting)).stderr).toBe('');
    expect((await readOnly.ok(...exporting)).stderr).toMatch(/^warning: .*no lease.*\n$/);
    expect((await exported('app:v1', readOnly)).equals(disk)).toBe(true);
    expect(await reader.run(...importing)).toMatchObject({
      status: 6,
      stderr: expect.stringContaining('may not write'),
    });
    for (const args of [['inspect', 'app:v1'], ['du'], ['diff', 'app:v1', 'app:v1']]) await reader.ok(...args);

    // Half of the pack dies, so prune has both to delete and to compact.
    const half = disk.subarray(0, 100 * KiB);
    await writer.ok('import', '--name', 'app:v1', '--parent', 'app:v1', '--disk-file', file('half', half));
    expect((await writer.run('prune', '--grace', '0s')).status).toBe(6);
    await collector.ok('prune', '--grace', '0s');
    expect((await reader.json('du')).storedBytes).toBeLessThan(120 * KiB);
    expect((await exported('app:v1', reader)).equals(half)).toBe(true);
  });

  it("takes credentials from a profile, through the SDK's chain", async () => {
    const { node, file } = setUp();
    const { accessKeyId, secretAccessKey } = server.credentials;
    const profile = `[fleet]\naws_access_key_id=${accessKeyId}\naws_secret_access_key=${secretAccessKey}\n`;
    const cli = node({
      AWS_ACCESS_KEY_ID: '',
      AWS_SECRET_ACCESS_KEY: '',
      AWS_SHARED_CREDENTIALS_FILE: file('credentials', Buffer.from(profile)),
    });
    const { stdout, stderr } = await cli.ok('ls', '--json', '--s3-profile', 'fleet');
    // The SDK adds no warning of its own.
    expect([stdout, stderr]).toEqual([
      '[]\n',
      expect.stringMatching(/^warning: There is no repository at \S+ yet\.\n$/),
    ]);
  });

  it('gives each mistake its own message and exit code, and shows no secret', async () => {
    const { node, file } = setUp();
    const careless = await proxyTo(server);
    careless.faultFor = ({ headers }) => (headers['if-none-match'] ? { status: 200, code: '' } : undefined);
    const [empty, disk] = [file('empty', Buffer.alloc(0)), file('disk', seededBytes(3, KiB))];
    const lateClock = file('clock.cjs', Buffer.from('const now = Date.now; Date.now = () => now() - 3600_000;'));
    const noProfiles = { AWS_SHARED_CREDENTIALS_FILE: empty, AWS_CONFIG_FILE: empty };
    const mistakes: Array<[Record<string, string>, number, RegExp]> = [
      [{ SNAPYARD_S3_ENDPOINT: `http://127.0.0.1:${await freePort()}` }, 6, /cannot be reached.*ECONNREFUSED/],
      [{ SNAPYARD_S3_REGION: '', AWS_REGION: '' }, 2, /needs a region/],
      [{ SNAPYARD_S3_REGION: 'eu-west-1' }, 2, /not in the region eu-west-1.*\n.*us-east-1/],
      [{ SNAPYARD_REPO: 's3://no-such-bucket/a' }, 3, /no bucket no-such-bucket/],
      [{ AWS_SECRET_ACCESS_KEY: 'hunter2' }, 6, /does not accept these credentials/],
      [{ AWS_ACCESS_KEY_ID: 'nobody', AWS_SESSION_TOKEN: 'hunter2' }, 6, /does not accept these credentials/],
      [{ AWS_ACCESS_KEY_ID: '', ...noProfiles }, 6, /No S3 credentials/],
      [{ NODE_OPTIONS: `--require ${lateClock}` }, 6, /clock/],
      [{ SNAPYARD_S3_ENDPOINT: server.endpoint.replace('http', 'https') }, 6, /No secure connection/],
      [{ SNAPYARD_S3_ENDPOINT: careless.endpoint }, 6, /no conditional writes.*\n.*--single-writer/],
    ];
    const args = ['import', '--name', 'app', '--disk-file', disk, '--json', '--log-level', 'debug'];
    await Promise.all(
      mistakes.map(async ([environment, status, message]) => {
        const result = await node(environment).run(...args);
        expect(result).toMatchObject({ status, stdout: '' });
        expect(result.stderr.split('\n').slice(-3).join('\n')).toMatch(message);
        expect(result.stderr).not.toMatch(new RegExp(`hunter2|${server.credentials.secretAccessKey}`));
      }),
    );
  });
});
