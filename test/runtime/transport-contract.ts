// What every transport promises of a VM's disk.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import * as fs from 'node:fs';
import { open } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { setTimeout as delay } from 'node:timers/promises';
import fc from 'fast-check';
import { describe, expect, it, onTestFinished } from 'vitest';
import { KiB, type Limits, loadSettings, MiB, PAGE_BYTES, packagePath } from '../../core/index.js';
import { DRIVE_STRIDE_BYTES } from '../../runtime/block/block-device.js';
import { stackLayers, zeros } from '../../runtime/block/layer.js';
import { createMemoryFile, mapShared } from '../../runtime/system/memory-file.js';
import { Mount } from '../../runtime/transport/mount.js';
import { listDevices } from '../../runtime/transport/ublk/control.js';
import { freezableFolder } from '../support/freezable-folder.js';
import { scratchDir, seededBytes } from '../support/scratch.js';
import { mountsUnder } from './test-template.js';

const SECTOR = 512;
const BASE = seededBytes('base', 4 * MiB);
const WAIT = { timeout: 60_000, interval: 20 };

/** Direct I/O needs memory that starts at a page. */
function alignedBuffer(length: number) {
  const { fd } = createMemoryFile('aligned');
  fs.ftruncateSync(fd, length);
  const buffer = mapShared(fd, 0, length);
  fs.closeSync(fd);
  return buffer;
}

async function openDevice(path: string) {
  const file = await open(path, fs.constants.O_RDWR | fs.constants.O_DIRECT);
  const buffer = alignedBuffer(BASE.length);
  return {
    async read(offset: number, length: number) {
      expect((await file.read(buffer, 0, length, offset)).bytesRead).toBe(length);
      return Buffer.from(buffer.subarray(0, length));
    },
    async write(offset: number, bytes: Buffer) {
      expect((await file.write(buffer, 0, bytes.copy(buffer), offset)).bytesWritten).toBe(bytes.length);
    },
    [Symbol.asyncDispose]: () => file.close(),
  };
}

const isSettled = (work: Promise<unknown>, withinMs: number) =>
  Promise.race([work.then(() => true), delay(withinMs, false)]);

