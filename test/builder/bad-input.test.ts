import { readFileSync, rmSync, symlinkSync, writeFileSync } from 'node:fs';
import { gzipSync } from 'node:zlib';
import fc from 'fast-check';
import { describe, expect, it } from 'vitest';
import { compress } from 'zstd-napi';
import { LIMITS } from '../../builder/layers/limits.js';
import { MiB, SnapyardError } from '../../core/index.js';
import { ociDigest, parseManifest, parseOciConfig } from '../../formats/index.js';
import { blobPath, dir, file, hardLink, type Member, symlink, tar, writeLayout } from '../support/images.js';
import { scratchDir, seededBytes } from '../support/scratch.js';
import { buildDisk, diskOfLayers, savedAs } from './build-disk.js';

const plain = tar([file('etc/a', seededBytes(1, 20_000)), file('etc/b', 'b')]);

function flipped(bytes: Buffer, at: number) {
  const copy = Buffer.from(bytes);
  copy[at]! ^= 1;
  return copy;
}

const refusal = (code: string, words: string) => ({ kind: 'bad-input', code, message: expect.stringContaining(words) });

describe('a bad archive', () => {
  it.each([
    ['cut off in a file', plain.subarray(0, 10_000), 'damaged-archive', 'cut off in "etc/a"'],
    ['cut off between entries', plain.subarray(0, -1024), 'damaged-archive', 'cut off'],
    ['with a damaged header', flipped(plain, plain.length - 2048), 'damaged-archive', 'no valid tar header'],
    ['in gzip, without its trailer', gzipSync(plain).subarray(0, -4), 'damaged-archive', 'cut off'],
    ['in gzip, with a flipped bit', flipped(gzipSync(plain), 9000), 'damaged-archive', 'damaged'],
    ['in zstd, cut off', compress(plain).subarray(0, -1), 'damaged-archive', 'cut off'],
    ['in xz, cut off', Buffer.from('fd377a585a000004', 'hex'), 'damaged-archive', 'xz'],
    ['that is text', Buffer.from('hello\n'), 'not-an-image', 'not a tar'],
    ['that is empty', Buffer.alloc(0), 'not-an-image', 'not a tar'],
    ['that is all zeros', Buffer.alloc(10_240), 'not-an-image', 'not a tar'],
    ['that is compressed noise', gzipSync(seededBytes(2, 5000)), 'not-an-image', 'not a tar'],
  ])('%s is refused', async (_name, bytes, code, words) => {
    await expect(buildDisk(savedAs('source', bytes))).rejects.toMatchObject(refusal(code, words));
  });

  it('gives a disk or a clear error, whatever is changed in it', async () => {
    const sparse = { 'GNU.sparse.size': '9000', 'GNU.sparse.map': '10,2,8000,1', 'SCHILY.xattr.user.a': 'b' };
    const seed = tar([dir('etc'), file('etc/s', 'abc', { pax: sparse }), symlink('l', 'etc'), hardLink('h', 'l/s')]);
    const edit = fc.tuple(
      fc.nat(6),
      fc.nat(160),
      fc.constantFrom(...Buffer.from('\0 \n,./-0123579SLKxg\x80\xff', 'latin1')),
    );
    const path = savedAs('source', '');
    const property = fc.asyncProperty(fc.array(edit, { minLength: 1, maxLength: 4, size: 'max' }), async (edits) => {
      const bytes = Buffer.from(seed);
      for (const [index, at, byte] of edits) {
        const block = bytes.subarray(index * 512, index * 512 + 512);
        block[at] = byte;
        if (block.toString('latin1', 257, 262) !== 'ustar') continue;
        const checksum = block.fill(' ', 148, 156).reduce((sum, value) => sum + value, 0);
        block.write(checksum.toString(8), 148);
      }
      writeFileSync(path, bytes);
      const outcome = await buildDisk(path, { sizeBytes: 8 * MiB }).catch((error) => error);
      if (typeof outcome !== 'string' && !(outcome instanceof SnapyardError)) throw outcome;
    });
    await fc.assert(property, { seed: 1, numRuns: 300 });
  });
});

