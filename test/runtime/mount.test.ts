import { execFileSync, spawn, spawnSync } from 'node:child_process';
import { once } from 'node:events';
import * as fs from 'node:fs';
import { readFile } from 'node:fs/promises';
import { join } from 'node:path';
import { text } from 'node:stream/consumers';
import { setTimeout as delay } from 'node:timers/promises';
import { describe, expect, it, onTestFinished, vi } from 'vitest';
import { describeHotSet } from '../../cache/index.js';
import { dataRanges, KiB, loadSettings, MiB, packagePath, parseReference } from '../../core/index.js';
import { openRepository, resolveSnapshot } from '../../repository/index.js';
import { adviceFor, Mount } from '../../runtime/transport/mount.js';
import { commandLine } from '../support/cli.js';
import { hasPrograms, hasRoot } from '../support/requirements.js';
import { scratchDir, seededBytes } from '../support/scratch.js';
import { childrenOf, mountsUnder } from './test-template.js';

const MEMORY = seededBytes('memory', 2 * MiB);
const DISK = Buffer.concat([seededBytes('disk', MiB), Buffer.alloc(2 * MiB), seededBytes('tail', 5000)]);

async function importedSnapshot() {
  const home = scratchDir();
  const cli = commandLine(home);
  const files = Object.entries({ disk: DISK, memory: MEMORY, state: Buffer.from('state') });
  for (const [part, bytes] of files) fs.writeFileSync(join(home, part), bytes);
  await cli.ok('import', '--name', 'app', ...files.flatMap(([part]) => [`--${part}-file`, join(home, part)]));
  const directory = join(home, 'mounted here');
  fs.mkdirSync(directory);

  async function mount(...flags: string[]) {
    const child = cli.start('mount', 'app', directory, ...flags);
    const closed = once(child, 'close');
    const stop = async (signal: NodeJS.Signals = 'SIGTERM') => child.kill(signal) && (await closed)[0];
    onTestFinished(async () => void (await stop()));
    await Promise.race([once(child.stdout, 'data'), closed]);
    return { child, closed, stop };
  }
  return { home, cli, directory, mount, path: (part: string) => join(directory, part) };
}

function readStart(path: string, length: number) {
  const [fd, bytes] = [fs.openSync(path, 'r'), Buffer.alloc(length)];
  try {
    for (let done = 0; done < length; ) done += fs.readSync(fd, bytes, done, length - done, done);
    return bytes;
  } finally {
    fs.closeSync(fd);
  }
}

