import { rmSync, statSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as delay } from 'node:timers/promises';
import fc from 'fast-check';
import { describe, expect, it, onTestFinished } from 'vitest';
import { describeHotSet, inheritHotSet, pullSnapshot, storeHotSet, type Touch } from '../../cache/index.js';
import { KiB, MiB, PAGE_BYTES, parseRefName } from '../../core/index.js';
import {
  decodeHotSetBases,
  decodeHotSetHead,
  encodeHotSet,
  HOT_SET_PREFIX_BYTES,
  hotSetHeadBytes,
  recordName,
  type SnapshotRecord,
} from '../../formats/index.js';
import { bytesSource, commitSnapshot, hotSetKey, prune, type Repository, removeName } from '../../repository/index.js';
import { commitDisk, folderRepository } from '../support/histories.js';
import { seededBytes } from '../support/scratch.js';
import { flipBit, openNode, replay, scattered } from './fixture.js';

const PAGES = 2048;

async function setUp(touches = scattered(400, PAGES)) {
  const repository = folderRepository();
  const disk = seededBytes('disk', PAGES * PAGE_BYTES);
  const record = await commitDisk(repository, 'app', disk);
  const writer = openNode(repository);
  await storeHotSet(writer.cache, record, touches);
  const pathOf = (name: SnapshotRecord) => join(repository.backend.location, hotSetKey(name));

  /** Changes `disk` in place. */
  async function commitChild(parent: SnapshotRecord, changes: Touch[], added?: Touch[]) {
    for (const { page, count } of changes)
      seededBytes(parent.id + page, count * PAGE_BYTES).copy(disk, page * PAGE_BYTES);
    const ranges = changes.map(({ page, count }) => ({ offset: page * PAGE_BYTES, length: count * PAGE_BYTES }));
    const diff = { ...bytesSource(disk), isDiff: true, ranges: () => ranges.sort((a, b) => a.offset - b.offset) };
    const beforePublish = (child: SnapshotRecord) => inheritHotSet(writer.cache, parent, child, { touches: added });
    const names = [parseRefName('child')];
    return (await commitSnapshot(repository, { parts: { disk: diff }, parent, names, beforePublish })).record;
  }
  return { repository, disk, record, touches, writer, pathOf, commitChild };
}

async function start(repository: Repository, record: SnapshotRecord, touches: Touch[], disk: Buffer, options = {}) {
  const node = openNode(repository, options);
  node.backend.delayMs = 10;
  const reader = node.cache.openSnapshot(record);
  const prefetched = reader.prefetchHotSet();
  await replay(reader, touches, disk);
  await prefetched;
  return node;
}

describe('the hot-set format', () => {
  const hex = (bytes: number) =>
    fc.uint8Array({ minLength: bytes, maxLength: bytes }).map((b) => Buffer.from(b).toString('hex'));
  const plans = fc.record({
    bases: fc.array(fc.record({ id: fc.uuid(), nonce: hex(16) }), { maxLength: 3 }),
    touches: fc.array(fc.record({ part: fc.constantFrom('disk', 'memory'), page: fc.nat(2 ** 30), count: fc.nat(99) })),
    addedTouchCount: fc.constant(0),
    packReads: fc.array(
      fc.record({
        pack: fc.record({ id: hex(16), digest: hex(32), frameCount: fc.constant(9) }),
        frames: fc.array(fc.record({ index: fc.nat(8), mask: fc.nat(0xffff) })),
      }),
    ),
  });
  const items = fc.array(
    fc.record({
      kind: fc.constantFrom('segment', 'table', 'frame'),
      digest: hex(32),
      mask: fc.nat(0xffff),
      bytes: fc.uint8Array().map((bytes) => Buffer.from(bytes)),
    }),
  );

  it('reads back what was written, and refuses a head that is cut or has a flipped bit', () => {
    const property = fc.property(plans, items, fc.nat(), (plan, written, place) => {
      const bytes = encodeHotSet(plan, written);
      const headBytes = hotSetHeadBytes(bytes);
      const entries = written.map(({ bytes, ...item }) => ({ ...item, length: bytes.length }));
      expect(decodeHotSetHead(bytes)).toMatchObject({ ...plan, entries });
      expect(decodeHotSetBases(bytes.subarray(0, HOT_SET_PREFIX_BYTES))).toEqual(plan.bases);
      expect(bytes.subarray(headBytes)).toEqual(Buffer.concat(written.map((item) => item.bytes)));
      expect(() => decodeHotSetHead(bytes.subarray(0, place % headBytes))).toThrow(/checksum/);
      bytes[place % headBytes]! ^= 1;
      expect(() => decodeHotSetHead(bytes)).toThrow(/checksum/);
    });
    fc.assert(property, { seed: 1, numRuns: 60 });
  });
});

