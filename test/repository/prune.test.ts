import { readFileSync, rmSync, utimesSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test, vi } from 'vitest';
import { collect, formatReference, parseRefName, realWorld, unavailable } from '../../core/index.js';
import {
  bytesSource,
  changeSandboxRecord,
  check,
  commitSnapshot,
  DEFAULT_TIMING,
  findRecord,
  Lease,
  listRefs,
  measureUsage,
  prune,
  Repository,
  removeName,
  setPinned,
  tagSnapshot,
} from '../../repository/index.js';
import { commitDisk, folderRepository, pagesOf, partBytes } from '../support/histories.js';
import { bytesUnder, filesUnder, flipBit } from '../support/stored-files.js';

const NOW = { graceMs: 0 };
const count = (first: number, length: number) => Array.from({ length }, (_, at) => first + at);
const remove = (repository: Repository, name: string) => removeName(repository, parseRefName(name));
const namesIn = async (repository: Repository) => (await collect(listRefs(repository))).map(formatReference).sort();

/** `b` shares every third page of `a`, which has lost its name. */
async function partlyDead() {
  const repository = folderRepository();
  const kept = pagesOf(count(1, 96).map((seed) => (seed % 3 === 0 && seed < 70 ? seed : 0)));
  const removed = await commitDisk(repository, 'a', pagesOf(count(1, 96)));
  const record = await commitDisk(repository, 'b', kept, { parent: removed });
  await remove(repository, 'a');
  return { repository, folder: repository.backend.location, kept, record, removed };
}

test('compacts in place, and a reader that holds the old table goes on', async () => {
  const { repository, folder, kept, record, removed } = await partlyDead();
  const reader = new Repository(repository.backend);
  await partBytes(reader, record);
  const [packs, before] = [filesUnder(join(folder, 'packs')), bytesUnder(join(folder, 'packs'))];

  const report = await prune(repository, NOW);
  expect(report).toMatchObject({ snapshots: 1, maps: 1, packs: 0, compactedPacks: 1 });
  expect(filesUnder(join(folder, 'packs'))).toEqual(packs);
  expect(bytesUnder(join(folder, 'packs'))).toBeLessThan(kept.filter(Boolean).length * 1.1);
  expect(report.reclaimedBytes).toBeGreaterThan(before * 0.7);
  expect((await partBytes(reader, record)).equals(kept)).toBe(true);
  expect(await findRecord(repository, removed.id)).toBeUndefined();
  expect((await prune(repository, NOW)).reclaimedBytes).toBe(0);
});

test('leaves no index entry behind when it is cut short right after a compaction', async () => {
  const { repository, folder } = await partlyDead();
  const completeStaged = repository.backend.completeStaged.bind(repository.backend);
  vi.spyOn(repository.backend, 'completeStaged').mockImplementationOnce(async (...write) => {
    await completeStaged(...write);
    throw unavailable('store-away', 'It went away.', 'Try again.');
  });
  await expect(prune(repository, NOW)).rejects.toMatchObject({ code: 'store-away' });
  await remove(repository, 'b');
  await prune(repository, NOW);
  expect(filesUnder(join(folder, 'index'))).toEqual([]);
});

test('a commit stores again the pages that were compacted away', async () => {
  const { repository } = await partlyDead();
  await prune(repository, NOW);
  const again = await commitDisk(repository, 'a', pagesOf(count(1, 96)));
  expect((await partBytes(repository, again)).equals(pagesOf(count(1, 96)))).toBe(true);
  expect((await check(repository, { readShare: 1 })).objects).toEqual([]);
});

test('a dry run changes nothing, and shows what prune then does', async () => {
  const { repository, folder } = await partlyDead();
  await commitDisk(repository, 'c:1', pagesOf([200]));
  await commitDisk(repository, 'c:2', pagesOf([201]));
  const contents = () => filesUnder(folder).map((path) => [path, readFileSync(join(folder, path), 'base64')]);
  const before = contents();
  const planned = await prune(repository, { ...NOW, keepLast: 1, dryRun: true });
  expect(contents()).toEqual(before);
  const done = await prune(repository, { ...NOW, keepLast: 1 });
  expect(done).toMatchObject({ droppedNames: [{ name: 'c', tag: '1' }], snapshots: 2, packs: 1 });
  expect(planned).toEqual({ ...done, dryRun: true, reclaimedBytes: expect.closeTo(done.reclaimedBytes, -3) });
});

