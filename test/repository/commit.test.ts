import {
  chmodSync,
  closeSync,
  ftruncateSync,
  mkdirSync,
  openSync,
  readdirSync,
  rmSync,
  statSync,
  writeFileSync,
  writeSync,
} from 'node:fs';
import { join } from 'node:path';
import { setFlagsFromString } from 'node:v8';
import { runInNewContext } from 'node:vm';
import fc from 'fast-check';
import { expect, test } from 'vitest';
import { GiB, KiB, MiB, PAGE_BYTES, parseRefName, TiB } from '../../core/index.js';
import { CONFIG, encodeDocument, SEGMENT_PAGES } from '../../formats/index.js';
import { MapWriter } from '../../repository/commit/map-writer.js';
import {
  bytesSource,
  check,
  commitSnapshot,
  fetchSegment,
  importFiles,
  PosixBackend,
  Repository,
  resolveSnapshot,
} from '../../repository/index.js';
import { commitDisk, folderRepository, pagesOf, partBytes, smallDisks } from '../support/histories.js';
import { scratchDir, seededBytes } from '../support/scratch.js';

const count = (first: number, length: number) => Array.from({ length }, (_, at) => first + at);
const commit = (repository: Repository, disk: Buffer, more = {}) =>
  commitSnapshot(repository, { parts: { disk: bytesSource(disk) }, ...more });

test('any line of children, whole or as diffs, reads back exactly', async () => {
  const repository = folderRepository();
  const steps = fc.array(fc.tuple(smallDisks, fc.option(fc.uniqueArray(fc.nat(39)))), { maxLength: 4 });
  await fc.assert(
    fc.asyncProperty(smallDisks, steps, async (first, later) => {
      let [parent, expected] = [await commitDisk(repository, 'a', first), first];
      for (const [drawn, changed] of later) {
        const isDiff = changed !== null && drawn.length >= expected.length;
        const pages = (changed ?? []).filter((page) => page * PAGE_BYTES < drawn.length).sort((a, b) => a - b);
        const ranges = () => pages.map((page) => ({ offset: page * PAGE_BYTES, length: PAGE_BYTES }));
        const disk = isDiff ? { ...bytesSource(drawn), isDiff, ranges } : bytesSource(drawn);
        expected = isDiff ? Buffer.concat([expected], drawn.length) : drawn;
        for (const { offset } of isDiff ? ranges() : []) drawn.copy(expected, offset, offset, offset + PAGE_BYTES);
        parent = (await commitSnapshot(repository, { parts: { disk }, parent })).record;
        expect((await partBytes(repository, parent)).equals(expected)).toBe(true);
      }
    }),
    { seed: 2, numRuns: 25 },
  );
  expect((await check(repository, { readShare: 1 })).objects).toEqual([]);
});

test('finds stored pages through the index, wherever they lie, across several packs', async () => {
  const repository = folderRepository();
  const data = seededBytes('large', 70 * MiB);
  await commit(repository, data);
  const moved = Buffer.concat([data.subarray(40 * MiB), Buffer.alloc(3 * PAGE_BYTES), data.subarray(0, 40 * MiB)]);
  const { record, addedBytes } = await commit(repository, moved);
  expect(addedBytes).toBeLessThan(4 * KiB);
  expect((await partBytes(repository, record)).equals(moved)).toBe(true);
});

test('stores a page once for the disk and the memory that caches it, and zeros not at all', async () => {
  const parts = {
    memory: bytesSource(pagesOf([0, 0, ...count(1, 40).reverse()])),
    disk: bytesSource(pagesOf([...count(1, 40), 0])),
  };
  const { addedBytes } = await commitSnapshot(folderRepository(), { parts });
  expect(addedBytes).toBeLessThan(41 * PAGE_BYTES);
});

test('stores a few pages again, when sharing them would cost readers another pack', async () => {
  const repository = folderRepository();
  await commit(repository, pagesOf([1, 2, 3]));
  const { record } = await commit(repository, pagesOf([1, 2, 3, ...count(100, 60)]));
  expect((await fetchSegment(repository, record.parts.disk.segments[0])).packs).toHaveLength(1);
});

function sparseFile(size: number, writes: Array<[offset: number, bytes: Buffer]>) {
  const path = join(scratchDir(), 'file');
  const fd = openSync(path, 'w');
  ftruncateSync(fd, size);
  for (const [offset, bytes] of writes) writeSync(fd, bytes, 0, bytes.length, offset);
  closeSync(fd);
  return path;
}

test('a child of a huge sparse disk shares the segments that it did not change', async () => {
  const repository = folderRepository();
  const [name, far] = [parseRefName('a'), 300 * GiB];
  const disk = (seed: number) =>
    sparseFile(512 * GiB, [
      [0, pagesOf([1])],
      [far, pagesOf([seed])],
    ]);
  const parent = (await importFiles(repository, { name, files: { disk: disk(2) } })).record;
  const child = (await importFiles(repository, { name, files: { disk: disk(3) }, parent: name })).record;
  expect(child.parent).toBe(parent.id);
  expect(child.parts.disk.segments.map(({ index }) => index)).toEqual([0, 2400]);
  expect(child.parts.disk.segments[0]).toEqual(parent.parts.disk.segments[0]);
  expect(child.parts.disk.segments[1]).not.toEqual(parent.parts.disk.segments[1]);
});

