import { execFileSync, spawnSync } from 'node:child_process';
import { randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { existsSync, readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, it, vi } from 'vitest';
import { MiB } from '../../core/index.js';
import { ociDigest } from '../../formats/index.js';
import { commandLine, PROGRAM } from '../support/cli.js';
import { canMountDisks, diskTree } from '../support/disk-tree.js';
import { blobPath, file, tar, writeLayout } from '../support/images.js';
import { scratchDir, seededBytes } from '../support/scratch.js';
import { filesUnder, flipBit } from '../support/stored-files.js';
import { savedAs } from './build-disk.js';
import { writeFiles } from './build-recipe.js';

const plain = tar([file('etc/a', 'hello')]);

function setUp() {
  const home = scratchDir();
  const staging = join(home, 'state/staging');
  const staged = () => (existsSync(staging) ? readdirSync(staging) : []);
  return { home, staged, ...commandLine(home) };
}

describe.runIf(canMountDisks())('build --no-boot', () => {
  it("commits the image's tree and settings, and the same bytes in another repository", async () => {
    const config = { Env: ['A=b'], User: '7:8', WorkingDir: '/etc', Labels: { team: 'x' } };
    const layout = writeLayout(scratchDir(), [{ stored: plain, plain }], config);
    const disks = [];
    for (const { home, json, ok, staged } of [setUp(), setUp()]) {
      const built = await json('build', layout, '--name', 'app:v1', '--no-boot', '--disk-size', '16M');
      expect(built).toMatchObject({ name: 'app', tag: 'v1' });
      expect(await json('inspect', 'app:v1')).toMatchObject({
        id: built.id,
        parent: null,
        parts: { disk: { size: 16 * MiB } },
        image: { env: ['A=b'], user: '7:8', workingDir: '/etc' },
        labels: { team: 'x' },
      });
      expect(staged()).toEqual([]);
      await ok('export', 'app:v1', '--disk-file', join(home, 'disk'));
      disks.push(join(home, 'disk'));
    }
    expect(diskTree(disks[0]!)['etc/a']).toMatchObject({ text: 'hello' });
    expect(readFileSync(disks[0]!).equals(readFileSync(disks[1]!))).toBe(true);
  });

  it('reads no layer of an image that it has built before, unless told to', async () => {
    const { ok, run } = setUp();
    const layout = writeLayout(scratchDir(), [{ stored: plain, plain }]);
    await ok('build', layout, '--name', 'first', '--no-boot');
    writeFileSync(blobPath(layout, ociDigest(plain)), tar([file('etc/a', 'HELLO')]));
    await ok('build', layout, '--name', 'second', '--no-boot');
    const uncached = await run('build', layout, '--name', 'third', '--no-boot', '--no-cache');
    expect(uncached).toMatchObject({ status: 2, stderr: expect.stringContaining('digest') });
  });

  it('publishes nothing and leaves no staging after bad input', async () => {
    const { run, json, staged } = setUp();
    const layout = writeLayout(scratchDir(), [{ stored: plain, plain }]);
    const cases: Array<[string[], number, string]> = [
      [[savedAs('cut.tar', plain.subarray(0, 514))], 2, 'cut off'],
      [[layout, '--platform', 'linux/s390x'], 2, 'no image for linux/s390x'],
      [[layout, '--name', 'Upper'], 2, 'not a valid name'],
      [[layout, '--name', 'build-cache/run'], 2, 'step cache'],
      [[layout, '--disk-size', '1M'], 2, 'at least 6 MiB'],
      [[`${layout}/absent.tar`], 3, 'does not exist'],
    ];
    for (const [args, status, words] of cases) {
      const result = await run('build', '--name', 'app', '--no-boot', ...args);
      expect(result).toMatchObject({ status, stdout: '', stderr: expect.stringContaining(words) });
      expect(staged()).toEqual([]);
    }
    expect(await json('ls')).toEqual([]);
  });

  it('says so when the disk is full, and leaves it empty', () => {
    const { home, env } = setUp();
    const source = savedAs('big.tar', tar([file('etc/big', seededBytes(1, 4 * MiB))]));
    const script = 'mount -t tmpfs -o size=2m none "$0"; "$@"; echo "exit $?"; find "$0/state" -type f';
    const build = [process.execPath, PROGRAM, 'build', source, '--name', 'app', '--no-boot'];
    const { stdout, stderr } = spawnSync('unshare', ['-m', 'sh', '-c', script, home, ...build], {
      env,
      timeout: 60_000,
    });
    expect(stdout.toString()).toBe('exit 6\n');
    expect(stderr.toString()).toContain('No space is left');
  });

  it("sweeps a dead build's staging, and leaves a live one's alone", async () => {
    const { home, start, ok, staged } = setUp();
    const pipe = join(home, 'pipe');
    execFileSync('mkfifo', [pipe]);
    const stalled = start('build', pipe, '--name', 'stalled', '--no-boot');
    await vi.waitFor(() => expect(staged()).toHaveLength(1), 20_000);
    const source = savedAs('root.tar', plain);
    await ok('build', source, '--name', 'app', '--no-boot');
    expect(staged()).toHaveLength(1);
    stalled.kill('SIGKILL');
    await once(stalled, 'close');
    await ok('build', source, '--name', 'app', '--no-boot');
    expect(staged()).toEqual([]);
  });
});

it.each(['packs', 'refs/build-cache'])(
  'builds afresh after repair, when %s of a cached step is damaged',
  async (prefix) => {
    const home = scratchDir();
    const { run, ok } = commandLine(home);
    const root = writeFiles(scratchDir(), { 'etc/data': randomBytes(200_000) });
    const build = () => ok('build', root, '--name', 'app', '--no-boot', '--disk-size', '16M');
    const folder = join(home, 'repository');
    await build();
    const path = filesUnder(folder).find((each) => each.startsWith(prefix) && !each.includes('/head.'))!;
    flipBit(join(folder, path), prefix === 'packs' ? 100_000 : 20);
    await run('check', '--repair');
    await build();
    await ok('prune', '--grace', '0s');
    await ok('check', '--read-data');
  },
);

it('points out a Dockerfile that was not asked for, and takes a missing archive for no image name', async () => {
  const { run, ok } = commandLine(scratchDir());
  const flags = ['--name', 'app', '--no-boot', '--disk-size', '16M'];
  const context = writeFiles(scratchDir(), { Dockerfile: 'FROM scratch' });
  expect((await ok('build', context, ...flags)).stderr).toContain(`-f ${context}/Dockerfile`);
  expect(await run('build', 'rootfs.tar.xz', ...flags)).toMatchObject({
    status: 3,
    stderr: expect.stringContaining('does not exist'),
  });
});

it("reads a disk's many folders side by side without a warning from Node", async () => {
  const folders = Array.from({ length: 300 }, (_, index) => file(`usr/${index}/file`));
  const context = writeFiles(scratchDir(), {
    'base.tar': tar(folders),
    Dockerfile: 'FROM ./base.tar\nCOPY --from=./base.tar usr/1 /',
  });
  const { ok } = commandLine(scratchDir(), { NODE_REDIRECT_WARNINGS: '' });
  const { stderr } = await ok('build', '-f', join(context, 'Dockerfile'), context, '--name', 'app', '--no-boot');
  expect(stderr).not.toContain('Warning');
});