describe('a hot set', () => {
  it('is recorded in first-touch order, each page once', async () => {
    const { repository, record } = await setUp();
    const { cache } = openNode(repository);
    const reader = cache.openSnapshot(record);
    reader.startRecording();
    for (const [offset, length] of [
      [9, 2],
      [3, 1],
      [4, 1],
      [8, 4],
      [PAGES - 1, 5],
    ]) {
      await reader.part('disk').read(offset! * PAGE_BYTES, length! * PAGE_BYTES);
    }
    const expected = [
      [9, 2],
      [3, 2],
      [8, 1],
      [11, 1],
      [PAGES - 1, 1],
    ];
    expect(reader.touches().map(({ page, count }) => [page, count])).toEqual(expected);
    await storeHotSet(cache, record, reader.touches());
    expect(await describeHotSet(repository, record)).toMatchObject({ touches: reader.touches(), pages: 7, bases: [] });
    const ranges = await openNode(repository).cache.openSnapshot(record).hotRanges('disk');
    expect(ranges.map(({ offset, length }) => [offset / PAGE_BYTES, length / PAGE_BYTES])).toEqual(expected);
  });

  it('makes a cold start one request for little more than its pages, and a warm start none', async () => {
    const { repository, record, touches, disk } = await setUp([
      ...scattered(400, PAGES),
      { part: 'disk', page: 0, count: 100 },
    ]);
    const cold = await start(repository, record, touches, disk);
    expect(cold.backend.reads).toHaveLength(1);
    expect(cold.backend.bytes).toBeLessThan(500 * PAGE_BYTES * 1.05);
    expect((await start(repository, record, touches, disk, { cacheDir: cold.cacheDir })).backend.reads).toEqual([]);
    expect((await start(repository, record, touches, disk, { cacheSize: 0 })).backend.reads).toHaveLength(1);
  });

  it('costs a whole pull only its head, after which a start makes no request', async () => {
    const { repository, record, touches, disk } = await setUp();
    const { cache, backend, cacheDir } = openNode(repository);
    expect(await pullSnapshot(cache, record)).toMatchObject({ complete: true, hasHotSet: true });
    expect(backend.bytes).toBeLessThan(disk.length + 128 * KiB);
    expect((await start(repository, record, touches, disk, { cacheDir })).backend.reads).toEqual([]);
  });

  it('fetches the whole frame for a page that it left out', async () => {
    const { repository, record, disk } = await setUp([{ part: 'disk', page: 1, count: 1 }]);
    const touches = [1, 2, 3, 15].map((page) => ({ part: 'disk', page, count: 1 }));
    expect((await start(repository, record, touches, disk)).backend.reads).toHaveLength(2);
  });

  it('serves early pages before the rest has arrived, and does not keep a miss waiting when it stalls', async () => {
    const { repository, record, touches, disk } = await setUp();
    const { cache, backend } = openNode(repository);
    backend.betweenChunks = () => new Promise((resolve) => onTestFinished(() => resolve()));
    const reader = cache.openSnapshot(record);
    void reader.prefetchHotSet();
    await replay(reader, touches.slice(0, 5), disk);
    expect(backend.reads).toHaveLength(1);
    await replay(reader, touches.slice(100), disk);
    expect(backend.reads.length).toBeGreaterThan(10);
  });

  it('lets misses wait for a slow stream that is about to bring them', async () => {
    const { repository, record, touches, disk } = await setUp();
    const { cache, backend } = openNode(repository);
    backend.betweenChunks = () => delay(backend.bytes < 300 * KiB ? 250 : 0);
    const reader = cache.openSnapshot(record);
    void reader.prefetchHotSet();
    await replay(reader, touches, disk);
    expect(backend.reads).toHaveLength(1);
  });

  it('is only slower when it is damaged anywhere, or missing', async () => {
    const { repository, record, touches, disk, pathOf } = await setUp(scattered(20, PAGES));
    for (const at of [() => 10, () => 300, () => 1500, (length: number) => length - 1]) {
      flipBit(pathOf(record), at);
      await start(repository, record, touches, disk);
      flipBit(pathOf(record), at);
    }
    rmSync(pathOf(record));
    const { cache } = await start(repository, record, touches, disk);
    expect(await pullSnapshot(cache, record, { isHotOnly: true })).toMatchObject({ hasHotSet: false });
  });

  it('cannot make a reader see wrong bytes, even with right checksums', async () => {
    const { repository, record, touches, disk } = await setUp(scattered(20, PAGES));
    const bytes = (await repository.backend.get(hotSetKey(record)))!;
    const head = decodeHotSetHead(bytes);
    for (const forged of ['segment', 'table', 'frame']) {
      let at = hotSetHeadBytes(bytes);
      const items = head.entries.map((entry) => {
        at += entry.length;
        const copy = Buffer.from(bytes.subarray(at - entry.length, at));
        return { ...entry, bytes: entry.kind === forged ? copy.fill(9, entry.length - 8) : copy };
      });
      await repository.backend.put(hotSetKey(record), encodeHotSet(head, items));
      expect((await start(repository, record, touches, disk)).backend.reads.length).toBeGreaterThan(1);
    }
  });
});

