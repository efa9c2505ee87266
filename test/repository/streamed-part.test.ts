import { closeSync, openSync, readSync } from 'node:fs';
import { join } from 'node:path';
import fc from 'fast-check';
import { expect, test } from 'vitest';
import { MiB, PAGE_BYTES, parseRefName } from '../../core/index.js';
import { SEGMENT_PAGES, type SnapshotRecord } from '../../formats/index.js';
import { check, commitSnapshot, exportFiles, readRef, StreamedPart } from '../../repository/index.js';
import { folderRepository } from '../support/histories.js';
import { scratchDir, seededBytes } from '../support/scratch.js';

test('a part that is written and discarded in any order, over its parent, reads back exactly', async () => {
  const repository = folderRepository();
  // The pages lie around the border of two segments.
  const [base, length] = [(SEGMENT_PAGES - 20) * PAGE_BYTES, 60 * PAGE_BYTES];
  const change = fc.record({
    page: fc.nat(40),
    within: fc.constantFrom(0, 0, 1024),
    bytes: fc.constantFrom(0, 1, 4096, 30_000),
    seed: fc.nat(3),
  });
  const property = fc.asyncProperty(
    fc.array(fc.array(change, { maxLength: 12 }), { minLength: 1, maxLength: 3 }),
    async (commits) => {
      const expected = Buffer.alloc(length);
      let parent: SnapshotRecord | undefined;
      for (const changes of commits) {
        const disk = new StreamedPart(async (sink) => {
          let lastPage = -1;
          for (const { page, within, bytes, seed } of changes) {
            const offset = page * PAGE_BYTES;
            // Such a write would go on with the page, and not replace it.
            if (bytes > 0 && page === lastPage) continue;
            const pageCount = bytes === 0 ? 5 : Math.ceil((within + bytes) / PAGE_BYTES);
            expected.fill(0, offset, offset + pageCount * PAGE_BYTES);
            lastPage = bytes === 0 ? -1 : page + pageCount - 1;
            const data = seededBytes(seed, bytes);
            data.copy(expected, offset + within);
            if (bytes === 0) sink.discard(base + offset, pageCount * PAGE_BYTES);
            for (let at = 0; at < bytes; at += 7000)
              sink.write(base + offset + within + at, data.subarray(at, at + 7000));
            await sink.ready();
          }
          return base + length;
        });
        parent = (await commitSnapshot(repository, { parts: { disk }, parent })).record;
      }
      const [disk, actual] = [join(scratchDir(), 'disk'), Buffer.alloc(length)];
      await exportFiles(repository, parent!, { disk });
      const fd = openSync(disk, 'r');
      readSync(fd, actual, 0, length, base);
      closeSync(fd);
      expect(actual.equals(expected)).toBe(true);
    },
  );
  await fc.assert(property, { seed: 1, numRuns: 15 });
  expect((await check(repository, { readData: true })).objects).toEqual([]);
});

test('a writer that fails publishes nothing, and a commit that fails stops its writer', async () => {
  const repository = folderRepository();
  const name = parseRefName('app');
  const failing = new StreamedPart(async (sink) => {
    sink.write(0, seededBytes(1, 17 * MiB));
    throw new Error('A digest is wrong.');
  });
  await expect(commitSnapshot(repository, { parts: { disk: failing }, names: [name] })).rejects.toThrow('digest');
  expect(await readRef(repository, name)).toBeUndefined();

  repository.onPackStored = () => {
    throw new Error('The store is full.');
  };
  let writtenMiB = 0;
  const long = new StreamedPart(async (sink) => {
    for (; writtenMiB < 1024; await sink.ready()) sink.write(writtenMiB * MiB, seededBytes(writtenMiB++, MiB));
    return 1024 * MiB;
  });
  await expect(commitSnapshot(repository, { parts: { disk: long } })).rejects.toThrow('full');
  expect(writtenMiB).toBeLessThan(256);
});