test('with no name left, only tombstones stay', async () => {
  const { repository, folder } = await partlyDead();
  await remove(repository, 'b');
  await prune(repository, NOW);
  expect(filesUnder(folder).filter((path) => !/^(refs|round\.cell)\//.test(path))).toEqual(['config', 'reserve']);
});

test('takes nothing younger than the grace period, whatever the clock of its own machine says', async () => {
  const { repository } = await partlyDead();
  const nextYear = new Repository(repository.backend, { ...realWorld, nowMs: () => Date.now() + 3e10 });
  expect(await prune(nextYear, { olderThanMs: 60_000 })).toMatchObject({
    reclaimedBytes: 0,
    youngSnapshots: 1,
    droppedNames: [],
  });
});

test('says how much the grace period keeps, and until when', async () => {
  const { repository } = await partlyDead();
  const { youngBytes, youngUntil } = await prune(repository, { graceMs: 60_000 });
  const times = (await collect(repository.backend.list(''))).map(({ modifiedMs }) => modifiedMs + 60_000);
  expect(Date.parse(youngUntil!)).toBeGreaterThanOrEqual(Math.min(...times));
  expect(Date.parse(youngUntil!)).toBeLessThanOrEqual(Math.max(...times) + 1);
  const { reclaimedBytes, ...rest } = await prune(repository, NOW);
  expect(youngBytes).toBeCloseTo(reclaimedBytes, -3);
  expect(rest).toMatchObject({ youngBytes: 0, youngUntil: null });
});

test('a policy with labels sees only the tags that have them all', async () => {
  const repository = folderRepository();
  const labelled = { 1: { ci: '', os: 'a' }, 2: { ci: '', os: 'b' }, 3: { ci: 'x', os: 'a' }, 4: { os: 'a' } };
  for (const [tag, labels] of Object.entries(labelled))
    await commitDisk(repository, `app:${tag}`, pagesOf([1]), { labels });
  await prune(repository, { keepLast: 1, labels: ['ci', 'os=a'] });
  expect(await namesIn(repository)).toEqual(['app:2', 'app:3', 'app:4']);
  await expect(prune(repository, { labels: ['ci'] })).rejects.toMatchObject({ code: 'bad-usage' });
});

test('keeps a removed snapshot while it is leased, and not after the lease has expired', async () => {
  const { repository, folder, removed } = await partlyDead();
  await using lease = new Lease(repository, removed, 'test');
  expect(await lease.isHeld).toBe(true);
  expect((await prune(repository, NOW)).reclaimedBytes).toBe(0);
  for (const path of filesUnder(join(folder, 'leases'))) utimesSync(join(folder, 'leases', path), 1000, 1000);
  expect((await prune(repository, NOW)).snapshots).toBe(1);
  expect(filesUnder(join(folder, 'leases'))).toEqual([]);
});

test("keeps what a sandbox's record pins, under any policy", async () => {
  const repository = folderRepository();
  const base = await commitDisk(repository, 'a', pagesOf([1, 2]));
  await changeSandboxRecord(repository, 'box', [base], () => ({ owner: null, pins: [base], data: null }));
  expect(await prune(repository, { ...NOW, olderThanMs: 0 })).toMatchObject({
    droppedNames: [{ name: 'a' }],
    snapshots: 0,
  });
  expect((await partBytes(repository, base)).equals(pagesOf([1, 2]))).toBe(true);
  await changeSandboxRecord(repository, 'box', [], () => null);
  expect((await prune(repository, NOW)).snapshots).toBe(1);
});

test('a policy keeps the newest tags and the pinned ones, within its match', async () => {
  const repository = folderRepository();
  for (const name of ['ci/a:1', 'ci/a:2', 'ci/a:V3', 'ci/a:4', 'prod:1', 'prod:2'])
    await commitDisk(repository, name, pagesOf([1]));
  await setPinned(repository, parseRefName('ci/a:1'), true);
  await prune(repository, { keepLast: 2, olderThanMs: 3_600_000 });
  expect(await namesIn(repository)).toHaveLength(6);
  await prune(repository, { keepLast: 2, match: 'ci/*' });
  expect(await namesIn(repository)).toEqual(['ci/a:1', 'ci/a:4', 'ci/a:V3', 'prod:1', 'prod:2']);
  await prune(repository, { olderThanMs: 0, match: '*:1' });
  expect(await namesIn(repository)).toEqual(['ci/a:1', 'ci/a:4', 'ci/a:V3', 'prod:2']);
});

test('keeps cached build steps while their template has a name, and under any policy', async () => {
  const repository = folderRepository();
  const steps = await Promise.all(
    [1, 2, 3].map((step) => commitDisk(repository, `build-cache/run:${step}`, pagesOf([step]))),
  );
  await commitDisk(repository, 'app', pagesOf([2]), { steps: [steps[0].id, steps[1].id] });
  expect((await prune(repository)).droppedSteps).toBe(0);
  expect((await prune(repository, { ...NOW, buildCacheMs: 60_000 })).droppedSteps).toBe(0);
  expect(await prune(repository, { ...NOW, keepLast: 1 })).toMatchObject({ droppedSteps: 1, droppedNames: [] });
  expect(await namesIn(repository)).toEqual(['app:latest', 'build-cache/run:1', 'build-cache/run:2']);
  expect((await prune(repository, { buildCacheMs: 0, dryRun: true })).droppedSteps).toBe(2);
  expect((await measureUsage(repository)).names).toMatchObject([{ name: 'app', freedBytes: expect.closeTo(9000, -3) }]);
  await remove(repository, 'app');
  expect(await prune(repository, NOW)).toMatchObject({ droppedSteps: 2, snapshots: 3, packs: 2 });
});

test('a policy leaves a name that was moved after the plan was made', async () => {
  const repository = folderRepository();
  await commitDisk(repository, 'a', pagesOf([1]));
  const newer = await commitDisk(repository, 'b', pagesOf([2]));
  const { backend } = repository;
  const replaceCell = backend.replaceCell.bind(backend);
  backend.replaceCell = async (...write) => {
    backend.replaceCell = replaceCell;
    await tagSnapshot(repository, newer, [parseRefName('a')]);
    return replaceCell(...write);
  };
  expect((await prune(repository, { ...NOW, olderThanMs: 0, match: 'a' })).droppedNames).toEqual([]);
  expect(await namesIn(repository)).toEqual(['a:latest', 'b:latest']);
});

test('waits for an upload that reuses removed data, and leaves that snapshot whole', async () => {
  const repository = new Repository(folderRepository().backend, realWorld, { ...DEFAULT_TIMING, pollMs: 5 });
  const disk = pagesOf(count(1, 64));
  await commitDisk(repository, 'old', disk);
  await remove(repository, 'old');
  let pruning: Promise<unknown> | undefined;
  const read = (target: Buffer) =>
    new Promise<void>((resolve) => {
      disk.copy(target);
      pruning = prune(repository, { ...NOW, onProgress: ({ phase }) => phase.startsWith('Waiting') && resolve() });
    });
  const { record, addedBytes } = await commitSnapshot(repository, {
    parts: { disk: { ...bytesSource(disk), read } },
    names: [parseRefName('new')],
  });
  expect(await pruning).toMatchObject({ snapshots: 1, packs: 0 });
  expect(addedBytes).toBeLessThan(4096);
  expect((await partBytes(repository, record)).equals(disk)).toBe(true);
});

test.each([
  ['a ref', /^refs\/b.tags.*value/],
  ['a segment', /^maps\//],
  ['a pinned record', /\.record$/],
])('stops before it deletes anything when %s cannot be read', async (_, pattern) => {
  const { repository, folder, removed } = await partlyDead();
  await changeSandboxRecord(repository, 'box', [removed], () => ({ owner: null, pins: [removed], data: null }));
  await commitDisk(repository, 'garbage', pagesOf([500]));
  for (const path of filesUnder(folder).filter((each) => pattern.test(each))) flipBit(join(folder, path), 20);
  const before = filesUnder(folder);
  await expect(prune(repository, { ...NOW, olderThanMs: 0, match: 'garbage' })).rejects.toMatchObject({ exitCode: 5 });
  expect(filesUnder(folder)).toEqual(before);
});

test('removes abandoned uploads, and leaves files that are not its own', async () => {
  const { repository, folder } = await partlyDead();
  const [abandoned, recent] = await Promise.all(
    [1, 2].map(() => repository.backend.stage('packs/00/x', Buffer.alloc(9))),
  );
  utimesSync(join(folder, '.staging', abandoned.token), 1000, 1000);
  writeFileSync(join(folder, 'packs/notes.txt'), 'mine');
  rmSync(join(folder, 'reserve'));
  expect((await prune(repository, NOW)).abandonedUploads).toBe(1);
  expect(filesUnder(folder)).toEqual(
    expect.arrayContaining([`.staging/${recent.token}`, 'packs/notes.txt', 'reserve']),
  );
});

test('a lease outlives a moment in which its credentials are refused', async () => {
  const { repository, removed } = await partlyDead();
  const { backend } = repository;
  await using lease = new Lease(
    new Repository(backend, realWorld, { ...DEFAULT_TIMING, leaseRenewalMs: 5 }),
    removed,
    'test',
  );
  await lease.isHeld;
  const put = vi
    .spyOn(backend, 'put')
    .mockRejectedValueOnce(unavailable('access-denied', 'The token has expired.', ''));
  await expect.poll(() => put.mock.calls.length, { timeout: 30_000 }).toBeGreaterThan(2);
});
