import { readFileSync, rmSync, statSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import fc from 'fast-check';
import { describe, expect, it, vi } from 'vitest';
import { exportSource, pullSnapshot, streamPart } from '../../cache/index.js';
import { collect, Gate, GiB, KiB, MiB, PAGE_BYTES, parseRefName, unavailable } from '../../core/index.js';
import { claimedMask } from '../../formats/index.js';
import { commitSnapshot, exportFiles, listLeases, prune, removeName } from '../../repository/index.js';
import { commitDisk, folderRepository, smallDisks } from '../support/histories.js';
import { scratchDir, seededBytes } from '../support/scratch.js';
import { filesUnder, flipBit, openNode, replay, scattered } from './fixture.js';

async function setUp(bytes = 4 * MiB) {
  const repository = folderRepository();
  const disk = seededBytes('disk', bytes);
  const record = await commitDisk(repository, 'app', disk);
  const node = openNode(repository);
  const packs = () => filesUnder(join(repository.backend.location, 'packs'));
  return { ...node, repository, disk, record, packs, part: node.cache.openSnapshot(record).part('disk') };
}

/** A snapshot of every tenth frame of a pack, whose pull needs more requests than it may make at once. */
async function setUpManyRequests() {
  const { backend, cache, record, repository, disk: holed } = await setUp(8 * MiB);
  for (let frame = 0; frame < 128; frame++) if (frame % 10 !== 0) holed.fill(0, frame << 16, (frame + 1) << 16);
  return { backend, cache, holed, sparse: await commitDisk(repository, 'sparse', holed, { parent: record }) };
}

describe('reading through the cache', () => {
  it('gives the bytes of any range, with any cache size', async () => {
    const repository = folderRepository();
    const ranges = fc.array(fc.tuple(fc.nat(170_000), fc.nat(100_000)), { minLength: 1, maxLength: 6 });
    const property = fc.asyncProperty(smallDisks, ranges, fc.constantFrom(0, MiB), async (disk, reads, cacheSize) => {
      const record = await commitDisk(repository, 'app', disk);
      const part = openNode(repository, { cacheSize }).cache.openSnapshot(record).part('disk');
      for (const [offset, length] of reads) {
        const expected = disk.subarray(offset, offset + length);
        expect((await part.read(offset, length)).equals(expected)).toBe(true);
        expect(part.readNow(offset, length)?.equals(expected)).toBe(true);
      }
    });
    await fc.assert(property, { seed: 1, numRuns: 25 });
  });

  it('reads across segments and holes, and lists the data', async () => {
    const repository = folderRepository();
    const range = { offset: 128 * MiB - 2 * PAGE_BYTES, length: 4 * PAGE_BYTES };
    const data = seededBytes('edge', range.length);
    const read = async (target: Buffer, offset: number) => void data.copy(target, 0, offset - range.offset);
    const disk = { size: GiB, isDiff: false, ranges: () => [range], read };
    const { record } = await commitSnapshot(repository, { parts: { disk } });
    const { cache, backend } = openNode(repository);
    const part = cache.openSnapshot(record).part('disk');
    expect(await part.read(GiB - 10, 100)).toEqual(Buffer.alloc(10));
    expect(backend.reads).toEqual([]);
    const padded = Buffer.concat([Buffer.alloc(5), data, Buffer.alloc(5)]);
    expect((await part.read(range.offset - 5, padded.length)).equals(padded)).toBe(true);
    expect(await part.dataRanges()).toEqual([range]);
  });

  it('lets a caller change the buffer that it was given', async () => {
    const { part, disk } = await setUp(MiB);
    (await part.read(0, PAGE_BYTES)).fill(1);
    expect(part.readNow(0, PAGE_BYTES)).toEqual(disk.subarray(0, PAGE_BYTES));
  });

  it('fetches a segment, a table and one frame for a cold page, and nothing in a later process', async () => {
    const { part, backend, repository, record, cacheDir, cache } = await setUp();
    await part.read(MiB, PAGE_BYTES);
    expect(backend.reads).toHaveLength(3);
    expect(backend.bytes).toBeLessThan(80 * KiB);
    expect(cache.counters.values).toMatchObject({ misses: 1, requests: 3, storeBytes: backend.bytes });

    const later = openNode(repository, { cacheDir });
    expect(later.cache.openSnapshot(record).part('disk').readNow(MiB, PAGE_BYTES)).toBeDefined();
    expect(later.cache.counters.values).toMatchObject({ hits: 1, requests: 0, cacheBytes: backend.bytes });
  });

  it('makes one request for readers of one frame and of its neighbours', async () => {
    const { part, backend } = await setUp();
    await Promise.all([0, 1, 2, 16, 17, 48].map((page) => part.read(page * PAGE_BYTES, PAGE_BYTES)));
    expect(backend.reads).toHaveLength(3);
  });

  it('lets one reader give up without failing another that shares its request', async () => {
    const { part, backend, disk } = await setUp(MiB);
    backend.delayMs = 5;
    const leaving = new AbortController();
    const [first, second] = [part.read(0, 10, leaving.signal), part.read(0, 10)];
    leaving.abort();
    await expect(first).rejects.toMatchObject({ name: 'AbortError' });
    expect(await second).toEqual(disk.subarray(0, 10));
  });

  it('reads further and further ahead of a sequential reader, and fetches nothing twice', async () => {
    const { part, backend, disk } = await setUp(16 * MiB);
    for (let offset = 0; offset < disk.length; offset += 64 * KiB) await part.read(offset, 64 * KiB);
    expect(backend.reads.length).toBeLessThan(40);
    expect(Math.max(...backend.reads.map(({ bytes }) => bytes))).toBeGreaterThan(MiB);
    expect(backend.bytes).toBeLessThan(disk.length * 1.01);
  });

  it('sends a miss while prefetches are queued and stuck', async () => {
    const { backend, cache, sparse, holed } = await setUpManyRequests();
    let release = () => {};
    const held = new Promise<void>((resolve) => {
      release = resolve;
    });
    backend.before = ({ range }) => (range?.offset ? held : undefined);
    const pulling = pullSnapshot(cache, sparse);
    await vi.waitFor(() => expect(backend.reads.filter(({ range }) => range?.offset)).toHaveLength(8));
    backend.before = () => {};
    const last = 120 << 16;
    expect(await cache.openSnapshot(sparse).part('disk').read(last, 10)).toEqual(holed.subarray(last, last + 10));
    release();
    expect((await pulling).complete).toBe(true);
    expect(backend.reads.filter(({ range }) => range?.offset)).toHaveLength(13);
  });

  it("sends a reader's miss while another has more stuck than may be under way", async () => {
    const { backend, cache, record, disk } = await setUp(40 * MiB);
    const part = () => cache.openSnapshot(record, { readsAhead: false }).part('disk');
    const [greedy, modest] = [part(), part()];
    for (let offset = 0; offset < disk.length; offset += MiB) await greedy.read(offset + MiB - 1, 1);
    const before = backend.reads.length;
    const held = new Gate();
    backend.before = async () => void (await held.wait());
    const stuck = Array.from({ length: 80 }, (_, at) => greedy.read((at * MiB) / 2, 1));
    await vi.waitFor(() => expect(backend.reads).toHaveLength(before + 48));
    backend.before = () => {};
    expect(await modest.read(MiB / 4, 10)).toEqual(disk.subarray(MiB / 4, MiB / 4 + 10));
    held.open();
    expect(await Promise.all(stuck)).toEqual(stuck.map((_, at) => disk.subarray((at * MiB) / 2, (at * MiB) / 2 + 1)));
  });

  it('has workers decode what the node holds, and takes no wrong frame from them', async () => {
    const { cache, part, repository, record, cacheDir, disk } = await setUp(MiB);
    expect(part.decodeAside(0, MiB)).toBeUndefined();
    await part.read(0, MiB);
    const [{ pack }] = cache.fetcher.local.segment(record.parts.disk!.segments[0]!.digest)!.runs;
    const { digest } = cache.fetcher.local.table(pack)!.frames[0]!;
    const bytes = Buffer.from(cache.storedFrame(digest, 1)!).fill(0, 10, 20);
    cache.fetcher.local.disk.put([{ kind: 'frame', digest, mask: claimedMask(bytes), bytes }], 'plain');

    const later = openNode(repository, { cacheDir }).cache;
    const again = later.openSnapshot(record).part('disk');
    await again.decodeAside(0, MiB);
    later.fetcher.local.disk.clear();
    expect(again.readNow(64 * KiB, MiB)?.equals(disk.subarray(64 * KiB))).toBe(true);
    expect(again.readNow(0, 30)).toBeUndefined();
  });

  it('finishes a pull when another that shared its requests is interrupted', async () => {
    const { backend, cache, sparse } = await setUpManyRequests();
    const leaving = new AbortController();
    backend.before = ({ range }) => (range?.offset ? leaving.abort() : undefined);
    const pulls = [pullSnapshot(cache, sparse, { signal: leaving.signal }), pullSnapshot(cache, sparse)];
    expect(await Promise.allSettled(pulls)).toMatchObject([{ status: 'rejected' }, { value: { complete: true } }]);
  });

  it('fetches again what arrives short or damaged', async () => {
    const { backend, cache, record, disk } = await setUp();
    let count = 0;
    backend.spoil = (bytes) => {
      if (++count % 3 === 0) return bytes;
      return count % 3 === 1 ? bytes.subarray(0, bytes.length >> 1) : Buffer.from(bytes).fill(7, 20, 30);
    };
    await replay(cache.openSnapshot(record), scattered(30, 1024), disk);
  });

  it('fails on a damaged frame, and still serves its neighbours', async () => {
    const { part, packs, disk } = await setUp(MiB);
    flipBit(packs()[0]!, (length) => length - 100);
    const [good, bad] = await Promise.allSettled([part.read(MiB - 128 * KiB, 10), part.read(MiB - 10, 10)]);
    expect(good).toMatchObject({ value: disk.subarray(MiB - 128 * KiB, MiB - 128 * KiB + 10) });
    expect(bad).toMatchObject({ reason: { kind: 'damaged' } });
  });

  it('does not remember an outage', async () => {
    const { part, backend, disk } = await setUp(MiB);
    for (const failing of [1, 3, 5]) {
      backend.before = () => {
        if (backend.reads.length === failing) throw unavailable('down', 'The store is down.', 'Wait.');
      };
      await expect(part.read(0, 10)).rejects.toMatchObject({ kind: 'unavailable' });
    }
    expect(await part.read(0, 10)).toEqual(disk.subarray(0, 10));
  });

  it.each([
    ['flipped bits', (path: string) => flipBit(path, (length) => length / 2)],
    ['random bytes', (path: string) => writeFileSync(path, seededBytes(path, 300 * KiB))],
    ['emptied files', (path: string) => writeFileSync(path, '')],
    ['missing files', (path: string) => rmSync(path)],
  ])('survives %s in the cache, and mends it', async (name, damage) => {
    const { repository, record, disk } = await setUp(MiB);
    for (const victim of [/extents.\d+$/, /index$/, /-end.\d/]) {
      const { cacheDir, cache } = openNode(repository);
      await pullSnapshot(cache, record);
      const victims = filesUnder(cacheDir).filter((path) => victim.test(path));
      expect(victims).not.toEqual([]);
      for (const path of victims) if (!path.includes('-end') || name === 'missing files') damage(path);
      for (const isMended of [false, true]) {
        const later = openNode(repository, { cacheDir });
        expect(Buffer.concat(await collect(streamPart(later.cache, record, 'disk'))).equals(disk)).toBe(true);
        if (isMended) expect(later.backend.reads).toEqual([]);
      }
    }
  });

  it('does not serve a cached frame whose checksum is right and whose digest is wrong', async () => {
    const { cache, part, repository, record, cacheDir, disk } = await setUp(MiB);
    await part.read(0, 10);
    const [{ pack }] = cache.fetcher.local.segment(record.parts.disk!.segments[0]!.digest)!.runs;
    const { digest } = cache.fetcher.local.table(pack)!.frames[0]!;
    const bytes = Buffer.from(cache.storedFrame(digest, 1)!).fill(0, 10, 20);
    cache.fetcher.local.disk.put([{ kind: 'frame', digest, mask: claimedMask(bytes), bytes }], 'plain');

    expect(openNode(repository, { cacheDir }).cache.storedFrame(digest, 1)).toBeUndefined();
    const later = openNode(repository, { cacheDir }).cache.openSnapshot(record);
    expect(await later.part('disk').read(0, 30)).toEqual(disk.subarray(0, 30));
  });

  it('goes on when its cached table is from before a compaction', async () => {
    const { repository, record, disk, cacheDir, packs } = await setUp();
    const kept = Buffer.from(disk).fill(0, 0, 3 * MiB + PAGE_BYTES);
    const child = await commitDisk(repository, 'child', kept, { parent: record });
    await openNode(repository, { cacheDir })
      .cache.openSnapshot(child)
      .part('disk')
      .read(4 * MiB - 10, 10);
    await removeName(repository, parseRefName('app'));
    await prune(repository, { graceMs: 0 });
    expect(statSync(packs()[0]!).size).toBeLessThan(2 * MiB);

    await replay(
      openNode(repository, { cacheDir }).cache.openSnapshot(child),
      [{ part: 'disk', page: 769, count: 20 }],
      kept,
    );
    const later = openNode(repository, { cacheDir });
    await replay(later.cache.openSnapshot(child), [{ part: 'disk', page: 900, count: 1 }], kept);
    expect(later.backend.reads).toHaveLength(1);
  });

  it('holds a lease until the reader is closed', async () => {
    const { cache, record, repository } = await setUp(MiB);
    const reader = cache.openSnapshot(record, { lease: 'test' });
    expect(await reader.lease?.isHeld).toBe(true);
    expect(await listLeases(repository, record)).toMatchObject([{ purpose: 'test' }]);
    await reader[Symbol.asyncDispose]();
    expect(await listLeases(repository, record)).toEqual([]);
  });

  it('exports with the frames that are cached, and fetches the rest', async () => {
    const { cache, repository, record, cacheDir, disk } = await setUp();
    await collect(streamPart(cache, record, 'disk', { length: 3 * MiB }));
    const later = openNode(repository, { cacheDir });
    const path = join(scratchDir(), 'disk');
    await exportFiles(later.repository, record, { disk: path }, { frames: exportSource(later.cache) });
    expect(readFileSync(path).equals(disk)).toBe(true);
    expect(later.backend.bytes).toBeLessThan(1.1 * MiB);
  });
});