describe.runIf(hasRoot())('snapyard mount', () => {
  it('shows each part with its bytes and holes, refuses every change, and unmounts on SIGINT', async () => {
    const { home, directory, mount, path } = await importedSnapshot();
    const { stop } = await mount();
    expect(fs.readdirSync(directory).sort()).toEqual(['disk', 'memory', 'state']);
    expect(fs.readFileSync(path('disk')).equals(DISK)).toBe(true);

    const fd = fs.openSync(path('disk'), 'r+');
    const ranges = [...dataRanges(fd, DISK.length)];
    expect(() => fs.writeSync(fd, 'x')).toThrow(/EROFS/);
    expect(() => fs.ftruncateSync(fd, 0)).toThrow(/EROFS/);
    fs.closeSync(fd);
    expect(ranges).toEqual([
      { offset: 0, length: MiB },
      { offset: 3 * MiB, length: 5000 },
    ]);
    expect(() => fs.writeFileSync(path('memory'), '')).toThrow(/EROFS/);
    expect(() => fs.writeFileSync(path('new'), '')).toThrow(/EROFS/);
    expect(() => fs.unlinkSync(path('memory'))).toThrow(/EROFS/);
    expect(() => fs.mkdirSync(path('new'))).toThrow(/EROFS/);
    for (const change of [fs.renameSync, fs.linkSync, fs.symlinkSync])
      expect(() => change(path('memory'), path('new'))).toThrow(/EROFS/);
    expect(spawnSync('fallocate', ['--punch-hole', '--length', '4096', path('memory')]).status).not.toBe(0);
    expect(fs.readFileSync(path('memory')).equals(MEMORY)).toBe(true);
    expect(fs.readFileSync(path('disk')).equals(DISK)).toBe(true);

    expect(await stop('SIGINT')).toBe(0);
    expect(mountsUnder(home)).toEqual([]);
  });

  it('unmounts when it is killed, ends when it is unmounted, and clears a dead mount', async () => {
    const { home, directory, mount, path } = await importedSnapshot();
    await (await mount()).stop('SIGKILL');
    expect(mountsUnder(home)).toEqual([]);

    const killed = await mount();
    const [server] = childrenOf(killed.child.pid!);
    killed.child.kill('SIGSTOP');
    process.kill(server, 'SIGKILL');
    await killed.stop('SIGKILL');
    expect(mountsUnder(home)).toHaveLength(1);

    const { closed } = await mount();
    expect(fs.readFileSync(path('state'), 'utf8')).toBe('state');
    execFileSync('umount', [directory]);
    expect((await closed)[0]).toBe(0);
    expect(mountsUnder(home)).toEqual([]);
  });

  it('records exactly the pages that were read as the hot set', async () => {
    const { cli, mount, path } = await importedSnapshot();
    const { child, stop } = await mount('--record');
    const said = once(child.stderr, 'data');
    const fd = fs.openSync(path('memory'), 'r');
    for (const page of [400, 3, 77]) fs.readSync(fd, Buffer.alloc(4096), 0, 4096, page * 4096);
    fs.closeSync(fd);
    expect(await stop()).toBe(0);
    expect(String(await said)).toContain('12.0 KiB');
    await using repository = await openRepository(loadSettings({}, cli.env));
    const hotSet = await describeHotSet(repository, await resolveSnapshot(repository, parseReference('app')));
    expect(hotSet?.touches).toEqual([400, 3, 77].map((page) => ({ part: 'memory', page, count: 1 })));
  });

  it('streams the hot set of a disk with no memory, so that the kernel reads nothing else ahead', async () => {
    const home = scratchDir();
    const cli = commandLine(home);
    const [disk, directory] = [seededBytes('scattered', 32 * MiB), join(home, 'mount')];
    fs.writeFileSync(join(home, 'disk'), disk);
    fs.mkdirSync(directory);
    await cli.ok('import', '--name', 'app', '--disk-file', join(home, 'disk'));
    // In pairs, since the second of two pages in a row is what sets off the kernel's read-ahead.
    const pages = Array.from({ length: 300 }, (_, at) => (((at >> 1) * 37) % 150) * 54 + (at & 1));
    async function readPages(...flags: string[]) {
      const child = cli.start('mount', 'app', directory, ...flags);
      onTestFinished(() => void child.kill());
      await once(child.stdout, 'data');
      const said = text(child.stderr);
      const fd = fs.openSync(join(directory, 'disk'), 'r');
      const page = Buffer.alloc(4096);
      const wrong = pages.filter((at) => {
        fs.readSync(fd, page, 0, 4096, at * 4096);
        return !page.equals(disk.subarray(at * 4096, (at + 1) * 4096));
      });
      fs.closeSync(fd);
      child.kill();
      expect([wrong, (await once(child, 'close'))[0]]).toEqual([[], 0]);
      return said;
    }
    await readPages('--record');

    // A cold node, with a repository in which a request for anything but the hot set fails and is logged.
    fs.rmSync(join(home, 'cache'), { recursive: true });
    fs.rmSync(join(home, 'repository/packs'), { recursive: true });
    expect(await readPages()).toBe('');
  });

  it('fails a read of damaged data, and never gives other bytes', async () => {
    const { home, mount, path } = await importedSnapshot();
    const packs = join(home, 'repository/packs');
    for (const name of fs.readdirSync(packs, { recursive: true, encoding: 'utf8' })) {
      if (!fs.statSync(join(packs, name)).isFile()) continue;
      const bytes = fs.readFileSync(join(packs, name));
      bytes[bytes.length >> 1] ^= 1;
      fs.chmodSync(join(packs, name), 0o644);
      fs.writeFileSync(join(packs, name), bytes);
    }
    await mount();
    expect(() => fs.readFileSync(path('memory'))).toThrow(/EIO/);
  });

  it('refuses a folder that is missing or not empty, and an unknown name', async () => {
    const { home, cli, directory } = await importedSnapshot();
    expect(await cli.run('mount', 'app', home)).toMatchObject({
      status: 2,
      stderr: expect.stringMatching(/not empty/),
    });
    expect((await cli.run('mount', 'app', join(home, 'missing'))).status).toBe(3);
    expect((await cli.run('mount', 'other', directory)).status).toBe(3);
  });

  it.runIf(hasPrograms('fusermount3'))('mounts through fusermount3 for a user who is not root', async () => {
    const { cli, directory, path } = await importedSnapshot();
    // The user's id is only pretended, since /dev/fuse is often closed to real ones in a container.
    const pretence = '--import=data:text/javascript,process.getuid=()=>65534';
    const args = [packagePath('dist/snapyard.js'), 'mount', 'app', directory];
    const child = spawn(process.execPath, args, { env: { ...cli.env, NODE_OPTIONS: pretence }, timeout: 60_000 });
    await once(child.stdout, 'data');
    expect(fs.statSync(path('memory')).uid).toBe(65534);
    expect(fs.readFileSync(path('memory')).equals(MEMORY)).toBe(true);
    child.kill();
    expect((await once(child, 'close'))[0]).toBe(0);
    expect(fs.readdirSync(directory)).toEqual([]);
  });
});