describe('a bad layer', () => {
  it('is refused when its digest is wrong', async () => {
    const stored = gzipSync(plain);
    const layout = writeLayout(scratchDir(), [{ stored, plain }]);
    // Byte 4 is in gzip's time field, which no checksum of its own covers.
    writeFileSync(blobPath(layout, ociDigest(stored)), flipped(stored, 4));
    await expect(buildDisk(layout)).rejects.toMatchObject(refusal('digest-mismatch', ociDigest(stored)));
  });

  it('is refused when its diff id is wrong', async () => {
    const layers = [{ stored: gzipSync(plain), plain: tar([]) }];
    await expect(diskOfLayers(layers)).rejects.toMatchObject(refusal('digest-mismatch', 'diff id'));
  });

  it('is refused when it is missing, or is a link out of the layout', async () => {
    const layout = writeLayout(scratchDir(), [{ stored: plain, plain }]);
    const blob = blobPath(layout, ociDigest(plain));
    const outside = savedAs('outside', readFileSync(blob));
    rmSync(blob);
    await expect(buildDisk(layout)).rejects.toMatchObject(refusal('bad-image', 'lacks'));
    symlinkSync(outside, blob);
    await expect(buildDisk(layout)).rejects.toMatchObject(refusal('bad-image', 'lacks'));
  });

  it.each<[string, Member[]]>([
    ['missing or a directory', [hardLink('a', 'nothing')]],
    ['loop of symbolic links', [symlink('a', 'b'), symlink('b', 'a'), file('a/c')]],
    ['which is not a directory', [file('a'), file('a/b')]],
    ['name of over 255 bytes', [file('n'.repeat(256))]],
    ['link target of over 4095 bytes', [symlink('a', 't'.repeat(4096))]],
    ['is the root', [file('.')]],
    ['owner or group', [file('a', '', { pax: { uid: '4294967296' } })]],
    ['4 KiB of extended attributes', [file('a', '', { pax: { 'SCHILY.xattr.user.a': 'v'.repeat(5000) } })]],
    ['ext4 needs that name', [file('lost+found')]],
  ])('is refused with "%s"', async (words, members) => {
    await expect(diskOfLayers([members])).rejects.toMatchObject(refusal('bad-entry', words));
  });
});

describe('an image past a limit', () => {
  it('is refused at the header that claims too much data', async () => {
    const members = [file('huge', '', { pax: { size: String(LIMITS.unpackedBytes + 1) } })];
    await expect(diskOfLayers([members])).rejects.toMatchObject(refusal('over-limit', '512.0 GiB'));
  });

  it('is refused for its depth, also when links lead there', async () => {
    const deep = 'd/'.repeat(300);
    for (const members of [[file(`${deep}${deep}f`)], [symlink('l', deep), file(`l/${deep}f`)]]) {
      await expect(diskOfLayers([members])).rejects.toMatchObject(refusal('over-limit', '512 levels'));
    }
  });

  it('is refused for its entries, counting all layers and implied parents', async () => {
    const layers = [[file('a'), file('b')], [file('c/d')]];
    await diskOfLayers(layers, { limits: { ...LIMITS, entries: 4 } });
    await expect(diskOfLayers(layers, { limits: { ...LIMITS, entries: 3 } })).rejects.toThrow('limit of 3 entries');
  });
});

describe('what the image specification forbids', () => {
  const json = (value: object) => Buffer.from(JSON.stringify(value));

  it('a whiteout with no name is refused', async () => {
    await expect(diskOfLayers([[file('etc/.wh.')]])).rejects.toMatchObject(refusal('bad-entry', 'names nothing'));
  });

  it('a document that is both an index and an image is refused', () => {
    const config = { digest: ociDigest(''), size: 0 };
    const both = json({ schemaVersion: 2, manifests: [config], config, layers: [] });
    expect(() => parseManifest(both, 'It')).toThrow('both an index and an image');
  });

  it('a root file system of an unknown type is refused', () => {
    expect(() => parseOciConfig(json({ rootfs: { type: 'layers+base' } }), 'It')).toThrow('rootfs.type');
  });
});