test('in a Firecracker diff a hole is unchanged, and a written page of zeros is zeros', async () => {
  const repository = folderRepository();
  const name = parseRefName('a');
  const whole = sparseFile(4 * PAGE_BYTES, [[0, pagesOf([1, 2, 3, 4])]]);
  await importFiles(repository, { name, files: { disk: whole, memory: whole } });
  const memory = sparseFile(4 * PAGE_BYTES, [[PAGE_BYTES, pagesOf([0, 9])]]);
  const { record } = await importFiles(repository, { name, files: { memory }, parent: name, isMemoryDiff: true });
  expect((await partBytes(repository, record, 'memory')).equals(pagesOf([1, 0, 9, 4]))).toBe(true);
  const short = { name, files: { memory: sparseFile(PAGE_BYTES, []) }, parent: name, isMemoryDiff: true };
  await expect(importFiles(repository, short)).rejects.toMatchObject({ code: 'diff-size', exitCode: 2 });
});

test('eight first writers that race for one name leave one whole snapshot under it', async () => {
  const folder = join(scratchDir(), 'repository');
  const open = () => new Repository(new PosixBackend(folder));
  const records = await Promise.all(count(1, 8).map((seed) => commitDisk(open(), 'a', pagesOf([seed]))));
  const winner = await resolveSnapshot(open(), parseRefName('a'));
  expect((await partBytes(open(), winner)).equals(pagesOf([1 + records.findIndex(({ id }) => id === winner.id)]))).toBe(
    true,
  );
});

test('a commit that fails publishes nothing and leaves no marker', async () => {
  const repository = folderRepository();
  const before = await commitDisk(repository, 'a', pagesOf([1]));
  const disk = { ...bytesSource(pagesOf([2])), read: () => Promise.reject(new Error('unreadable')) };
  await expect(commitSnapshot(repository, { parts: { disk }, names: [parseRefName('a')] })).rejects.toThrow(
    'unreadable',
  );
  expect((await resolveSnapshot(repository, parseRefName('a'))).id).toBe(before.id);
  expect(await repository.backend.list('commits/')[Symbol.asyncIterator]().next()).toMatchObject({ done: true });
});

test('refuses a part past the limit before reading any of it', async () => {
  const disk = { ...bytesSource(Buffer.alloc(0)), size: 5 * TiB };
  await expect(commitSnapshot(folderRepository(), { parts: { disk } })).rejects.toMatchObject({
    code: 'part-too-large',
  });
});

test('refuses a folder that holds something else, and leaves it as it was', async () => {
  const folder = scratchDir();
  mkdirSync(join(folder, 'photos'));
  writeFileSync(join(folder, 'photos/cat.jpg'), '');
  await expect(commit(new Repository(new PosixBackend(folder)), pagesOf([1]))).rejects.toMatchObject({
    code: 'not-a-repository',
  });
  expect(readdirSync(folder)).toEqual(['photos']);
});

test('refuses to read or write a repository of a newer format', async () => {
  const { backend } = folderRepository();
  await commitDisk(new Repository(backend), 'a', pagesOf([1]));
  await backend.put('config', encodeDocument({ ...CONFIG, version: 3 }, { id: 'a'.repeat(32) }));
  const refusal = { code: 'newer-format', exitCode: 6 };
  await expect(resolveSnapshot(new Repository(backend), parseRefName('a'))).rejects.toMatchObject(refusal);
  await expect(commit(new Repository(backend), pagesOf([1]))).rejects.toMatchObject(refusal);
});

test('a repository folder is closed to other users, unless it was made beforehand', async () => {
  const [fresh, shared] = [join(scratchDir(), 'new/repository'), scratchDir()];
  chmodSync(shared, 0o770);
  for (const folder of [fresh, shared]) await new Repository(new PosixBackend(folder)).create();
  expect([fresh, shared].map((folder) => statSync(folder).mode & 0o777)).toEqual([0o700, 0o770]);
});

test('the map of a part that repeats one page takes little memory while it is written', async () => {
  setFlagsFromString('--expose-gc');
  const heapBytes = () => {
    runInNewContext('gc')();
    return process.memoryUsage().heapUsed;
  };
  const map = new MapWriter(folderRepository(), undefined, false, undefined);
  const page = { pack: { id: '0'.repeat(32), digest: '0'.repeat(64), frameCount: 1 }, packPage: 0 };
  const before = heapBytes();
  for (let first = 0; first < 16 * SEGMENT_PAGES; first += SEGMENT_PAGES) {
    await map.open([first]);
    for (let at = 0; at < SEGMENT_PAGES; at++) map.set(first + at, page);
  }
  expect(heapBytes() - before).toBeLessThan(8 * MiB);
  expect((await map.finish()).segments).toHaveLength(16);
});

test('takes a folder that has vanished for an outage, and not for damage', async () => {
  const repository = folderRepository();
  const record = await commitDisk(repository, 'a', pagesOf([1]));
  rmSync(repository.backend.location, { recursive: true });
  await expect(fetchSegment(repository, record.parts.disk.segments[0])).rejects.toMatchObject({ kind: 'unavailable' });
});
