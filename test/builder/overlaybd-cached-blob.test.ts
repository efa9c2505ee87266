import fc from 'fast-check';
import { expect, it } from 'vitest';
import { CachedBlob } from '../../builder/overlaybd/cached-blob.js';
import { KiB, MiB } from '../../core/index.js';
import { seededBytes } from '../support/scratch.js';

const BYTES = seededBytes('blob', 8 * MiB + 123);

function cachedBlob({ forgets = false, failures = 0 } = {}) {
  const chunks = new Map<string, Buffer>();
  const store = {
    get: (key: string) => chunks.get(key),
    put: (key: string, bytes: Buffer) => void (forgets || chunks.set(key, bytes)),
  };
  const requestedBytes: number[] = [];
  const blob = new CachedBlob(store, 'key', BYTES.length, async (offset, length) => {
    if (requestedBytes.push(length) <= failures) throw new Error('away');
    await new Promise(setImmediate);
    return BYTES.subarray(offset, offset + length);
  });
  return { blob, requestedBytes };
}

it('gives the right bytes to any readers at once, even when the cache keeps nothing', async () => {
  const read = fc.record({ back: fc.nat(400 * KiB), length: fc.nat(200 * KiB), refresh: fc.boolean() });
  const property = fc.asyncProperty(fc.boolean(), fc.array(fc.array(read)), async (forgets, readers) => {
    const { blob } = cachedBlob({ forgets });
    const readAll = async (reads: (typeof readers)[number]) => {
      for (const { back, length, refresh } of reads) {
        const expected = BYTES.subarray(BYTES.length - back).subarray(0, length);
        expect((await blob.read(BYTES.length - back, expected.length, { refresh })).equals(expected)).toBe(true);
      }
    };
    await Promise.all(readers.map(readAll));
  });
  await fc.assert(property, { seed: 6, numRuns: 60 });
});

it('shares a request between readers, and does not remember its failure', async () => {
  const { blob, requestedBytes } = cachedBlob({ failures: 1 });
  await expect(blob.read(MiB, 10)).rejects.toThrow('away');
  await Promise.all([0, 1, 2].map((page) => blob.read(MiB + page * 4096, 4096)));
  expect(requestedBytes).toEqual([32 * KiB, 32 * KiB]);
});

it('makes ever longer requests while it is read in sequence', async () => {
  const { blob, requestedBytes } = cachedBlob();
  for (let offset = 0; offset < 5 * MiB; offset += 16 * KiB) await blob.read(offset, 16 * KiB);
  expect(requestedBytes.map((bytes) => bytes / KiB)).toEqual([32, 64, 128, 256, 512, 1024, 2048, 2048]);
});
