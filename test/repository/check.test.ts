import { readFileSync, rmSync, statSync, symlinkSync, truncateSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test, vi } from 'vitest';
import { NodeCache, repairFromCache, storeHotSet } from '../../cache/index.js';
import { collect, MiB, parseRefName } from '../../core/index.js';
import {
  check,
  copySnapshots,
  PosixBackend,
  prune,
  Repository,
  removeReferences,
  repair,
  resolveSnapshot,
  tagSnapshot,
} from '../../repository/index.js';
import { commitDisk, folderRepository, pagesOf, partBytes } from '../support/histories.js';
import { scratchDir } from '../support/scratch.js';
import { filesUnder, flipBit } from '../support/stored-files.js';

const ALL = { readShare: 1 };
const count = (first: number, length: number) => Array.from({ length }, (_, at) => first + at);
const [WHOLE, HALF] = [pagesOf(count(1, 64)), pagesOf(count(1, 24))];

/** One pack: `whole` uses all of it, and `half` its first two frames. */
async function sample() {
  const repository = folderRepository();
  const folder = repository.backend.location;
  const whole = await commitDisk(repository, 'whole', WHOLE);
  const half = await commitDisk(repository, 'half', HALF, { parent: whole });
  const fileLike = (pattern: RegExp) => filesUnder(folder).find((path) => pattern.test(path))!;
  const fresh = () => new Repository(repository.backend);
  const read = async (name: string) => partBytes(fresh(), await resolveSnapshot(fresh(), parseRefName(name)));
  return { repository, folder, whole, half, fileLike, fresh, read, pack: fileLike(/^packs/) };
}

function cacheFor(repository: Repository) {
  return new NodeCache({ cacheDir: scratchDir(), cacheSize: 64 * MiB }, repository);
}

async function backUp(source: Repository) {
  const target = folderRepository();
  // Other pages first, so that its frames are not those of the source.
  await commitDisk(target, 'other', pagesOf([900, ...count(1, 64)]));
  await collect(copySnapshots({ source, target }, { references: [], isEverything: true }));
  return target;
}

test('a flipped bit in any stored object is found, and gives an error or the right bytes', async () => {
  const { repository, folder, whole, fresh, read } = await sample();
  await using cache = cacheFor(repository);
  await storeHotSet(
    cache,
    whole,
    [3, 40].map((page) => ({ part: 'disk', page, count: 2 })),
  );
  await commitDisk(repository, 'gone', pagesOf([700]));
  await removeReferences(repository, [parseRefName('gone')]);
  await prune(repository, { graceMs: 0 });

  const paths = filesUnder(folder).filter((path) => path !== 'reserve' && statSync(join(folder, path)).size > 0);
  expect(new Set(paths.map((path) => path.split('/')[0]))).toEqual(
    new Set(['config', 'index', 'maps', 'packs', 'refs', 'round.cell', 'snapshots']),
  );
  for (const path of paths) {
    const { size } = statSync(join(folder, path));
    for (const offset of path.startsWith('packs') ? [4, 9, 60, 400, 2500, size >> 1, -1] : [4, size >> 1, -1]) {
      flipBit(join(folder, path), offset);
      expect(
        await read('whole').then(
          (bytes) => bytes.equals(WHOLE),
          (error) => error.exitCode === 5,
        ),
        `${path} at ${offset}`,
      ).toBe(true);
      const { objects } = await check(fresh(), ALL);
      expect(
        objects.map(({ key }) => path.startsWith(key)),
        `${path} at ${offset}`,
      ).toEqual([true]);
      flipBit(join(folder, path), offset);
    }
  }
});

test('names only the snapshots that use a damaged frame, and sees it only when it reads data', async () => {
  const { folder, whole, pack, fresh, read } = await sample();
  flipBit(join(folder, pack), -10);
  expect((await check(fresh())).objects).toEqual([]);
  expect(await check(fresh(), { readShare: 0.01 })).toMatchObject({
    damaged: [whole.id],
    damagedNames: ['whole:latest'],
    objects: [{ key: pack }],
  });
  expect((await read('half')).equals(HALF)).toBe(true);
});

