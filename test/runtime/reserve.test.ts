import { execFileSync } from 'node:child_process';
import { appendFileSync, mkdirSync, rmSync, statSync, truncateSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, it, onTestFinished } from 'vitest';
import { DiskCache } from '../../cache/index.js';
import { blake3Hex, GiB, KiB, MiB } from '../../core/index.js';
import { spaceClaims } from '../../runtime/block/state-space.js';
import { Reserve } from '../../runtime/sandbox/reserve.js';
import { hasPrograms, hasRoot } from '../support/requirements.js';
import { scratchDir } from '../support/scratch.js';

/** A state directory with the cache inside it, on an ext4 of its own. */
function smallNode() {
  const [image, stateDir] = ['image', 'state'].map((name) => join(scratchDir(), name));
  mkdirSync(stateDir);
  writeFileSync(image, '');
  truncateSync(image, 80 * MiB);
  execFileSync('mkfs.ext4', ['-q', '-m', '0', '-b', '4096', image]);
  execFileSync('mount', ['-o', 'loop', image, stateDir], { timeout: 30_000 });
  onTestFinished(() => void execFileSync('umount', ['--lazy', stateDir], { timeout: 30_000 }));
  const settings = { stateDir, cacheDir: join(stateDir, 'cache'), cacheSize: GiB };
  const path = join(stateDir, 'reserve');
  return { settings, path, reserve: new Reserve(path, settings, () => false), claim: spaceClaims(settings, path) };
}

describe.runIf(hasRoot() && hasPrograms('mkfs.ext4'))('the space that is kept for pauses', () => {
  it('is out of reach of other programs and of guests, and serves one pause after another', async () => {
    const { settings, path, claim, ...node } = smallNode();
    await using reserve = node.reserve;
    reserve.cover(8 * MiB);
    expect(() => appendFileSync(join(settings.stateDir, 'staging'), Buffer.alloc(80 * MiB))).toThrow(/ENOSPC/);
    expect([reserve.isFull, reserve.hasRoomFor(MiB)]).toEqual([true, false]);

    const file = join(settings.stateDir, 'capture');
    const capture = async () => {
      expect(() => claim(4096)).toThrow(/No space/);
      writeFileSync(file, Buffer.alloc(8 * MiB), { flag: 'wx' });
      // Its commit.
      setTimeout(() => rmSync(file), 200);
    };
    await expect(reserve.withSpaceFor(capture, false)).rejects.toMatchObject({ code: 'disk-full' });
    await Promise.all([1, 2].map(() => reserve.withSpaceFor(capture, true)));

    rmSync(join(settings.stateDir, 'staging'));
    await expect.poll(() => statSync(path).blocks * 512, { timeout: 20_000 }).toBeGreaterThanOrEqual(10 * MiB);
    await expect.poll(() => statSync(file, { throwIfNoEntry: false })).toBeUndefined();
    expect(reserve.isFull).toBe(false);
  });

  it('is taken from a cache that has filled the same disk, as is the space for writes', async () => {
    const { settings, claim, ...node } = smallNode();
    await using reserve = node.reserve;
    using cache = new DiskCache(settings);
    let count = 0;
    const fillCache = () => {
      const item = () =>
        ({ kind: 'foreign', digest: blake3Hex(Buffer.from(`${count++}`)), bytes: Buffer.alloc(256 * KiB) }) as const;
      for (let tries = 0; tries < 400 && !reserve.isFull; tries++) cache.put([item()], 'plain');
      expect(reserve.isFull).toBe(true);
    };
    fillCache();
    reserve.checkRoomFor(8 * MiB);
    reserve.cover(8 * MiB);
    fillCache();
    claim(4 * MiB);
    fillCache();
    await expect.poll(() => reserve.isFull, { timeout: 20_000 }).toBe(false);
  });
});
