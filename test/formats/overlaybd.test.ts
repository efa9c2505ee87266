import { execFileSync } from 'node:child_process';
import { createHash } from 'node:crypto';
import { readFileSync } from 'node:fs';
import { buffer } from 'node:stream/consumers';
import fc from 'fast-check';
import { pack } from 'tar-stream';
import { describe, expect, it, vi } from 'vitest';
import { GiB, MiB, SnapyardError } from '../../core/index.js';
import { rawCrc32c } from '../../formats/crc32c.js';
import {
  OverlaybdLayerWriter,
  OverlaybdStack,
  overlaybdAnnotations,
  overlaybdLayersOf,
} from '../../formats/overlaybd/index.js';
import { decodeIndex, encodeIndex } from '../../formats/overlaybd/lsmt-index.js';
import type { ZFileOptions } from '../../formats/overlaybd/zfile-record.js';
import {
  type Change,
  LZ4,
  lsmtFile,
  openLayer,
  openStack,
  tarWrapped,
  UUID,
  zfile,
} from '../support/overlaybd-layers.js';
import { hasPublicData, publicDataPath } from '../support/requirements.js';
import { seededBytes } from '../support/scratch.js';

const sha256 = (bytes: Buffer) => createHash('sha256').update(bytes).digest('hex');
const halfCompressible = (seed: number, length: number) => seededBytes(seed, length).fill(seed, length / 2);

async function written(diskBytes: number, changes: Array<{ offset: number; bytes: Buffer }>, options?: ZFileOptions) {
  const pieces: Array<[Buffer, number]> = [];
  const writer = new OverlaybdLayerWriter(async (...piece) => pieces.push(piece), { diskBytes, uuid: UUID }, options);
  for (const { offset, bytes } of changes) await writer.write(offset, bytes);
  const blob = Buffer.alloc(await writer.finish());
  for (const [bytes, position] of pieces) bytes.copy(blob, position);
  return blob;
}

const zfileOptions = fc.record({
  compression: fc.constantFrom('lz4' as const, 'zstd' as const),
  blockBytes: fc.constantFrom(4096, 8192, 32768, 65536),
  hasBlockCrcs: fc.boolean(),
});

const DISK_BYTES = 512 * 512;
const changes = fc
  .array(fc.record({ gap: fc.nat(30), sectors: fc.integer({ min: 1, max: 30 }), seed: fc.nat(255) }), { maxLength: 8 })
  .map((steps) => {
    let end = 0;
    return steps.map(({ gap, sectors, seed }): Change => {
      const [offset, length] = [end + gap * 512, sectors * 512];
      end = offset + length;
      return seed % 4 === 0 ? { offset, zeroed: length } : { offset, bytes: halfCompressible(seed, length) };
    });
  });

function applied(layers: Change[][]) {
  const disk = Buffer.alloc(DISK_BYTES);
  for (const change of layers.flat()) {
    ('bytes' in change ? change.bytes : Buffer.alloc(change.zeroed)).copy(disk, change.offset);
  }
  return disk;
}

