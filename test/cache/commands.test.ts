import { once } from 'node:events';
import { existsSync, renameSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, it } from 'vitest';
import { describeHotSet, storeHotSet } from '../../cache/index.js';
import { KiB, MiB, parseReference } from '../../core/index.js';
import { resolveSnapshot } from '../../repository/index.js';
import { commandLine } from '../support/cli.js';
import { bytesInUse } from '../support/disk-blocks.js';
import { randomFaults } from '../support/fault-proxy.js';
import { commitDisk, folderRepository } from '../support/histories.js';
import { hasMinio, startMinio } from '../support/minio.js';
import { proxyTo } from '../support/oss.js';
import { scratchDir, seededBytes } from '../support/scratch.js';
import { filesUnder, flipBit, openNode, scattered } from './fixture.js';

async function setUp(bytes: number, environment = {}) {
  const repository = folderRepository();
  const disk = seededBytes('disk', bytes);
  const record = await commitDisk(repository, 'app', disk);
  const home = scratchDir();
  const { location } = repository.backend;
  const cli = commandLine(home, { SNAPYARD_REPO: location, ...environment });
  return { repository, disk, record, home, cli, packs: join(location, 'packs'), cacheDir: join(home, 'cache') };
}

describe('cat, pull and cache', () => {
  it('writes a range, cut short at the end, and refuses bad input', async () => {
    const { cli, disk } = await setUp(MiB + 5);
    expect((await cli.ok('cat', 'app', 'disk', '--offset', '1023K', '--length', '1M')).bytes).toEqual(
      disk.subarray(1023 * KiB),
    );
    expect((await cli.ok('cat', 'app', 'disk', '--offset', '2M')).bytes).toHaveLength(0);
    expect(await cli.run('cat', 'app', 'memory')).toMatchObject({ status: 3, stdout: '' });
    expect(await cli.run('cat', 'app', 'disk', '--length', '-1')).toMatchObject({ status: 2, stdout: '' });
  });

  it('pulls, lists, serves without the packs, and clears only its own files', async () => {
    const { cli, disk, record, repository, packs, cacheDir } = await setUp(4 * MiB);
    expect(await cli.json('cache', 'ls')).toEqual([]);
    await storeHotSet(openNode(repository).cache, record, scattered(50, 1024));
    expect((await cli.json('pull', 'app', '--hot')).fetchedBytes).toBeLessThan(300 * KiB);
    expect(await cli.json('cache', 'ls')).toMatchObject([
      { id: record.id, names: ['app:latest'], hot: true, complete: false },
    ]);
    expect(await cli.json('pull', 'app')).toMatchObject({ id: record.id, complete: true });
    const stats = await cli.json('cache', 'stats');
    expect(stats.kinds.frame.count).toBe(64);
    expect(stats.usedBytes).toBeGreaterThan(4 * MiB);

    renameSync(packs, `${packs}.away`);
    expect((await cli.ok('cat', 'app', 'disk')).bytes.equals(disk)).toBe(true);
    writeFileSync(join(cacheDir, 'other'), '');
    expect((await cli.json('cache', 'clear')).freedBytes).toBeGreaterThan(4 * MiB);
    expect(existsSync(join(cacheDir, 'other'))).toBe(true);
    expect(await cli.run('cat', 'app', 'disk')).toMatchObject({ status: 5, stdout: '' });
  });

  it('says when a pull does not fit, and fails on a damaged pack', async () => {
    const { cli, packs } = await setUp(4 * MiB);
    const tight = await cli.ok('pull', 'app', '--json', '--cache-size', '2M');
    expect(JSON.parse(tight.stdout).complete).toBe(false);
    expect(tight.stderr).toMatch(/Only part of it fits/);
    flipBit(filesUnder(packs)[0]!, (length) => length - 1);
    expect((await cli.run('pull', 'app')).status).toBe(5);
  });

  it("gives an imported child its parent's hot set", async () => {
    const { cli, disk, record, repository, home } = await setUp(MiB);
    await storeHotSet(openNode(repository).cache, record, scattered(50, 256));
    writeFileSync(join(home, 'next'), disk.fill(1, 0, 10));
    await cli.ok('import', '--name', 'next', '--parent', 'app', '--disk-file', join(home, 'next'));
    const child = await resolveSnapshot(repository, parseReference('next'));
    expect(await describeHotSet(repository, child)).toMatchObject({ pages: 50, bases: [{ id: record.id }] });
  });

  it('keeps its bound while processes share it and are killed, and can then be deleted', async () => {
    const { cli, disk, cacheDir } = await setUp(20 * MiB, { SNAPYARD_CACHE_SIZE: '2M' });
    let mostBytes = 0;
    const sampling = setInterval(() => {
      mostBytes = Math.max(mostBytes, bytesInUse(cacheDir));
    }, 5);
    const killed = async () => {
      const child = cli.start('cat', 'app', 'disk');
      child.stdout.once('data', () => child.kill('SIGKILL'));
      await once(child, 'exit');
    };
    const whole = async () => expect((await cli.ok('cat', 'app', 'disk')).bytes.equals(disk)).toBe(true);
    await Promise.all([whole(), whole(), killed(), killed()]).finally(() => clearInterval(sampling));
    expect(mostBytes).toBeGreaterThan(MiB);
    expect(mostBytes).toBeLessThanOrEqual(2.2 * MiB);
    rmSync(cacheDir, { recursive: true });
    await whole();
    expect(bytesInUse(cacheDir)).toBeLessThanOrEqual(2 * MiB);
  });

  it.runIf(hasMinio())('reads from s3:// in few requests, and pulls right bytes through a faulty link', async () => {
    await using server = await startMinio();
    const proxy = await proxyTo(server);
    const { cli, disk, record, repository } = await setUp(8 * MiB, server.environment());
    await storeHotSet(openNode(repository).cache, record, scattered(200, 2048));
    const location = server.newLocation();
    await cli.ok('copy', 'app', '--to', location);
    const remote = commandLine(scratchDir(), { ...server.environment(proxy.endpoint), SNAPYARD_REPO: location });

    proxy.delayMs = 30;
    await remote.ok('cat', 'app', 'disk', '--offset', '5M', '--length', '4K');
    expect(proxy.requestsInARow).toBeLessThanOrEqual(4);
    expect(proxy.requests.filter(({ isList }) => isList)).toEqual([]);
    proxy.delayMs = 0;
    proxy.faultFor = randomFaults(0.3);
    await remote.ok('pull', 'app');
    proxy.faultFor = ({ path }) => (/packs|maps/.test(path) ? { status: 403, code: 'AccessDenied' } : undefined);
    expect((await remote.ok('cat', 'app', 'disk')).bytes.equals(disk)).toBe(true);
  });
});
