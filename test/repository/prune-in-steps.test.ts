// Prune over several runs: what it remembers between them, and its budget.
import { join } from 'node:path';
import { expect, test, vi } from 'vitest';
import { CountedFolder } from '../../bench/counted-folder.js';
import { makeManySnapshots, nameOfSnapshot } from '../../bench/many-snapshots.js';
import { parseRefName, realWorld } from '../../core/index.js';
import { readRound, writeRound } from '../../repository/handshake/round.js';
import { check, localFolder, prune, Repository, removeName, tagSnapshot } from '../../repository/index.js';
import { Budget, BudgetSpent } from '../../repository/prune/budget.js';
import { commitDisk, folderRepository, pagesOf, partBytes } from '../support/histories.js';
import { scratchDir } from '../support/scratch.js';

const spilling = () => ({ graceMs: 0, localFiles: localFolder(scratchDir(), 2000) });
const count = (first: number, length: number) => Array.from({ length }, (_, at) => first + at);

async function manySnapshots(snapshots: number) {
  const backend = new CountedFolder(join(scratchDir(), 'repository'));
  await makeManySnapshots(backend.location, snapshots);
  return { backend, repository: new Repository(backend) };
}

test('a second run reads only what has changed', async () => {
  const { backend, repository } = await manySnapshots(400);
  const options = spilling();
  expect(await prune(repository, options)).toMatchObject({ snapshots: 40, maps: 40, packs: 40, finished: true });
  await removeName(repository, nameOfSnapshot(0));
  const first = backend.requests;
  expect(await prune(repository, options)).toMatchObject({ snapshots: 1, maps: 1, packs: 1 });
  expect(backend.requests - first).toBeLessThan(0.1 * first);
  expect(await check(repository, options)).toMatchObject({ objects: [], snapshots: 359, packs: 359 });
});

test('sees that a remembered name has moved, though its cell has the same size', async () => {
  const repository = folderRepository();
  const options = spilling();
  await commitDisk(repository, 'a', pagesOf([1]));
  const other = await commitDisk(repository, 'b', pagesOf([2]));
  await prune(repository, options);
  await tagSnapshot(repository, other, [parseRefName('a')]);
  await removeName(repository, parseRefName('b'));
  expect((await prune(repository, options)).snapshots).toBe(1);
  expect((await partBytes(repository, other)).equals(pagesOf([2]))).toBe(true);
});

test('frees a full disk that its own lists would fill again', async () => {
  const { backend, repository } = await manySnapshots(100);
  const { localFiles } = spilling();
  let openFiles = 0;
  const createScratch = () => {
    const file = localFiles.createScratch();
    openFiles++;
    return { ...file, [Symbol.dispose]: () => [openFiles--, file[Symbol.dispose]()] };
  };
  const replaceCell = backend.replaceCell.bind(backend);
  vi.spyOn(backend, 'replaceCell').mockImplementation((...write) =>
    openFiles > 0 ? Promise.reject(Object.assign(new Error('ENOSPC'), { code: 'ENOSPC' })) : replaceCell(...write),
  );
  const report = await prune(repository, { graceMs: 0, localFiles: { ...localFiles, createScratch } });
  expect(report).toMatchObject({ snapshots: 10, packs: 10, finished: true });
});

test('keeps to a budget of bytes, as its dry run foretells, and later runs take the rest', async () => {
  const { repository } = await manySnapshots(100);
  const options = { ...spilling(), maxBytes: 3000 };
  let leftBytes = (await prune(repository, { graceMs: 0, dryRun: true })).reclaimedBytes;
  const planned = await prune(repository, { ...options, dryRun: true });
  expect(await prune(repository, options)).toEqual({ ...planned, dryRun: false, finished: false });
  leftBytes -= planned.reclaimedBytes;
  for (let finished = false; !finished; ) {
    const report = await prune(repository, options);
    expect(report.reclaimedBytes).toSatisfy((bytes: number) => bytes > 0 && bytes <= options.maxBytes);
    leftBytes -= report.reclaimedBytes;
    finished = report.finished;
  }
  expect(leftBytes).toBe(0);
  expect(await check(repository)).toMatchObject({ objects: [], snapshots: 90, packs: 90 });
});

test('plans again when its round is called off, and does not report the work as done', async () => {
  const { backend, repository } = await manySnapshots(20);
  const list = backend.list.bind(backend);
  const listing = vi.spyOn(backend, 'list').mockImplementation(async function* (prefix, options) {
    const state = await readRound(repository);
    if (state.round?.phase === 'open') {
      listing.mockRestore();
      await writeRound(repository, { ...state, round: undefined });
    }
    yield* list(prefix, options);
  });
  expect(await prune(repository, { graceMs: 0 })).toMatchObject({ snapshots: 2, packs: 2, finished: true });
  expect(vi.isMockFunction(backend.list)).toBe(false);
});

test('takes a grace period that ends after the last date', async () => {
  const { repository } = await manySnapshots(10);
  const report = await prune(repository, { graceMs: 100_000_000 * 86_400_000 });
  expect(report).toMatchObject({ snapshots: 0, youngUntil: '+275760-09-13T00:00:00.000Z' });
});

test('with no time left, each run still compacts one pack', async () => {
  const repository = folderRepository();
  for (const first of [1, 101]) {
    const parent = await commitDisk(repository, `app:${first}`, pagesOf(count(first, 32)));
    await commitDisk(repository, `app:${first}`, pagesOf([first]), { parent });
  }
  const options = { ...spilling(), maxDurationMs: 0 };
  expect(await prune(repository, options)).toMatchObject({ snapshots: 2, compactedPacks: 1, finished: false });
  expect(await prune(repository, options)).toMatchObject({ snapshots: 0, compactedPacks: 1, finished: true });
});

test('a budget of time ends a marking once it is up, and enough has been read', () => {
  let nowMs = 0;
  const [early, late] = [0, 1].map(() => new Budget({ ...realWorld, nowMs: () => nowMs }, { maxDurationMs: 5 }));
  early.countRequests(20_000);
  nowMs = 5;
  late.countRequests(100);
  expect(() => early.countRequests(1)).toThrow(BudgetSpent);
  expect([early.hasStoppedWork, late.hasStoppedWork]).toEqual([true, false]);
});