describe("a child's hot set", () => {
  it('holds only what its base lacks, and shares frames with it page by page', async () => {
    const { repository, record, touches, disk, pathOf, commitChild } = await setUp();
    const added = [{ part: 'disk', page: touches[0]!.page & ~15, count: 16 }];
    const child = await commitChild(record, touches.slice(5, 10), added);
    expect(await describeHotSet(repository, child)).toMatchObject({ bases: [recordName(record)] });
    expect(statSync(pathOf(child)).size).toBeLessThan(100 * KiB);
    const cold = await start(repository, child, [...added, ...touches], disk);
    expect(cold.backend.reads.filter(({ key }) => key.startsWith('maps/'))).toEqual([]);
    expect(cold.backend.reads.length).toBeLessThanOrEqual(3);
    const warm = await start(repository, child, [...added, ...touches], disk, { cacheDir: cold.cacheDir });
    expect(warm.backend.reads).toEqual([]);
  });

  it('reads what the commit wrote from its pack, and does not store it twice', async () => {
    const { repository, record, touches, disk, pathOf, commitChild } = await setUp();
    const written = [{ part: 'disk', page: 512, count: 256 }];
    const child = await commitChild(record, written, written);
    expect(statSync(pathOf(child)).size).toBeLessThan(20 * KiB);
    const { backend } = await start(repository, child, [...written, ...touches], disk);
    expect([backend.reads.length, backend.readsInARow]).toEqual([3, 2]);
  });

  it('starts the 100th generation in two reads in a row, with few bytes wasted', async () => {
    const { repository, record, touches, disk, pathOf, commitChild } = await setUp();
    const first = await start(repository, record, touches, disk);
    let latest = record;
    let storedBytes = 0;
    for (let generation = 1; generation <= 100; generation++) {
      const changes = scattered(16, PAGES, generation * 7919);
      latest = await commitChild(latest, changes, changes);
      storedBytes += statSync(pathOf(latest)).size;
    }
    const { backend } = await start(repository, latest, touches, disk);
    expect(backend.readsInARow).toBe(2);
    expect(backend.reads.length).toBeLessThanOrEqual(12);
    expect(backend.bytes).toBeLessThan(first.backend.bytes * 2);
    expect(storedBytes / 100).toBeLessThan(statSync(pathOf(record)).size * 0.15);
  });

  it('keeps its base through a prune, and fetches from packs if the base is lost', async () => {
    const { repository, record, touches, disk, pathOf, commitChild } = await setUp();
    const child = await commitChild(record, touches.slice(0, 2));
    await removeName(repository, parseRefName('app'));
    await prune(repository, { graceMs: 0 });
    expect((await start(repository, child, touches, disk)).backend.reads).toHaveLength(2);

    rmSync(pathOf(record));
    const { cache, backend } = openNode(repository);
    const reader = cache.openSnapshot(child);
    await reader.prefetchHotSet();
    backend.reads = [];
    await replay(reader, touches, disk);
    expect(backend.reads).toEqual([]);
  });

  it('leaves out pages that the child no longer has, and is absent when the parent has none', async () => {
    const { repository, record, writer, disk, touches } = await setUp();
    const small = await commitDisk(repository, 'small', disk.subarray(0, MiB), { parent: record });
    const other = await commitDisk(repository, 'other', disk.subarray(0, MiB), { parent: small });
    await inheritHotSet(writer.cache, small, other);
    expect(await describeHotSet(repository, other)).toBeUndefined();
    await inheritHotSet(writer.cache, record, small);
    const pages = touches.filter(({ page }) => page < 256).length;
    expect(await describeHotSet(repository, small)).toMatchObject({ pages, bases: [] });
  });
});