it('advises all of a range to a kernel that heeds only the first 128 KiB of each advice', () => {
  const advice = [...adviceFor({ offset: 4 * KiB, length: 300 * KiB })];
  const heededKiB = advice.map(({ offset, length }) => [offset / KiB, (offset + Math.min(length, 128 * KiB)) / KiB]);
  expect(heededKiB.flat()).toEqual([4, 132, 132, 260, 260, 304]);
});

describe.runIf(hasRoot())('a mount for VMs', () => {
  async function openMount(repo?: string) {
    const folder = scratchDir();
    const directory = join(folder, 'mount');
    fs.mkdirSync(directory);
    const options = { directory, allowsOthers: false, waitsOutOutages: true, readAheadBytes: 64 * KiB };
    const mount = new Mount(
      loadSettings({ logLevel: 'silent' }, { SNAPYARD_HOME: folder, SNAPYARD_REPO: repo }),
      options,
    );
    onTestFinished(() => mount[Symbol.asyncDispose]());
    await mount.attach();
    const serveFile = async (name: string, bytes: Buffer) => {
      const path = join(folder, `${name}-${bytes[0]}`);
      fs.writeFileSync(path, bytes);
      const layers = [{ path, ranges: [{ offset: 0, length: bytes.length }] }];
      await mount.serveLayers([{ name, size: bytes.length, layers }]);
    };
    return { folder, mount, serveFile };
  }

  it('keeps pages cached across opens, and never serves them for a later file of the same name', async () => {
    const { mount, serveFile } = await openMount();
    await serveFile('part', MEMORY);
    const { ino } = fs.statSync(mount.pathOf('part'));
    for (let round = 0; round < 3; round++) fs.readFileSync(mount.pathOf('part'));
    expect((await mount.call('stats')).servedBytes).toBe(MEMORY.length);

    await mount.remove(['part']);
    await serveFile('part', DISK);
    expect(fs.statSync(mount.pathOf('part')).ino).not.toBe(ino);
    expect(fs.readFileSync(mount.pathOf('part')).equals(DISK)).toBe(true);
  });

  it('preloads the whole of a range that is longer than the read-ahead', async () => {
    const { mount, serveFile } = await openMount();
    await serveFile('memory', MEMORY);
    const range = { offset: 4 * KiB, length: MiB + 300 * KiB };
    await mount.preload('memory', [range], new AbortController().signal);
    await expect.poll(async () => (await mount.call('stats')).servedBytes, { timeout: 10_000 }).toBe(range.length);
  });

  it("holds a read and a fetch while the repository's folder is not mounted", async () => {
    const { home } = await importedSnapshot();
    const settings = loadSettings({}, { SNAPYARD_HOME: home });
    await using repository = await openRepository(settings);
    const { mount } = await openMount(settings.repo);
    await mount.serveSnapshot('', await resolveSnapshot(repository, parseReference('app')));
    fs.renameSync(settings.repo, `${settings.repo}.away`);
    const reading = readFile(mount.pathOf('memory'));
    const [fetching, abandoned] = [mount.call('fetch', 'state'), mount.call('fetch', 'disk')];
    const early = await Promise.race([reading.catch((error) => error.code), fetching, delay(3000, 'waiting')]);
    await mount.remove(['disk']);
    await abandoned;
    fs.renameSync(`${settings.repo}.away`, settings.repo);
    expect([early, (await reading).equals(MEMORY)]).toEqual(['waiting', true]);

    await fetching;
    fs.renameSync(settings.repo, `${settings.repo}.away`);
    expect(await readFile(mount.pathOf('state'), 'utf8')).toBe('state');
  });

  it("serves cached pages, writes and seals, and stops, while every read of the repository's folder hangs", async () => {
    const { home } = await importedSnapshot();
    const settings = loadSettings({}, { SNAPYARD_HOME: home });
    await using repository = await openRepository(settings);
    const { folder, mount } = await openMount(settings.repo);
    await mount.serveSnapshot('', await resolveSnapshot(repository, parseReference('app')));
    await mount.call('fetch', 'disk');
    const [upper, nextUpper] = [join(folder, 'upper'), join(folder, 'next')];
    for (const path of [upper, nextUpper]) fs.writeFileSync(path, '');
    await mount.serveDisks('vm', ['disk'], [upper]);

    // Opening a named pipe holds a thread, as a hard NFS mount does whose server is away.
    const packs = join(settings.repo, 'packs');
    for (const name of fs.readdirSync(packs, { recursive: true, encoding: 'utf8' })) {
      if (!fs.statSync(join(packs, name)).isFile()) continue;
      fs.rmSync(join(packs, name));
      execFileSync('mkfifo', [join(packs, name)]);
    }
    const readers = [0, 1, 2, 3, 4].map((at) =>
      spawn('dd', [`if=${mount.pathOf('memory')}`, 'iflag=direct', 'bs=4096', 'count=1', `skip=${at * 100}`]),
    );
    const closed = readers.map((reader) => once(reader, 'close'));
    const misses = async () => (await mount.call('stats')).cache?.misses;
    await expect.poll(misses, { timeout: 20_000 }).toBeGreaterThan(readers.length);

    fs.writeFileSync(mount.pathOf('vm'), 'written', { flag: 'r+' });
    await mount.seal('vm', [nextUpper]);
    expect(await mount.call('sealedLayers', 'vm')).toEqual([[{ path: upper, ranges: [{ offset: 0, length: 4096 }] }]]);
    expect(
      readStart(mount.pathOf('vm'), DISK.length).equals(Buffer.concat([Buffer.from('written'), DISK.subarray(7)])),
    ).toBe(true);
    expect(readers.map(({ exitCode }) => exitCode)).toEqual(readers.map(() => null));
    await mount[Symbol.asyncDispose]();
    await Promise.all(closed);
    expect(mountsUnder(folder)).toEqual([]);
  }, 60_000);

  it('holds a read through an outage, and still lets a reader be killed', async () => {
    const { folder, mount } = await openMount();
    const opener = join(folder, 'opener.cjs');
    const source = `
      const { existsSync } = require('node:fs');
      const { SnapyardError } = require(${JSON.stringify(packagePath('dist/index.js'))});
      exports.openDisk = async (flag) => ({ size: 1 << 20, async read(offset, length) {
        if (existsSync(flag)) return Buffer.alloc(length, 7);
        throw new SnapyardError('unavailable', 'store-away', 'The store is away.', 'Wait.');
      } });`;
    fs.writeFileSync(opener, source);
    await mount.serveForeign('disk', { opener, argument: join(folder, 'back') });

    const doomed = spawn('dd', [`if=${mount.pathOf('disk')}`, 'iflag=direct', 'bs=4096', 'count=1']);
    await vi.waitFor(async () => expect((await mount.call('stats')).servedBytes).toBeGreaterThan(8192), 20_000);
    const reading = readFile(mount.pathOf('disk'));
    const answered = mount.call('awaitReads', 'disk');
    await mount.call('awaitReads', 'another');
    expect(await Promise.race([answered, delay(600, 'waiting')])).toBe('waiting');
    doomed.kill('SIGKILL');
    await once(doomed, 'close');
    fs.writeFileSync(join(folder, 'back'), '');
    await answered;
    expect((await reading).equals(Buffer.alloc(MiB, 7))).toBe(true);
    expect(await mount.call('failureOf', ['disk'])).toBeUndefined();
  });
});