describe('overlaybd layers', () => {
  it('computes CRC-32C without inversion', () => {
    expect(rawCrc32c(100_007, Buffer.from('123456789'))).toBe(0x3c9bd4e0);
    expect(rawCrc32c(0, Buffer.from('123456789'))).toBe(0x58e3fa20);
  });

  it('packs index entries as overlaybd does', () => {
    const entries = Buffer.from('00000000000000840800000000000000502100000000e0015820000000008000', 'hex');
    const extents = [
      { offset: 0, length: 8448 * 512, position: 4096, isZeroed: false },
      { offset: 8528 * 512, length: 120 * 512, position: 8280 * 512, isZeroed: true },
    ];
    expect(decodeIndex(entries, GiB)).toEqual(extents);
    expect(encodeIndex(extents).toString('hex', 0, 48)).toBe(
      `${entries.toString('hex')}ffffffffffff03${'00'.repeat(9)}`,
    );
  });

  it('reads any stack, in any nesting, as its changes applied in order', async () => {
    const layer = fc.record({ changes, options: fc.option(zfileOptions), isWrapped: fc.boolean() });
    const range = fc.tuple(fc.nat(DISK_BYTES), fc.nat(DISK_BYTES));
    const property = fc.asyncProperty(fc.array(layer, { minLength: 1, maxLength: 6 }), range, async (layers, ends) => {
      const blobs = layers.map(({ changes, options, isWrapped }) => {
        const payload = options ? zfile(lsmtFile(DISK_BYTES, changes), options) : lsmtFile(DISK_BYTES, changes);
        return isWrapped ? tarWrapped(payload) : payload;
      });
      const stack = await openStack(...blobs);
      const disk = applied(layers.map((each) => each.changes));
      const [start, end] = [Math.min(...ends), Math.max(...ends)];
      expect((await stack.read(start, end - start)).equals(disk.subarray(start, end))).toBe(true);
      const sparse = Buffer.alloc(DISK_BYTES);
      for (const { offset, length } of stack.dataRanges()) (await stack.read(offset, length)).copy(sparse, offset);
      expect(sparse.equals(disk)).toBe(true);
    });
    await fc.assert(property, { seed: 6, numRuns: 150 });
  });

  it('reads back what the writer wrote', async () => {
    const property = fc.asyncProperty(changes, zfileOptions, async (all, options) => {
      const data = all.filter((change) => 'bytes' in change);
      const stack = await openStack(await written(DISK_BYTES, data, options));
      expect((await stack.read(0, DISK_BYTES)).equals(applied([data]))).toBe(true);
    });
    await fc.assert(property, { seed: 6, numRuns: 60 });
  });

  it('splits runs longer than an entry can hold, far into a large disk', async () => {
    const [offset, bytes] = [5000 * GiB, halfCompressible(1, 18 * MiB)];
    const halves = [
      { offset, bytes: bytes.subarray(0, MiB) },
      { offset: offset + MiB, bytes: bytes.subarray(MiB) },
    ];
    const blob = await written(8000 * GiB, halves);
    expect((await openLayer(blob)).extents.map(({ length }) => length / 512)).toEqual([16383, 16383, 4098]);
    expect(sha256(await (await openStack(blob)).read(offset, bytes.length))).toBe(sha256(bytes));
  });

  it('writes a wrapper that tar reads, and reads a plain one', async () => {
    const payload = zfile(lsmtFile(4096, [{ offset: 0, bytes: Buffer.alloc(512, 7) }]));
    expect(execFileSync('tar', ['-xOf', '-', 'overlaybd.commit'], { input: tarWrapped(payload) })).toEqual(payload);
    const plain = pack();
    plain.entry({ name: 'any-name' }, payload);
    plain.finalize();
    expect([...(await (await openStack(await buffer(plain))).read(511, 2))]).toEqual([7, 0]);
  });

  it('takes the size from the highest layer that has one, and cuts lower layers to it', async () => {
    const stack = await openStack(
      lsmtFile(8192, [{ offset: 0, bytes: Buffer.alloc(8192, 1) }]),
      lsmtFile(1024, []),
      lsmtFile(0, []),
    );
    expect([stack.size, stack.dataRanges()]).toEqual([1024, [{ offset: 0, length: 1024 }]]);
  });

  it('says which layers have CRCs', async () => {
    const lsmt = lsmtFile(4096, []);
    const layers = await Promise.all([zfile(lsmt), zfile(lsmt, { ...LZ4, hasBlockCrcs: false }), lsmt].map(openLayer));
    expect(layers.map((layer) => layer.hasCrcs)).toEqual([true, false, false]);
  });

  it('stops opening layers once their indexes are too large together', async () => {
    const layer = await openLayer(lsmtFile(4096, [{ offset: 0, zeroed: 512 }]));
    const open = vi.fn(async () => ({ ...layer, extents: new Array(1_000_000) }));
    await expect(OverlaybdStack.open(new Array(255).fill(0), 1, open)).rejects.toThrow(/index entries/);
    expect(open).toHaveBeenCalledTimes(5);
  });

  it('refuses a layer that was never sealed', async () => {
    await expect(openLayer(lsmtFile(4096, []).subarray(0, 4096))).rejects.toThrow(/no sealed LSMT trailer/);
  });
});

describe('damaged overlaybd layers', () => {
  const data = [0, 1, 2].map((seed) => ({ offset: seed * 16384, bytes: halfCompressible(seed, 4096) }));
  const lsmt = lsmtFile(DISK_BYTES, data);

  /** The disk's first bytes, or undefined after a clear error. */
  async function outcome(blob: Buffer) {
    try {
      const stack = await openStack(blob);
      for (const { offset, length } of stack.dataRanges()) await stack.read(offset, Math.min(length, MiB));
      return await stack.read(0, Math.min(stack.size, DISK_BYTES));
    } catch (error) {
      if (error instanceof SnapyardError) return undefined;
      throw error;
    }
  }

  it.each(['lz4', 'zstd'] as const)(
    'never gives a wrong byte after a flipped bit in a layer with CRCs (%s)',
    async (compression) => {
      const blob = tarWrapped(zfile(lsmt, { ...LZ4, compression }));
      const disk = applied([data]);
      let refusals = 0;
      for (let at = 0; at < blob.length; at += 5) {
        const flipped = Buffer.from(blob);
        flipped[at]! ^= 1 << (at % 8);
        const result = await outcome(flipped);
        if (result) expect(result.equals(disk)).toBe(true);
        else refusals++;
      }
      expect(refusals).toBeGreaterThan(1000);
    },
  );

  it('gives a result or a clear error for any bytes', async () => {
    // With no checksums, damage reaches the fields and decoders behind them.
    const unchecked = (compression: 'lz4' | 'zstd') => {
      const blob = zfile(lsmt, { ...LZ4, compression, hasBlockCrcs: false });
      blob[32] = 0x03;
      blob[blob.length - 512 + 32] = 0x06;
      return blob;
    };
    const seeds = [lsmt, tarWrapped(lsmt), unchecked('lz4'), unchecked('zstd')];
    const fieldStarts = (size: number) => [0, 512, 1024, size - 8192, size - 4096, size - 640, size - 512];
    const edit = fc.record({
      near: fc.nat(7),
      at: fc.nat(160),
      anywhere: fc.nat(),
      bytes: fc.uint8Array({ maxLength: 8 }),
    });
    const property = fc.asyncProperty(
      fc.constantFrom(...seeds),
      fc.array(edit, { minLength: 1, maxLength: 4 }),
      fc.option(fc.nat(lsmt.length), { freq: 2 }),
      async (seed, edits, cutAt) => {
        const blob = Buffer.from(seed);
        for (const { near, at, anywhere, bytes } of edits) {
          const start = fieldStarts(blob.length)[near] ?? anywhere % blob.length;
          Buffer.from(bytes).copy(blob, Math.max(0, start + at));
        }
        await outcome(blob.subarray(0, cutAt ?? blob.length));
      },
    );
    await fc.assert(property, { seed: 6, numRuns: Number(process.env.FUZZ_RUNS ?? 3000) });
  });
});