export function describeTransport(transport: 'fuse' | 'ublk') {
  async function openMount() {
    const folder = scratchDir();
    const [directory, ublkFolder] = [join(folder, 'mount'), join(folder, 'ublk')];
    for (const path of [directory, ublkFolder]) fs.mkdirSync(path);
    const mount = new Mount(loadSettings({ logLevel: 'silent' }, { SNAPYARD_HOME: folder }), {
      directory,
      ublkFolder: transport === 'ublk' ? ublkFolder : undefined,
      allowsOthers: false,
      waitsOutOutages: true,
      readAheadBytes: 64 * KiB,
    });
    onTestFinished(async () => {
      await mount[Symbol.asyncDispose]();
      expect([mountsUnder(folder), await listDevices(ublkFolder)]).toEqual([[], []]);
    });
    await mount.attach();

    let count = 0;
    const newFile = (bytes: Buffer | string = '', parent = folder) => {
      const path = join(parent, `file-${count++}`);
      fs.writeFileSync(path, bytes);
      return path;
    };
    const baseLayer = { path: newFile(BASE), ranges: [{ offset: 0, length: BASE.length }] };
    await mount.serveLayers([{ name: 'base', size: BASE.length, layers: [baseLayer] }]);
    const addDisk = async (name: string, { base = 'base', upper = newFile(), limits = {} as Limits } = {}) => {
      await mount.serveDisks(name, [base], [upper], { limits });
      return openDevice(mount.devicePathOf(name));
    };
    /** Reads wait until `flag` exists. */
    const serveAway = async (name: string) => {
      const [opener, flag] = [join(folder, 'opener.cjs'), join(folder, 'flag')];
      const source = `
        const { SnapyardError } = require(${JSON.stringify(packagePath('dist/index.js'))});
        exports.openDisk = async (flag) => ({ size: ${BASE.length}, async read(offset, length) {
          if (offset < ${MiB} || require('node:fs').existsSync(flag)) return Buffer.alloc(length, 7);
          throw new SnapyardError('unavailable', 'store-away', 'The store is away.', 'Wait.');
        } });`;
      fs.writeFileSync(opener, source);
      await mount.serveForeign(name, { opener, argument: flag });
      return () => fs.writeFileSync(flag, '');
    };
    const killServer = async () => {
      const { takeovers } = mount;
      process.kill(mount.servingPid!, 'SIGKILL');
      await expect.poll(() => mount.takeovers, WAIT).toBe(takeovers + 1);
      await mount.call('stats');
    };
    /** The bytes that the sealed uppers and the base have together. */
    const sealedBytes = async (name: string) => {
      const [layers] = await mount.call('sealedLayers', name);
      const sealed = stackLayers(zeros(BASE.length), [baseLayer, ...layers]);
      return Promise.resolve(sealed.read(0, BASE.length)).finally(() => sealed.close());
    };
    return { folder, ublkFolder, mount, baseLayer, newFile, addDisk, serveAway, killServer, sealedBytes };
  }

  describe(`a disk over ${transport}`, () => {
    it('reads as a plain file does, and each seal keeps the bytes of its moment', async () => {
      const { mount, newFile, addDisk, sealedBytes } = await openMount();
      await using device = await addDisk('vm');
      const model = Buffer.from(BASE);
      const sectors = fc.oneof(fc.integer({ min: 1, max: 24 }), fc.integer({ min: 1, max: 2400 }));
      const writes = fc.sample(fc.tuple(fc.nat(BASE.length / SECTOR - 2400), sectors), { seed: 1, numRuns: 60 });
      for (const [at, [first, count]] of writes.entries()) {
        const bytes = seededBytes(`write ${at}`, count * SECTOR);
        await device.write(first * SECTOR, bytes);
        bytes.copy(model, first * SECTOR);
        if (at % 20 !== 19) continue;
        await mount.seal('vm', [newFile()]);
        expect((await sealedBytes('vm')).equals(model)).toBe(true);
        expect((await device.read(0, BASE.length)).equals(model)).toBe(true);
      }
      await device.write(DRIVE_STRIDE_BYTES, Buffer.alloc(SECTOR, 1));
      expect(await device.read(DRIVE_STRIDE_BYTES, SECTOR)).toEqual(Buffer.alloc(SECTOR));
    });

    it('seals what a VMM wrote through the page cache', async () => {
      const { mount, newFile, addDisk, sealedBytes } = await openMount();
      await using _device = await addDisk('vm');
      await using buffered = await open(mount.devicePathOf('vm'), 'r+');
      expect(await mount.wasWritten('vm')).toBe(false);
      await buffered.write('written', 5000);
      await mount.seal('vm', [newFile()]);
      expect((await sealedBytes('vm')).toString('latin1', 5000, 5007)).toBe('written');
      expect(await mount.wasWritten('vm')).toBe(true);
    });

    it('keeps every write that was answered, and fails no request, however often its process is killed', async () => {
      const { mount, newFile, addDisk, killServer, baseLayer } = await openMount();
      await (await addDisk('vm'))[Symbol.asyncDispose]();
      const model = Buffer.from(BASE);
      const rounds = [0, 0, 0];
      let isOver = false;
      const work = async (writer: number) => {
        await using device = await openDevice(mount.devicePathOf('vm'));
        for (let round = 0; !isOver; rounds[writer] = ++round) {
          // Neighbours share pages, and none of them sectors.
          const offset = ((round * 37) % 800) * 9 * SECTOR + writer * 3 * SECTOR;
          const bytes = seededBytes(`${writer} ${round}`, 3 * SECTOR);
          expect((await device.read(offset, bytes.length)).equals(model.subarray(offset, offset + bytes.length))).toBe(
            true,
          );
          await device.write(offset, bytes);
          bytes.copy(model, offset);
        }
      };
      const working = Promise.all(rounds.map((_, writer) => work(writer)));
      const progress = async () => {
        const before = [...rounds];
        const hasMoved = expect.poll(() => rounds.every((round, at) => round > before[at] + 3), WAIT).toBe(true);
        await Promise.race([working, (async () => await hasMoved)()]);
      };
      try {
        const layers = [baseLayer];
        for (let kill = 0; kill < 4; kill++) {
          await progress();
          await Promise.all([mount.seal('vm', [newFile()]), delay(kill).then(killServer)]);
          if (kill % 2 === 0) continue;
          layers.push(...(await mount.call('sealedLayers', 'vm'))[0]);
          await mount.serveLayers([{ name: `capture-${kill}`, size: BASE.length, layers }]);
          await mount.rebase('vm', [`capture-${kill}`]);
        }
        await killServer();
        await progress();
      } finally {
        isOver = true;
        await working;
      }
      await using device = await openDevice(mount.devicePathOf('vm'));
      expect((await device.read(0, BASE.length)).equals(model)).toBe(true);
    });

    it('answers a read that a dead process had taken, and lets a reader that was killed go', async () => {
      const { mount, addDisk, serveAway, killServer } = await openMount();
      const endOutage = await serveAway('away');
      await using device = await addDisk('vm', { base: 'away' });
      await (await addDisk('doomed', { base: 'away' }))[Symbol.asyncDispose]();
      const doomed = spawn('dd', [
        `if=${mount.devicePathOf('doomed')}`,
        'iflag=direct',
        'bs=4096',
        'count=1',
        'skip=512',
      ]);
      const reading = device.read(2 * MiB, PAGE_BYTES);
      for (const name of ['vm', 'doomed'])
        await expect.poll(() => mount.call('waitedMs', [name]), WAIT).toBeGreaterThan(600);
      doomed.kill('SIGKILL');
      const closed = once(doomed, 'close');
      await killServer();
      await mount.call('abandon', 'doomed');
      await closed;
      expect(await isSettled(reading, 100)).toBe(false);
      endOutage();
      expect(await reading).toEqual(Buffer.alloc(PAGE_BYTES, 7));
      expect(await mount.call('failureOf', ['vm'])).toBeUndefined();
    });

    it('fails only the disk whose files are damaged, before a takeover and after', async () => {
      const { mount, newFile, addDisk, killServer } = await openMount();
      const layer = { path: newFile(BASE), ranges: [{ offset: 0, length: BASE.length }] };
      await mount.serveLayers([{ name: 'cut', size: BASE.length, layers: [layer] }]);
      await using unlucky = await addDisk('unlucky', { base: 'cut' });
      await using other = await addDisk('other');
      fs.truncateSync(layer.path, MiB);
      await expect(unlucky.read(2 * MiB, PAGE_BYTES)).rejects.toThrow(/EIO/);
      expect(await mount.call('failureOf', ['unlucky'])).toMatchObject({ code: 'file-cut-off' });
      fs.rmSync(layer.path);
      await killServer();
      await expect(unlucky.read(0, PAGE_BYTES)).rejects.toThrow(/EIO/);
      await expect(mount.seal('unlucky', [newFile()])).rejects.toThrow();
      expect((await other.read(0, BASE.length)).equals(BASE)).toBe(true);
      expect(await mount.call('failureOf', ['other', 'base'])).toBeUndefined();
    });

    it('serves reads and other disks while the host holds a write', async () => {
      const slow = freezableFolder();
      const { newFile, addDisk } = await openMount();
      const upper = newFile('', dirname(slow.path));
      await using held = await addDisk('held', { upper });
      await using other = await addDisk('other');
      const page = Buffer.alloc(PAGE_BYTES, 1);
      await held.write(0, page);
      const { isFrozen } = await slow.freeze();
      const writing = held.write(PAGE_BYTES, page);
      try {
        expect(await isSettled(writing, 200)).toBe(false);
        await other.write(0, page);
        expect([await other.read(0, PAGE_BYTES), isFrozen()]).toEqual([page, true]);
        expect(await isSettled(writing, 0)).toBe(false);
      } finally {
        await slow.thaw();
      }
      await writing;
    });

    it('answers a write that a dead process had taken, with its own bytes', async () => {
      const { mount, addDisk, serveAway, killServer } = await openMount();
      const endOutage = await serveAway('away');
      await using device = await addDisk('vm', { base: 'away' });
      await using other = await addDisk('other');
      const bytes = seededBytes('held', 200 * KiB + SECTOR);
      const writing = device.write(2 * MiB, bytes);
      await expect.poll(() => mount.call('idleMs', ['vm']), WAIT).toBe(0);
      for (const _kill of [1, 2]) {
        await other.write(0, BASE.subarray(0, MiB));
        await killServer();
      }
      endOutage();
      await writing;
      expect((await device.read(2 * MiB, bytes.length)).equals(bytes)).toBe(true);
    });

    it.each([
      [{ diskBytesPerSecond: MiB }, 256 * KiB, 4],
      [{ diskOperationsPerSecond: 40 }, PAGE_BYTES, 40],
    ])('takes no less time than %j allows', async (limits, length, count) => {
      const { addDisk } = await openMount();
      await using device = await addDisk('vm', { limits });
      const startedMs = performance.now();
      for (let at = 0; at < count; at++)
        await (at % 2 ? device.read(0, length) : device.write(0, BASE.subarray(0, length)));
      expect(performance.now() - startedMs).toBeGreaterThan(880);
    });

    it('holds writes at the limit of its upper, also after a takeover, until it is captured', async () => {
      const { mount, newFile, addDisk, killServer, baseLayer } = await openMount();
      const upper = newFile();
      await using device = await addDisk('vm', { upper, limits: { upperBytes: MiB } });
      const bytes = seededBytes('upper', MiB);
      for (const _again of [1, 2]) await device.write(0, bytes);
      await killServer();
      const writing = device.write(MiB, bytes.subarray(0, PAGE_BYTES));
      await expect.poll(async () => (await mount.call('stats')).fullUppers, WAIT).toBe(1);
      expect([fs.statSync(upper).size, mount.hasStalledWrites]).toEqual([MiB, false]);

      await mount.allowOverflow('vm', MiB);
      await writing;
      await mount.seal('vm', [newFile()]);
      const layers = [baseLayer, ...(await mount.call('sealedLayers', 'vm'))[0]];
      await mount.serveLayers([{ name: 'capture', size: BASE.length, layers }]);
      await mount.rebase('vm', ['capture']);
      await mount.allowOverflow('vm', 0);
      await device.write(2 * MiB, bytes);
    });

    it('leaves nothing of a disk that is removed, nor of a mount that ends with no process', async () => {
      const { mount, ublkFolder, addDisk } = await openMount();
      for (const name of ['removed', 'left']) await (await addDisk(name))[Symbol.asyncDispose]();
      await mount.remove(['removed']);
      await expect(open(mount.devicePathOf('removed'))).rejects.toThrow(/ENOENT/);
      expect(await listDevices(ublkFolder)).toHaveLength(transport === 'ublk' ? 1 : 0);
      process.kill(mount.servingPid!, 'SIGKILL');
    });
  });
}
