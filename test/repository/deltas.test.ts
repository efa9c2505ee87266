import { execFileSync } from 'node:child_process';
import { readFileSync, rmSync, statSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import fc from 'fast-check';
import { describe, expect, it, vi } from 'vitest';
import { framesForPeer, pullSnapshot, repairFromCache, storeHotSet } from '../../cache/index.js';
import { collect, isKind, KiB, MiB, PAGE_BYTES, parseRefName } from '../../core/index.js';
import {
  decodeFrame,
  decodePackTable,
  decodeUnnamedPackTable,
  encodePack,
  framePages,
  isDelta,
  MAX_FRAME_BASES,
  type SnapshotRecord,
  slotsOf,
} from '../../formats/index.js';
import { readRound } from '../../repository/handshake/round.js';
import {
  check,
  copySnapshots,
  fetchSegment,
  importFiles,
  measureUsage,
  PosixBackend,
  packKey,
  prune,
  Repository,
  removeName,
  repair,
  resolveSnapshot,
  upgrade,
} from '../../repository/index.js';
import { publishRound } from '../../repository/prune/rounds.js';
import { openNode } from '../cache/fixture.js';
import { commandLine } from '../support/cli.js';
import { commitDisk, folderRepository, partBytes } from '../support/histories.js';
import { commitLike, withInsertion } from '../support/near-duplicates.js';
import { hasPrograms } from '../support/requirements.js';
import { scratchDir, seededBytes } from '../support/scratch.js';
import { filesUnder, flipBit } from '../support/stored-files.js';

const ALL = { readShare: 1 };
const BASE = seededBytes(1, 512 * KiB);
/** Like the first half of the base. */
const TWIN = withInsertion(BASE, 'edit').subarray(0, 256 * KiB);

const fresh = ({ backend }: Repository) => new Repository(backend);
const remove = (repository: Repository, name: string) => removeName(repository, parseRefName(name));
const packBytes = async ({ backend }: Repository) =>
  (await collect(backend.list('packs/'))).reduce((sum, { size }) => sum + size, 0);

async function read(repository: Repository, name: string) {
  return partBytes(fresh(repository), await resolveSnapshot(fresh(repository), parseRefName(name)));
}

async function readThroughCache(
  node: ReturnType<typeof openNode>,
  record: SnapshotRecord,
  offset = 0,
  length = 64 * MiB,
) {
  await using reader = node.cache.openSnapshot(record, { readsAhead: false });
  return await reader.part('disk').read(offset, length);
}

async function packOf(repository: Repository, record: SnapshotRecord) {
  const [ref] = (await fetchSegment(repository, record.parts.disk.segments[0])).packs;
  return { ref, key: packKey(ref.id), path: join(repository.backend.location, packKey(ref.id)) };
}

async function family(repository = folderRepository()) {
  const base = await commitDisk(repository, 'base', BASE);
  const twin = await commitLike(repository, 'twin', TWIN, base);
  return { repository, base, twin, basePack: await packOf(repository, base), twinPack: await packOf(repository, twin) };
}

async function ofFormat1() {
  const repository = folderRepository();
  await repository.backend.put('config', repository.newConfig(1));
  return repository;
}

const copyAll = (source: Repository, target: Repository) =>
  collect(copySnapshots({ source, target }, { references: [], isEverything: true }));

/** In the first frame. */
const damage = (path: string) => flipBit(path, decodeUnnamedPackTable(readFileSync(path)).frames[0].offset + 100);

describe('writing', () => {
  it('gives every byte back after any edits, removals and prunes', async () => {
    const edit = fc.record({
      at: fc.nat(200_000),
      text: fc.string({ minLength: 1, maxLength: 9 }),
      pages: fc.integer({ min: 1, max: 60 }),
    });
    const steps = fc.array(fc.record({ edit, like: fc.nat(), removes: fc.option(fc.nat(), { freq: 2 }) }), {
      minLength: 2,
      maxLength: 5,
    });
    let deltaPacks = 0;
    const property = fc.asyncProperty(steps, async (steps) => {
      const repository = folderRepository();
      const made = [{ name: 'first', disk: BASE, record: await commitDisk(repository, 'first', BASE) }];
      for (const [step, { edit, like, removes }] of steps.entries()) {
        const [name, sibling] = [`step${step}`, made[like % made.length]];
        const disk = withInsertion(sibling.disk, edit.text, edit.at).subarray(0, edit.pages * PAGE_BYTES);
        made.push({ name, disk, record: await commitLike(repository, name, disk, sibling.record) });
        if ((await packOf(repository, made.at(-1)!.record)).ref.hasDeltas) deltaPacks++;
        if (removes === null) continue;
        await remove(repository, made.splice(removes % made.length, 1)[0].name);
        await prune(repository, { graceMs: 0 });
      }
      const node = openNode(repository);
      for (const { name, disk, record } of made) {
        expect((await read(repository, name)).equals(disk)).toBe(true);
        expect((await readThroughCache(node, record)).equals(disk)).toBe(true);
      }
      expect((await check(fresh(repository), ALL)).objects).toEqual([]);
    });
    await fc.assert(property, { seed: 19, numRuns: 8 });
    expect(deltaPacks).toBeGreaterThan(5);
  });

  it('stores an edit in a small share of its pages, and never a delta of a delta', async () => {
    const { repository, twin, twinPack } = await family();
    expect(statSync(twinPack.path).size).toBeLessThan(TWIN.length / 50);
    const third = await commitLike(repository, 'third', withInsertion(TWIN, 'more'), twin);
    expect((await packOf(repository, third)).ref.hasDeltas).toBeUndefined();
  });

  it('keeps no delta that saves too little', async () => {
    const { repository, base } = await family();
    const other = await commitLike(repository, 'other', seededBytes(2, 256 * KiB), base);
    expect((await packOf(repository, other)).ref.hasDeltas).toBeUndefined();
  });

  it("takes pages that start with zstd's dictionary magic for pages like any other", async () => {
    const repository = folderRepository();
    const disk = withInsertion(BASE, '');
    disk.writeUInt32LE(0xec30a437);
    const twin = await commitLike(
      repository,
      'twin',
      withInsertion(disk, 'x'),
      await commitDisk(repository, 'base', disk),
    );
    expect(statSync((await packOf(repository, twin)).path).size).toBeLessThan(16 * KiB);
    expect((await read(repository, 'twin')).equals(withInsertion(disk, 'x'))).toBe(true);
  });

  it("imports a file over its parent's pages, but not pages that changed alone", async () => {
    const { repository } = await family();
    const importChild = async (disk: Buffer) => {
      const path = join(scratchDir(), 'disk');
      writeFileSync(path, disk);
      return importFiles(repository, {
        name: parseRefName('child'),
        parent: parseRefName('base'),
        files: { disk: path },
      });
    };
    expect((await importChild(withInsertion(BASE, 'child'))).addedBytes).toBeLessThan(16 * KiB);
    const scattered = Buffer.from(BASE);
    for (let at = 0; at < scattered.length; at += 8 * PAGE_BYTES) scattered[at] ^= 1;
    expect((await importChild(scattered)).deltaShare).toBe(0);
  });

  it('passes over a sibling that has been pruned, or is damaged', async () => {
    const { repository, base, basePack } = await family();
    damage(basePack.path);
    const [first, second] = [withInsertion(BASE, 'first'), withInsertion(BASE, 'second')];
    await commitLike(fresh(repository), 'first', first, base);
    expect((await read(repository, 'first')).equals(first)).toBe(true);
    for (const name of ['base', 'twin', 'first']) await remove(repository, name);
    await prune(repository, { graceMs: 0 });
    await commitLike(repository, 'second', second, base);
    expect((await read(repository, 'second')).equals(second)).toBe(true);
  });

  it.runIf(hasPrograms('zstd'))(
    'is what zstd itself decodes with the dictionary that the manual describes',
    async () => {
      const { basePack, twinPack } = await family();
      const [ofBase, ofTwin] = [readFileSync(basePack.path), readFileSync(twinPack.path)];
      const { offset, length, bases } = decodeUnnamedPackTable(ofTwin).frames[1];
      const pages = bases!.flatMap(({ index, mask }) =>
        slotsOf(mask).map((slot) => BASE.subarray((index * 16 + slot) * PAGE_BYTES).subarray(0, PAGE_BYTES)),
      );
      const dictionary = join(scratchDir(), 'dictionary');
      writeFileSync(dictionary, Buffer.concat([Buffer.alloc(8), ...pages]));
      const decoded = execFileSync('zstd', ['-dc', '-D', dictionary], {
        input: ofTwin.subarray(offset + 4, offset + length),
      });
      expect(decoded.equals(TWIN.subarray(64 * KiB, 128 * KiB))).toBe(true);
      expect([ofBase.readUInt16LE(4), ofTwin.readUInt16LE(4), ofTwin[offset]]).toEqual([1, 2, 2]);
    },
  );
});

describe('reading', () => {
  it("fetches a delta beside its bases, and a sibling's only what the node lacks", async () => {
    const { repository, base, twin } = await family();
    const sibling = await commitLike(repository, 'sibling', withInsertion(BASE, 'other'), base);
    const node = openNode(repository);
    node.backend.delayMs = 30;
    await readThroughCache(node, twin, 0, 1);
    node.backend.reads = [];
    expect((await readThroughCache(node, twin, 140 * KiB, 100)).equals(TWIN.subarray(140 * KiB).subarray(0, 100))).toBe(
      true,
    );
    expect(new Set(node.backend.reads.map(({ placeInRow }) => placeInRow)).size).toBe(1);

    node.backend.reads = [];
    await readThroughCache(node, sibling, 140 * KiB, 100);
    expect(node.backend.bytes).toBeLessThan(16 * KiB);
  });

  it('needs no base once a page was read or pulled, nor for a hot set or a peer', async () => {
    const { repository, twin, basePack, twinPack } = await family();
    const [puller, relay] = [openNode(repository), openNode(repository)];
    expect(await pullSnapshot(puller.cache, twin)).toMatchObject({ complete: true });
    await storeHotSet(openNode(repository).cache, twin, [{ part: 'disk', page: 0, count: 64 }]);
    const { digest } = (await repository.packs.table(twinPack.ref)).frames[0];
    const terms = { mayFetch: true, isUrgent: true };
    const [given] = await framesForPeer(relay.cache, twinPack.ref, [{ index: 0, digest, mask: 1 }], terms);
    expect(isDelta(given!)).toBe(false);
    expect(framePages(decodeFrame(given!, digest), 0).equals(TWIN.subarray(0, PAGE_BYTES))).toBe(true);

    rmSync(basePack.path);
    expect((await readThroughCache(openNode(repository, { cacheDir: puller.cacheDir }), twin)).equals(TWIN)).toBe(true);
    const cold = openNode(repository);
    await pullSnapshot(cold.cache, twin, { isHotOnly: true });
    expect((await readThroughCache(cold, twin)).equals(TWIN)).toBe(true);
  });

  it('copes with a cache that has the same frames from another repository', async () => {
    const [one, two, plain] = [await family(), await family(), await family(await ofFormat1())];
    const cacheDir = scratchDir();
    for (const [at, { repository, twin }] of [one, two, plain, one].entries()) {
      const bytes = await readThroughCache(openNode(repository, { cacheDir }), twin, at * 64 * KiB, 64 * KiB);
      expect(bytes.equals(TWIN.subarray(at * 64 * KiB, (at + 1) * 64 * KiB))).toBe(true);
    }
  });

  it.each([
    ['missing', rmSync],
    ['damaged', damage],
  ])('names a base that is %s', async (_, spoil) => {
    const { repository, twin, basePack } = await family();
    spoil(basePack.path);
    await expect(read(repository, 'twin')).rejects.toThrow(basePack.key);
    await expect(readThroughCache(openNode(repository), twin)).rejects.toThrow(basePack.key);
  });

  it('refuses a frame that names itself, too many bases, a frame that is not there, or a delta', async () => {
    const { repository, base, twin, basePack, twinPack } = await family();
    const stored = readFileSync(twinPack.path);
    const { frames } = decodeUnnamedPackTable(stored);
    const naming = (bases: object[]) =>
      encodePack(
        frames.map(({ digest, offset, length }) => ({
          digest,
          hashes: Buffer.alloc(512),
          stored: stored.subarray(offset, offset + length),
          bases,
        })),
      );
    const decoding = (bases: object[]) => () => decodePackTable(naming(bases), twinPack.ref);
    const good = { pack: basePack.ref, index: 0, mask: 1 };
    expect(decoding([{ ...good, pack: twinPack.ref }])).toThrow('names itself');
    expect(decoding(Array(MAX_FRAME_BASES + 1).fill(good))).toThrow('too many bases');
    expect(decoding([{ ...good, index: 8 }])).toThrow('out of bounds');

    const other = await packOf(repository, await commitLike(repository, 'other', withInsertion(BASE, 'other'), base));
    writeFileSync(twinPack.path, naming([{ ...good, pack: other.ref }]));
    await expect(read(repository, 'twin')).rejects.toThrow('has a delta that is named as a base');
    await expect(readThroughCache(openNode(repository), twin)).rejects.toThrow('has a delta that is named as a base');
    expect((await check(fresh(repository))).damagedNames).toEqual(['twin:latest']);
  });

  it('gives an error or the right bytes with a bit flipped in any object, and check finds it', async () => {
    const { repository, twin } = await family();
    await storeHotSet(openNode(repository).cache, twin, [{ part: 'disk', page: 3, count: 2 }]);
    await remove(repository, 'base');
    await prune(repository, { graceMs: 0 });
    const folder = repository.backend.location;
    const paths = filesUnder(folder).map((key) => join(folder, key));
    for (const path of paths.filter((path) => statSync(path).size > 0 && !path.endsWith('reserve'))) {
      const { size } = statSync(path);
      // In a pack of deltas: the table, its bases, and each frame.
      const places = !path.includes('/packs/')
        ? [size >> 1]
        : size > 16 * KiB
          ? [4, 90, size >> 1]
          : [4, 83, 222, 226, 280, 330, size - 200, size - 1];
      for (const at of places) {
        flipBit(path, at);
        const throughCache = async () => {
          const node = openNode(repository);
          return readThroughCache(node, await resolveSnapshot(node.repository, parseRefName('twin')));
        };
        for (const reading of [() => read(repository, 'twin'), throughCache]) {
          const isRight = await reading().then(
            (bytes) => bytes.equals(TWIN),
            (error) => isKind(error, 'damaged'),
          );
          expect(isRight, `${path} at ${at}`).toBe(true);
        }
        expect((await check(fresh(repository), ALL)).objects, `${path} at ${at}`).not.toEqual([]);
        flipBit(path, at);
      }
    }
  });
});

describe('upkeep', () => {
  it('prunes all of a base but what deltas need, and that with the last of them', async () => {
    const { repository } = await family();
    const freedBy = async () =>
      Object.fromEntries((await measureUsage(repository)).names.map((row) => [row.name, row.freedBytes]));
    const before = await packBytes(repository);
    const foretold = (await freedBy()).base;
    expect(foretold / KiB).toBeCloseTo(256, -1);
    await remove(repository, 'base');
    await prune(repository, { graceMs: 0 });
    expect(before - (await packBytes(repository))).toBeCloseTo(foretold, -4);
    expect((await read(repository, 'twin')).equals(TWIN)).toBe(true);
    expect((await freedBy()).twin).toBeGreaterThan(TWIN.length);

    await remove(repository, 'twin');
    await prune(repository, { graceMs: 0 });
    expect(await packBytes(repository)).toBe(0);
  });

  it('reuses no dead delta whose base has gone', async () => {
    const { repository, twin, twinPack } = await family();
    // Too little of that pack is dead for it to be compacted.
    await commitDisk(repository, 'start', TWIN.subarray(0, 64 * KiB), { parent: twin });
    for (const name of ['base', 'twin']) await remove(repository, name);
    await prune(repository, { graceMs: 0 });
    expect(decodeUnnamedPackTable(readFileSync(twinPack.path)).frames[3].bases).toBeDefined();
    expect((await check(fresh(repository), ALL)).objects).toEqual([]);
    await commitDisk(repository, 'again', TWIN);
    expect((await read(repository, 'again')).equals(TWIN)).toBe(true);
  });

  it('compacts a pack of deltas, also under a reader that has its old table', async () => {
    const repository = folderRepository();
    const base = await commitDisk(repository, 'base', seededBytes(1, 4 * MiB));
    const disk = withInsertion(seededBytes(1, 4 * MiB), 'edit');
    const twin = await commitLike(repository, 'twin', disk, base);
    const part = Buffer.concat([disk.subarray(0, 20 * PAGE_BYTES), Buffer.alloc(disk.length - 20 * PAGE_BYTES)]);
    const child = await commitDisk(repository, 'child', part, { parent: twin });
    const node = openNode(repository);
    await readThroughCache(node, child, 0, 1);
    for (const name of ['base', 'twin']) await remove(repository, name);
    expect(await prune(repository, { graceMs: 0 })).toMatchObject({ compactedPacks: 2 });
    expect((await readThroughCache(node, child)).equals(part)).toBe(true);
    expect(await packBytes(repository)).toBeLessThan(200 * KiB);
    expect((await check(fresh(repository), ALL)).objects).toEqual([]);
  });

  it.each([
    ['missing', rmSync],
    ['damaged', (path: string) => flipBit(path, 50)],
  ])('stops a prune at a table of deltas that is %s', async (_, spoil) => {
    const { repository, basePack, twinPack } = await family();
    await remove(repository, 'base');
    spoil(twinPack.path);
    await expect(prune(fresh(repository), { graceMs: 0 })).rejects.toThrow(twinPack.key);
    expect(statSync(basePack.path).size).toBeGreaterThan(BASE.length);
  });

  it.each([
    ['missing', rmSync],
    ['damaged', damage],
  ])('names what a %s base affects', async (_, spoil) => {
    const { repository, basePack } = await family();
    await commitDisk(repository, 'unrelated', seededBytes(5, 8 * KiB));
    spoil(basePack.path);
    expect((await check(fresh(repository), ALL)).objects).toMatchObject([
      { key: basePack.key, names: ['base:latest', 'twin:latest'] },
    ]);
  });

  it.each(['a cache with the base', 'a cache with only the pages', 'a backup without the base'])(
    'repairs a base from %s',
    async (source) => {
      const { repository, twin, basePack } = await family();
      await remove(repository, 'base');
      await prune(repository, { graceMs: 0 });
      const [node, backup] = [openNode(repository), folderRepository()];
      if (source.includes('backup')) await copyAll(repository, backup);
      else if (source.includes('only')) {
        await storeHotSet(openNode(repository).cache, twin, [{ part: 'disk', page: 0, count: 64 }]);
        await pullSnapshot(node.cache, twin, { isHotOnly: true });
      } else await readThroughCache(node, twin);
      damage(basePack.path);
      const sources = source.includes('backup') ? { backup } : repairFromCache(node.cache);
      expect(await repair(fresh(repository), { ...ALL, ...sources })).toMatchObject({
        damaged: [],
        objects: [],
        repaired: [basePack.key],
      });
      expect(await resolveSnapshot(repository, parseRefName('twin'))).toEqual(twin);
      expect((await read(repository, 'twin')).equals(TWIN)).toBe(true);
    },
  );

  it('checks each table with one read', async () => {
    const { repository, basePack, twinPack } = await family();
    const get = vi.spyOn(repository.backend, 'get');
    expect((await check(fresh(repository))).objects).toEqual([]);
    const keys = get.mock.calls.map(([key]) => key).filter((key) => key.startsWith('packs/'));
    expect(keys).toEqual([twinPack.key, basePack.key]);
  });

  it('repairs a table of deltas that keeps a round from closing', async () => {
    const { repository, twin, twinPack } = await family();
    const node = openNode(repository);
    await readThroughCache(node, twin);
    await publishRound(repository, 'open', { deletions: [], compactions: [] }, await readRound(repository));
    flipBit(twinPack.path, 50);
    expect(await repair(fresh(repository), repairFromCache(node.cache))).toMatchObject({
      objects: [],
      repaired: [twinPack.key],
    });
    expect((await read(repository, 'twin')).equals(TWIN)).toBe(true);
  });

  it("stores a child's pages again where its parent's have lost their base", async () => {
    const { repository, twin, basePack } = await family();
    rmSync(basePack.path);
    await commitDisk(fresh(repository), 'child', TWIN, { parent: twin });
    expect((await read(repository, 'child')).equals(TWIN)).toBe(true);
  });

  it('copies between formats both ways, and keeps deltas where the target has their bases', async () => {
    const { repository } = await family();
    const [old, recent, back] = [await ofFormat1(), folderRepository(), folderRepository()];
    await copyAll(repository, old);
    await copyAll(repository, recent);
    await copyAll(old, back);
    for (const target of [old, recent, back]) expect((await read(target, 'twin')).equals(TWIN)).toBe(true);
    expect(await packBytes(recent)).toBeLessThan(BASE.length + 16 * KiB);
    const folder = old.backend.location;
    const versions = filesUnder(folder)
      .filter((key) => /^(packs|maps|config)/.test(key))
      .map((key) => readFileSync(join(folder, key)).readUInt16LE(4));
    expect(new Set(versions)).toEqual(new Set([1]));

    const alone = folderRepository();
    await collect(copySnapshots({ source: repository, target: alone }, { references: [parseRefName('twin')] }));
    expect(await packBytes(alone)).toBeLessThan(TWIN.length + 8 * KiB);
    expect((await read(alone, 'twin')).equals(TWIN)).toBe(true);
  });
});

describe('upgrade', () => {
  it('is advised by du and doctor, rewrites no data, and lets a running writer store deltas', async () => {
    const { repository, base, twinPack } = await family(await ofFormat1());
    const folder = repository.backend.location;
    const cli = commandLine(scratchDir(), { SNAPYARD_REPO: folder });
    expect(twinPack.ref.hasDeltas).toBeUndefined();
    for (const command of ['du', 'doctor']) expect((await cli.ok(command)).stdout).toContain('snapyard upgrade');
    const data = () =>
      filesUnder(folder)
        .filter((key) => !/^(config|round)/.test(key))
        .map((key) => [key, statSync(join(folder, key)).mtimeMs]);
    const before = data();
    expect(await cli.json('upgrade')).toEqual({ from: 1, to: 2 });
    expect(await cli.json('upgrade')).toEqual({ from: 2, to: 2 });
    expect(data()).toEqual(before);
    expect((await cli.ok('du')).stdout).not.toContain('upgrade');
    const later = await commitLike(repository, 'later', withInsertion(BASE, 'later'), base);
    expect((await packOf(repository, later)).ref.hasDeltas).toBe(true);
  });

  it('is finished by a second run when the first was cut short', async () => {
    const { repository } = await family(await ofFormat1());
    const failing = new Repository(
      Object.assign(new PosixBackend(repository.backend.location), { put: () => Promise.reject(new Error('Killed.')) }),
    );
    await expect(upgrade(failing)).rejects.toThrow('Killed.');
    expect((await read(repository, 'twin')).equals(TWIN)).toBe(true);
    expect(await upgrade(fresh(repository))).toEqual({ from: 1, to: 2 });
  });

  it.each([1, 2])('keeps format %i through a repair of the config, and of the round', async (format) => {
    const { repository } = await family(format === 1 ? await ofFormat1() : undefined);
    await remove(repository, 'base');
    await prune(repository, { graceMs: 0 });
    const folder = repository.backend.location;
    const roundFile = () => join(folder, filesUnder(folder).find((key) => /^round.cell.value/.test(key))!);
    for (const path of [roundFile(), join(folder, 'config')]) {
      flipBit(path, 20);
      expect((await repair(fresh(repository))).objects).toEqual([]);
      expect([roundFile(), join(folder, 'config')].map((file) => readFileSync(file).readUInt16LE(4))).toEqual([
        format,
        format,
      ]);
    }
  });

  it('refuses a place that holds no repository', async () => {
    await expect(upgrade(folderRepository())).rejects.toMatchObject({ code: 'no-repository' });
  });
});