describe('overlaybd manifests', () => {
  const PREFIX = 'containerd.io/snapshot/overlaybd/';
  const layer = (digest: string, more = {}) => ({
    digest,
    annotations: { ...overlaybdAnnotations({ digest, size: 1 }), ...more },
  });

  it('leaves out a prefetch trace, and leaves ordinary images alone', () => {
    const trace = layer('b', { [`${PREFIX}acceleration-layer`]: 'yes' });
    expect(overlaybdLayersOf({ layers: [layer('a'), trace] })).toEqual([layer('a')]);
    expect(overlaybdLayersOf({ layers: [{ digest: 'a' }] })).toBeUndefined();
  });

  it.each([
    { artifactType: 'application/vnd.containerd.overlaybd.turbo.v1+json', layers: [layer('a')] },
    { layers: [layer('a', { [`${PREFIX}turbo-oci/target-digest`]: 'b' })] },
    { layers: [layer('a', { [`${PREFIX}fastoci/target-media-type`]: 'b' })] },
    { layers: [layer('a', { [`${PREFIX}version`]: '0.1.0-turbo.ociv1' })] },
  ])('refuses turboOCI by name (%#)', (manifest) => {
    expect(() => overlaybdLayersOf(manifest)).toThrow(/turboOCI/);
  });

  it('refuses mixed images, and layers that name another blob', () => {
    expect(() => overlaybdLayersOf({ layers: [layer('a'), { digest: 'b' }] })).toThrow(/mixes/);
    expect(() => overlaybdLayersOf({ layers: [{ ...layer('a'), digest: 'b' }] })).toThrow(/another blob/);
  });
});

describe.runIf(hasPublicData('overlaybd'))("overlaybd's own samples", () => {
  it.each([
    {
      name: 'hello-world',
      blob: () => readFileSync(publicDataPath('overlaybd/hello-world.layer.tar')),
      entries: 515,
      first16MiB: 'efc514fb76fdd1953d6e69abc7fa4a0b410cd0c77093c2084d7004ab8323625e',
    },
    {
      name: 'ext4_64',
      blob: () => execFileSync('tar', ['-xzOf', publicDataPath('overlaybd/ext4_64.tar.gz')], { maxBuffer: 8 * MiB }),
      entries: 114 + 8209,
      first16MiB: 'b118c5f512a231756e6d332175c037b92cfa8d1c8dfcd3cb327c777046aa1c77',
    },
  ])('reads $name', async ({ blob, entries, first16MiB }) => {
    expect((await openLayer(blob())).extents).toHaveLength(entries);
    const stack = await openStack(blob());
    expect(stack.size).toBe(64 * GiB);
    expect(sha256(await stack.read(0, 16 * MiB))).toBe(first16MiB);
  });

  it("writes hello-world's LSMT header and trailer byte for byte", async () => {
    const theirs = await openLayer(readFileSync(publicDataPath('overlaybd/hello-world.layer.tar')));
    const data = await Promise.all(
      theirs.extents.map(async ({ offset, position, length }) => ({
        offset,
        bytes: await theirs.lsmt.read(position, length),
      })),
    );
    const ours = await openLayer(await written(theirs.diskBytes, data));
    expect(ours.lsmt.size).toBe(theirs.lsmt.size);
    for (const offset of [0, theirs.lsmt.size - 4096]) {
      expect(await ours.lsmt.read(offset, 4096)).toEqual(await theirs.lsmt.read(offset, 4096));
    }
  });
});