test.each([
  ['missing', (path: string) => rmSync(path)],
  ['cut short', (path: string) => truncateSync(path, 70_000)],
])('sees a pack that is %s without reading data', async (_, spoil) => {
  const { folder, whole, half, pack, fresh } = await sample();
  spoil(join(folder, pack));
  expect((await check(fresh())).damaged).toEqual([whole.id, half.id].sort());
});

test('after a repair with no source, commits do not reuse damaged pages, and a later repair still works', async () => {
  const { repository, folder, whole, pack, fresh, read } = await sample();
  const backup = await backUp(repository);
  await removeReferences(backup, [parseRefName('whole')]);
  await prune(backup, { graceMs: 0 });
  flipBit(join(folder, pack), -10);
  expect(await repair(fresh(), ALL)).toMatchObject({ damaged: [whole.id], repaired: [] });
  expect((await check(fresh())).damaged).toEqual([whole.id]);

  await commitDisk(fresh(), 'again', WHOLE, { parent: whole });
  expect((await read('again')).equals(WHOLE)).toBe(true);
  expect(await repair(fresh(), { ...ALL, backup })).toMatchObject({ objects: [], repaired: [pack] });
  expect((await read('whole')).equals(WHOLE)).toBe(true);
});

test('mends a frame of a compacted pack from a second repository', async () => {
  const { repository, folder, pack, fresh, read } = await sample();
  const backup = await backUp(repository);
  await removeReferences(repository, [parseRefName('whole')]);
  await prune(repository, { graceMs: 0 });
  const sound = readFileSync(join(folder, pack));
  flipBit(join(folder, pack), -10);
  expect((await repair(fresh(), { ...ALL, backup })).repaired).toEqual([pack]);
  expect(readFileSync(join(folder, pack)).equals(sound)).toBe(true);
  expect((await read('half')).equals(HALF)).toBe(true);
});

test('a repair reads a sound pack once, and still reports what it could not mend', async () => {
  const { repository, folder, pack, fresh } = await sample();
  await commitDisk(repository, 'sound', pagesOf(count(500, 20)));
  flipBit(join(folder, pack), -10);
  const get = vi.spyOn(repository.backend, 'get');
  const report = await repair(fresh(), ALL);
  const wholeReads = get.mock.calls.filter(([key, options]) => key.startsWith('packs/') && !options?.range);
  expect(wholeReads.filter(([key]) => key !== pack)).toHaveLength(1);
  expect(report).toMatchObject({ repaired: [], damagedNames: ['whole:latest'] });
  expect(report.readBytes).toBeGreaterThan(statSync(join(folder, pack)).size);
});

test('brings back lost packs and maps from the node cache', async () => {
  const { repository, folder, whole, half, fresh, read } = await sample();
  await using cache = cacheFor(repository);
  for (const record of [whole, half]) {
    await using reader = cache.openSnapshot(record);
    await reader.part('disk').read(0, WHOLE.length);
  }
  for (const lost of ['packs', 'maps']) rmSync(join(folder, lost), { recursive: true });
  const report = await repair(fresh(), { ...ALL, ...repairFromCache(cache) });
  expect([report.objects, report.repaired.length]).toEqual([[], 3]);
  expect((await read('whole')).equals(WHOLE)).toBe(true);
});

test('copies snapshots again from a second repository when their packs are gone', async () => {
  const { repository, folder, whole, fresh, read } = await sample();
  const backup = await backUp(repository);
  rmSync(join(folder, 'packs'), { recursive: true });
  expect((await repair(fresh(), { ...ALL, backup })).objects).toEqual([]);
  await prune(fresh(), { graceMs: 0 });
  expect((await resolveSnapshot(fresh(), parseRefName('whole'))).id).toBe(whole.id);
  expect((await read('whole')).equals(WHOLE) && (await read('half')).equals(HALF)).toBe(true);
});

