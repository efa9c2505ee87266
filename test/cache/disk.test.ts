import { execFileSync } from 'node:child_process';
import { rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import fc from 'fast-check';
import { describe, expect, it, onTestFinished } from 'vitest';
import { DiskCache } from '../../cache/disk/disk-cache.js';
import type { Item } from '../../cache/disk/items.js';
import { openForeignCache, pullSnapshot, storeHotSet, streamPart } from '../../cache/index.js';
import { blake3Hex, collect, GiB, KiB, loadSettings, MiB } from '../../core/index.js';
import { bytesInUse } from '../support/disk-blocks.js';
import { commitDisk, folderRepository } from '../support/histories.js';
import { hasRoot } from '../support/requirements.js';
import { scratchDir, seededBytes } from '../support/scratch.js';
import { openNode, replay, scattered } from './fixture.js';

function openDisk(cacheDir: string, cacheSize: number) {
  const disk = new DiskCache({ cacheDir, cacheSize });
  onTestFinished(() => disk[Symbol.dispose]());
  return disk;
}

function item(seed: string | number, length = 30 * KiB): Item {
  return { kind: 'frame', digest: blake3Hex(Buffer.from(`${seed}`)), bytes: seededBytes(seed, length) };
}

describe('the disk cache', () => {
  it('stays within its bound and gives only what was put, whatever several processes do', () => {
    const step = fc.record({
      process: fc.nat(2),
      action: fc.constantFrom('plain', 'plain', 'plain', 'hot', 'get', 'get', 'drop'),
      key: fc.nat(99),
      clears: fc.nat(60),
    });
    const property = fc.property(fc.array(step, { maxLength: 200, size: 'max' }), (steps) => {
      const folder = scratchDir();
      const disks = [0, 1, 2].map(() => openDisk(folder, MiB));
      for (const { process, action, key, clears } of steps) {
        const [disk, other, one] = [disks[process]!, disks[(process + 1) % 3]!, item(key, 1 + key * 650)];
        if (clears === 0) disk.clear();
        if (action === 'drop') disk.drop(one);
        else if (action !== 'get') disk.put([one], action);
        const found = other.get(one, action === 'get' ? 'reuse' : 'pass');
        if (action !== 'get') expect(found !== undefined).toBe(action !== 'drop');
        expect(found?.equals(one.bytes) ?? true).toBe(true);
        expect(bytesInUse(folder)).toBeLessThanOrEqual(MiB);
      }
    });
    fc.assert(property, { seed: 1, numRuns: 15 });
  });

  it('holds many small items in few blocks', () => {
    const folder = scratchDir();
    const disk = openDisk(folder, GiB);
    const items = Array.from({ length: 10_000 }, (_, seed) => item(seed, 300));
    disk.put(items, 'plain');
    expect(items.filter((one) => !disk.has(one))).toEqual([]);
    expect(bytesInUse(folder)).toBeLessThan(5 * MiB);
  });

  it('shrinks when it is opened with a smaller bound, and uses most of a bound', () => {
    const folder = scratchDir();
    const items = Array.from({ length: 600 }, (_, seed) => item(seed));
    const large = openDisk(folder, 16 * MiB);
    large.put(items, 'plain');
    expect(items.filter((one) => large.has(one)).length * 30 * KiB).toBeGreaterThan(16 * MiB * 0.85);
    expect(openDisk(folder, 2 * MiB).get(items.at(-1)!)).toBeDefined();
    expect(bytesInUse(folder)).toBeLessThanOrEqual(2 * MiB);
  });

  it('starts again when its folder is deleted under it', () => {
    const folder = scratchDir();
    const disk = openDisk(folder, MiB);
    disk.put([item(1)], 'plain');
    rmSync(folder, { recursive: true });
    disk.put([item(2)], 'plain');
    return expect
      .poll(() => disk.put([item(3)], 'plain') ?? openDisk(folder, MiB).has(item(3)), { timeout: 9000 })
      .toBe(true);
  });

  it('keeps foreign data apart from frames, and replaces it by key', () => {
    const cacheDir = scratchDir();
    using foreign = openForeignCache(loadSettings({ cacheDir }, { SNAPYARD_HOME: cacheDir }));
    foreign.put('1', Buffer.from('old'));
    foreign.put('1', seededBytes(1, 256 * KiB));
    expect(foreign.get('1')?.equals(seededBytes(1, 256 * KiB))).toBe(true);
    expect(foreign.get('2')).toBeUndefined();
    expect(openDisk(cacheDir, GiB).get(item(1))).toBeUndefined();
  });

  it('keeps a hot set and reused data through a scan of ten times its size', async () => {
    const repository = folderRepository();
    const disk = seededBytes('hot', 4 * MiB);
    const record = await commitDisk(repository, 'hot', disk);
    const large = await commitDisk(repository, 'large', seededBytes('large', 40 * MiB));
    const touches = scattered(100, 900);
    await storeHotSet(openNode(repository).cache, record, touches);
    const shared = { cacheDir: scratchDir(), cacheSize: 4 * MiB };
    const reused = [{ part: 'disk', page: 960, count: 48 }];
    await pullSnapshot(openNode(repository, shared).cache, record, { isHotOnly: true });
    for (const _ of [1, 2]) await replay(openNode(repository, shared).cache.openSnapshot(record), reused, disk);

    const scanned = openNode(repository, shared).cache.openSnapshot(large).part('disk');
    for (let offset = 0; offset < scanned.size; offset += MiB / 4) {
      await scanned.read(offset, MiB / 4);
      expect(bytesInUse(shared.cacheDir)).toBeLessThanOrEqual(shared.cacheSize);
    }
    const later = openNode(repository, shared);
    await replay(later.cache.openSnapshot(record), [...touches, ...reused], disk);
    expect(later.backend.reads).toEqual([]);
  });

  it('reads without a cache whose folder cannot be made, and says so to a pull', async () => {
    const repository = folderRepository();
    const disk = seededBytes('disk', MiB);
    const record = await commitDisk(repository, 'app', disk);
    const cacheDir = join(scratchDir(), 'file');
    writeFileSync(cacheDir, '');
    const { cache } = openNode(repository, { cacheDir });
    await replay(cache.openSnapshot(record), scattered(10, 256), disk);
    await expect(pullSnapshot(cache, record)).rejects.toMatchObject({ code: 'cache-unwritable', exitCode: 6 });
  });

  it.runIf(hasRoot())('goes on when its disk is full, by giving up old data', async () => {
    const repository = folderRepository();
    const disk = seededBytes('disk', 8 * MiB);
    const record = await commitDisk(repository, 'app', disk);
    const cacheDir = scratchDir();
    execFileSync('mount', ['-t', 'tmpfs', '-o', 'size=2m', 'tmpfs', cacheDir], { timeout: 10_000 });
    onTestFinished(() => void execFileSync('umount', ['--lazy', cacheDir], { timeout: 10_000 }));
    const { cache } = openNode(repository, { cacheDir, cacheSize: 16 * MiB });
    expect(Buffer.concat(await collect(streamPart(cache, record, 'disk'))).equals(disk)).toBe(true);
    cache.fetcher.local.disk.put([item(1)], 'plain');
    expect(openDisk(cacheDir, 16 * MiB).get(item(1))).toBeDefined();
  });
});
