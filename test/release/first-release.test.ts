// The real 0.1.0, built from its commit, beside this release.
import { execFileSync, spawn, spawnSync } from 'node:child_process';
import { once } from 'node:events';
import { mkdtempSync, rmSync, symlinkSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { buffer } from 'node:stream/consumers';
import { afterAll, beforeAll, describe, expect, it, onTestFinished } from 'vitest';
import { Cleanup, collect, Gate, KiB, loadSettings, packagePath, parseRefName, realWorld } from '../../core/index.js';
import {
  check,
  DEFAULT_TIMING,
  openRepository,
  prune,
  Repository,
  removeName,
  resolveSnapshot,
  upgrade,
} from '../../repository/index.js';
import { commandLine } from '../support/cli.js';
import { FaultProxy } from '../support/fault-proxy.js';
import { commitDisk, partBytes } from '../support/histories.js';
import { hasMinio, type S3Server, startMinio } from '../support/minio.js';
import { commitLike, withInsertion } from '../support/near-duplicates.js';
import { scratchDir, seededBytes } from '../support/scratch.js';

const COMMIT = 'ff5920a';
const BASE = seededBytes(1, 256 * KiB);
const TWIN = withInsertion(BASE, 'edit');

const hasCommit = spawnSync('git', ['-C', packagePath('.'), 'cat-file', '-e', COMMIT]).status === 0;
if (!hasCommit) console.warn(`This clone lacks ${COMMIT}, so the tests with 0.1.0 are skipped.`);

describe.runIf(hasCommit && hasMinio())('release 0.1.0', () => {
  const cleanup = new Cleanup();
  let [folder, server] = ['', undefined as S3Server];
  beforeAll(async () => {
    folder = mkdtempSync(join(tmpdir(), 'snapyard-first-release-'));
    cleanup.defer(() => rmSync(folder, { recursive: true }));
    execFileSync('sh', ['-c', 'git -C "$1" archive "$2" | tar -x -C "$3"', 'sh', packagePath('.'), COMMIT, folder]);
    // This release's packages, since its own would take minutes to install.
    symlinkSync(packagePath('node_modules'), join(folder, 'node_modules'));
    execFileSync(process.execPath, ['scripts/build.mjs', '--no-types'], { cwd: folder });
    server = cleanup.use(await startMinio());
    Object.assign(process.env, server.environment());
  });
  afterAll(() => cleanup[Symbol.asyncDispose]());

  async function setUp() {
    const [home, repo, proxy] = [scratchDir(), server.newLocation(), await FaultProxy.start(server.endpoint)];
    onTestFinished(() => proxy[Symbol.asyncDispose]());
    const { env } = commandLine(home, { ...server.environment(proxy.endpoint), SNAPYARD_REPO: repo });
    const { backend } = await openRepository(loadSettings({ repo }, { ...server.environment(), SNAPYARD_HOME: home }));
    onTestFinished(() => backend[Symbol.asyncDispose]());
    const repository = new Repository(backend, realWorld, {
      ...DEFAULT_TIMING,
      heartbeatMs: 300,
      markerExpiryMs: 2000,
    });

    function start(...args: string[]) {
      const child = spawn(process.execPath, [join(folder, 'dist/snapyard.js'), ...args], { env });
      onTestFinished(() => void child.kill('SIGKILL'));
      const ended = Promise.all([buffer(child.stdout), buffer(child.stderr), once(child, 'close')]);
      return {
        child,
        ended: ended.then(([bytes, errors, [status]]) => ({ bytes, stderr: errors.toString(), status })),
      };
    }
    const old = (...args: string[]) => start(...args).ended;
    function importing(name: string, disk: Buffer) {
      writeFileSync(join(home, name), disk);
      return ['import', '--name', name, '--disk-file', join(home, name)];
    }
    /** Gives a function that lets it go on, and waits for its end. */
    async function stopAt(request: RegExp, ...args: string[]) {
      const [{ child, ended }, stopped] = [start(...args), new Gate()];
      proxy.faultFor = ({ method, path }) => {
        if (!request.test(`${method} ${path}`)) return undefined;
        proxy.faultFor = () => undefined;
        child.kill('SIGSTOP');
        stopped.open();
        return 'reset';
      };
      await Promise.race([
        stopped.wait(),
        ended.then(({ stderr }) => Promise.reject(new Error(`It ended: ${stderr}`))),
      ]);
      return () => child.kill('SIGCONT') && ended;
    }
    const contents = async (pattern: RegExp) =>
      (await collect(backend.list('')))
        .filter(({ key }) => pattern.test(key))
        .map(({ key, size, modifiedMs }) => [key, size, modifiedMs]);
    const read = async (name: string) => partBytes(repository, await resolveSnapshot(repository, parseRefName(name)));
    expect(await old(...importing('base', BASE))).toMatchObject({ status: 0 });
    return {
      repository,
      old,
      importing,
      stopAt,
      contents,
      read,
      base: await resolveSnapshot(repository, parseRefName('base')),
    };
  }

  it('works beside this release until the upgrade, and is refused after it', async () => {
    const { repository, old, importing, contents, read, base } = await setUp();
    await commitLike(repository, 'twin', TWIN, base);
    await removeName(repository, parseRefName('base'));
    expect(await old('prune', '--grace', '0s')).toMatchObject({ status: 0 });
    expect((await old('cat', 'twin', 'disk')).bytes.equals(TWIN)).toBe(true);
    await commitDisk(repository, 'twin', BASE);
    expect(await prune(repository, { graceMs: 0 })).toMatchObject({ snapshots: 1 });
    expect(await old('check', '--read-data')).toMatchObject({ status: 0 });

    expect(await upgrade(repository)).toEqual({ from: 1, to: 2 });
    const before = await contents(/./);
    for (const args of [importing('late', TWIN), ['prune', '--grace', '0s'], ['rm', 'twin']])
      expect(await old(...args)).toMatchObject({ status: 6, stderr: expect.stringContaining('Upgrade snapyard') });
    expect(await contents(/./)).toEqual(before);
    expect((await read('twin')).equals(BASE)).toBe(true);
  });

  it.each([
    ['before it opened its round', /^PUT .*round\.cell/],
    ['before its verdict', /^GET .*\.list$/],
    ['in the middle of its deletions', /^GET .*packs\//],
  ])('deletes nothing after the upgrade when it was stopped %s', async (_, request) => {
    const { repository, stopAt, contents, read, base } = await setUp();
    await removeName(repository, parseRefName('base'));
    const goOn = await stopAt(request, 'prune', '--grace', '0s');
    await upgrade(repository);
    // Whatever is left of what it condemned is now a base, and so is a pack that nothing else keeps.
    await commitLike(repository, 'twin', TWIN, base);
    const other = await commitDisk(repository, 'other', seededBytes(2, 256 * KiB));
    await commitLike(repository, 'other', withInsertion(seededBytes(2, 256 * KiB), 'edit'), other);
    const data = /^(packs|maps|snapshots|refs|round\.)/;
    const before = await contents(data);
    expect(await goOn()).toMatchObject({ status: 6, stderr: expect.stringContaining('Upgrade snapyard') });
    expect(await contents(data)).toEqual(before);
    expect((await read('twin')).equals(TWIN)).toBe(true);
    expect((await check(repository, { readShare: 1 })).objects).toEqual([]);
  });

  it.each([
    ['while it stored pages', /^PUT .*packs\//],
    ['just before it wrote its name', /^PUT .*refs\//],
  ])('commits nothing after the upgrade when it was stopped %s', async (_, request) => {
    const { repository, importing, stopAt, read } = await setUp();
    const goOn = await stopAt(request, ...importing('late', TWIN));
    await upgrade(repository);
    expect(await goOn()).toMatchObject({ status: 6, stderr: expect.stringContaining('Upgrade snapyard') });
    await expect(read('late')).rejects.toMatchObject({ code: 'name-not-found' });
  });
});