test('rebuilds the config, a record, the index, a hot set and the round', async () => {
  const { repository, folder, whole, fileLike, fresh } = await sample();
  await using cache = cacheFor(repository);
  await storeHotSet(
    cache,
    whole,
    [3, 40].map((page) => ({ part: 'disk', page, count: 2 })),
  );
  const round = await repository.backend.getCell('round.cell');
  await repository.backend.replaceCell('round.cell', Buffer.from('nonsense'), round!.version);
  const before = filesUnder(folder).filter((path) => !path.startsWith('round'));
  flipBit(join(folder, fileLike(/\.hot$/)), -1);
  writeFileSync(join(folder, fileLike(/\.record$/)), '');
  for (const lost of ['config', 'index']) rmSync(join(folder, lost), { recursive: true });

  const report = await repair(fresh(), { ...ALL, ...repairFromCache(cache) });
  expect([report.objects, report.repaired.length]).toEqual([[], 4]);
  expect(filesUnder(folder).filter((path) => !path.startsWith('round'))).toEqual(before);
});

test('names a damaged ref, which can then be removed', async () => {
  const { folder, fileLike, fresh } = await sample();
  flipBit(join(folder, fileLike(/^refs\/half.*value/)), 50);
  expect((await check(fresh())).damagedNames).toEqual(['half:latest']);
  await removeReferences(fresh(), [parseRefName('half')]);
  expect((await check(fresh())).objects).toEqual([]);
});

test('takes a step that it cannot mend out of the build cache', async () => {
  const { repository, folder, whole, pack, fresh } = await sample();
  await tagSnapshot(repository, whole, [parseRefName('build-cache/run:1')]);
  flipBit(join(folder, pack), -10);
  expect((await check(fresh(), ALL)).damagedNames).toEqual(['build-cache/run:1', 'whole:latest']);
  expect((await repair(fresh(), ALL)).damagedNames).toEqual(['whole:latest']);
});

test('finds that a named snapshot has lost its committed mark, and puts it back', async () => {
  const { folder, whole, fileLike, fresh } = await sample();
  const mark = fileLike(new RegExp(`${whole.nonce}.committed`));
  rmSync(join(folder, mark));
  expect((await check(fresh())).objects).toMatchObject([{ key: mark }]);
  expect(await repair(fresh(), ALL)).toMatchObject({ objects: [], repaired: [mark] });
  expect(await resolveSnapshot(fresh(), { id: whole.id })).toEqual(whole);
});

test('takes a ref that is a plain file, as in a bucket, for damage that stops prune', async () => {
  const { folder, fresh } = await sample();
  writeFileSync(join(folder, 'refs/half.tags/synced.cell'), 'bytes');
  expect((await check(fresh())).damagedNames).toEqual(['half:synced']);
  await expect(prune(fresh(), { graceMs: 0 })).rejects.toMatchObject({ hint: expect.stringContaining('snapyard rm') });
  await removeReferences(fresh(), [parseRefName('half:synced')]);
  expect((await check(fresh())).objects).toEqual([]);
});

test('a backup fails when its source is no repository, or its target holds something else', async () => {
  const backUpTo = (source: Repository, target: Repository) =>
    collect(copySnapshots({ source, target }, { references: [], isEverything: true }));
  await expect(backUpTo(folderRepository(), folderRepository())).rejects.toMatchObject({ code: 'no-repository' });
  const folder = scratchDir();
  symlinkSync(scratchDir(), join(folder, 'link'));
  const target = new Repository(new PosixBackend(folder));
  await expect(backUpTo((await sample()).repository, target)).rejects.toMatchObject({ code: 'not-a-repository' });
});
