import { describe, expect, it } from 'vitest';
import { collect, KiB, MiB, parseRefName } from '../../core/index.js';
import { workingSetName } from '../../formats/index.js';
import {
  changeSandboxRecord,
  Lease,
  localFolder,
  measureUsage,
  prune,
  type Repository,
  removeName,
  tagSnapshot,
} from '../../repository/index.js';
import { hotSetKey, sketchKey } from '../../repository/keys.js';
import { commandLine } from '../support/cli.js';
import { commitDisk, folderRepository } from '../support/histories.js';
import { scratchDir, seededBytes } from '../support/scratch.js';

/** app:v1 and app:v2 share 1 MiB, and have 256 and 512 KiB of their own. */
async function twoVersions() {
  const repository = folderRepository();
  const [common, own] = [seededBytes(1, MiB), seededBytes(2, 256 * KiB)];
  const parent = await commitDisk(repository, 'app:v1', Buffer.concat([common, own, own]));
  const child = await commitDisk(repository, 'app:v2', Buffer.concat([common, seededBytes(3, 512 * KiB)]), { parent });
  return { repository, parent, child };
}

function expectAbout(bytes: number | undefined, expectedBytes: number) {
  expect(Math.abs(bytes! - expectedBytes)).toBeLessThan(0.02 * expectedBytes + KiB);
}

const sum = (numbers: number[]) => numbers.reduce((a, b) => a + b, 0);

const freedBy = async (repository: Repository, options = {}) =>
  Object.fromEntries(
    (await measureUsage(repository, options)).names.map((row) => [row.tag ?? row.name, row.freedBytes]),
  );

describe('du', () => {
  it('tells logical, stored and shared bytes apart', async () => {
    const { repository } = await twoVersions();
    const usage = await commandLine(scratchDir(), { SNAPYARD_REPO: repository.backend.location }).json('du');
    const storedBytes = (await collect(repository.backend.list(''))).reduce((sum, { size }) => sum + size, 0);
    expect(usage).toMatchObject({ snapshots: 2, logicalBytes: 3 * MiB, storedBytes, reclaimableBytes: 0 });
    expect(usage.names).toMatchObject([{ tag: 'v2', logicalBytes: 1.5 * MiB }, { tag: 'v1' }]);
    expectAbout(usage.sharedBytes, MiB);
  });

  it.each([
    ['v1', 256 * KiB],
    ['v2', 512 * KiB],
  ])('foretells what prune frees once %s is removed', async (tag, ownBytes) => {
    const { repository } = await twoVersions();
    const foretold = (await freedBy(repository))[tag];
    expectAbout(foretold, ownBytes);
    await removeName(repository, { name: 'app', tag });
    const { reclaimableBytes, storedBytes } = await measureUsage(repository);
    expectAbout(reclaimableBytes, foretold);
    await prune(repository, { graceMs: 0 });
    expectAbout(storedBytes - (await measureUsage(repository)).storedBytes, foretold);
  });

  it('frees nothing that another name or a lease still needs', async () => {
    const { repository, parent, child } = await twoVersions();
    await tagSnapshot(repository, parent, [parseRefName('app:stable')]);
    expectAbout((await freedBy(repository, { isByName: true })).app, 1.75 * MiB);
    expect(await measureUsage(repository, { isByName: true })).toMatchObject({ names: [{ logicalBytes: 3 * MiB }] });
    await using lease = new Lease(repository, child, 'run');
    await lease.isHeld;
    expect(await freedBy(repository)).toEqual({ stable: 0, v1: 0, v2: 0 });
    expect(await freedBy(repository, { pattern: '*:v?' })).toEqual({ v1: 0, v2: 0 });
  });

  it('gives every stored byte one owner', async () => {
    const { repository, child } = await twoVersions();
    const { backend } = repository;
    const commit = (name: string, kib: number, more = {}) =>
      commitDisk(repository, name, seededBytes(name, kib * KiB), more);
    await commit('build-cache/blank:x', 96);
    await commit('build-cache/run:x', 128);
    const written = Buffer.concat([seededBytes(1, MiB), seededBytes('paused', 160 * KiB)]);
    const paused = await commitDisk(repository, 'paused', written, { parent: child });
    await changeSandboxRecord(repository, 'box', [paused], () => ({ owner: null, pins: [paused], data: null }));
    await using lease = new Lease(repository, await commit('leased', 192), 'run');
    await lease.isHeld;
    await commit('garbage', 224);
    for (const name of ['paused', 'leased', 'garbage']) await removeName(repository, parseRefName(name));
    await backend.put(hotSetKey(workingSetName(child.id)), Buffer.alloc(40 * KiB));
    await backend.put(sketchKey(child), Buffer.alloc(50 * KiB));
    for (const key of ['notes.txt', 'packs/notes.txt', 'snapshots/notes.txt'])
      await backend.put(key, Buffer.alloc(100));

    const usage = await measureUsage(repository, { localFiles: localFolder(scratchDir(), 300) });
    expect(usage).toEqual(await measureUsage(repository));
    const owned = Object.fromEntries(usage.owners.map(({ owner, storedBytes }) => [owner, storedBytes]));
    const sizes = (await collect(backend.list(''))).map(({ size }) => size);
    expect([sum(Object.values(owned)), usage.storedBytes]).toEqual([sum(sizes), sum(sizes)]);
    const kib = { names: 1792, blanks: 96, buildCache: 128, sandboxes: 160, leases: 192, unused: 224 };
    for (const [owner, expected] of Object.entries({ ...kib, workingSets: 40, sketches: 50, bookkeeping: 256 }))
      expectAbout(owned[owner], expected * KiB);
    expect(owned).toMatchObject({ commits: 0, foreign: 300, index: expect.toSatisfy((bytes: number) => bytes > 0) });
    const { stdout } = await commandLine(scratchDir(), { SNAPYARD_REPO: backend.location }).ok('du', '--limit', '1');
    expect(stdout).toMatch(/^NAME.*\napp:v\d .*\n\nHELD BY[\s\S]*\nSandboxes +16\d\.\d KiB\n/);
  });

  it('gives zeros for a repository that does not exist yet', async () => {
    expect(await measureUsage(folderRepository())).toMatchObject({ logicalBytes: 0, storedBytes: 0, names: [] });
  });
});
