import { existsSync, readFileSync, statSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import fc from 'fast-check';
import { describe, expect, it, onTestFinished, vi } from 'vitest';
import { LinkCost } from '../../cache/fetch/link-cost.js';
import { describeWorkingSets, Learner, type Touch } from '../../cache/index.js';
import { agesOf, merged, touchesOf } from '../../cache/working-set/page-ages.js';
import { Gate, KiB, MiB, PAGE_BYTES, parseRefName, unavailable } from '../../core/index.js';
import { type SnapshotRecord, workingSetName } from '../../formats/index.js';
import { hotSetKey, prune, type Repository, removeName, resolveSnapshot } from '../../repository/index.js';
import { commandLine } from '../support/cli.js';
import { commitDisk, folderRepository } from '../support/histories.js';
import { scratchDir, seededBytes } from '../support/scratch.js';
import { flipBit, openNode, replay, scattered } from './fixture.js';

const [LAYER_PAGES, OWN_PAGES] = [2048, 512];
const within = (first: number, touches: Touch[]) => touches.map((touch) => ({ ...touch, page: first + touch.page }));
const IN_LAYER = scattered(200, LAYER_PAGES);
const IN_OWN = within(LAYER_PAGES, scattered(60, OWN_PAGES));
const COMMAND = [...IN_LAYER, ...IN_OWN];

/** Two images on one layer. */
async function setUp() {
  const repository = folderRepository();
  const lower = seededBytes('layer', LAYER_PAGES * PAGE_BYTES);
  const layer = await commitDisk(repository, 'layer', lower);
  const image = async (name: string) => {
    const disk = Buffer.concat([lower, seededBytes(name, OWN_PAGES * PAGE_BYTES)]);
    const layers = [{ id: layer.id, dataBytes: lower.length }];
    return { disk, record: await commitDisk(repository, name, disk, { layers }) };
  };
  const pathOf = ({ id }: SnapshotRecord) => join(repository.backend.location, hotSetKey(workingSetName(id)));
  return { repository, layer, a: await image('a'), b: await image('b'), pathOf };
}

async function learn(repository: Repository, record: SnapshotRecord, touches: Touch[], node = openNode(repository)) {
  await new Learner(async () => node.cache).learn({ record, touches, waitedMs: 1234 });
  return node;
}

async function start(repository: Repository, { record, disk }, touches: Touch[], options = {}) {
  const node = openNode(repository, options);
  const reader = node.cache.openSnapshot(record);
  await Promise.all([reader.prefetchWorkingSets(), replay(reader, touches, disk)]);
  return node;
}

const frameReads = ({ backend }) => backend.reads.filter(({ key }) => key.startsWith('packs/')).length;
const pagesIn = async (repository: Repository, record: SnapshotRecord) =>
  (await describeWorkingSets(repository, record)).map(({ kind, pages }) => `${kind} ${pages}`);

describe('a working set', () => {
  it('brings what an earlier guest read in a few requests, and its layers to a sibling', async () => {
    const { repository, a, b } = await setUp();
    expect(frameReads(await start(repository, a, COMMAND))).toBeGreaterThan(100);
    await learn(repository, a.record, COMMAND);
    expect(await pagesIn(repository, a.record)).toEqual(['layers 200', 'template 60']);

    const again = await start(repository, a, COMMAND);
    expect(again.backend.reads.length).toBeLessThanOrEqual(4);
    expect(again.backend.bytes).toBeLessThan(1.5 * COMMAND.length * PAGE_BYTES);
    const { workingSetBytes, usedPrefetchBytes } = again.cache.counters.values;
    expect(workingSetBytes).toBeGreaterThanOrEqual(COMMAND.length * PAGE_BYTES);
    expect(usedPrefetchBytes / workingSetBytes).toBeCloseTo(1, 1);

    expect(await pagesIn(repository, b.record)).toEqual(['layers 200']);
    expect(frameReads(await start(repository, b, IN_LAYER))).toBeLessThanOrEqual(1);
    // The sibling's own pages lie at the same places, and are others.
    await start(repository, b, COMMAND);
  });

  it("comes along with a copy, and a layer's without the pages that the template has changed", async () => {
    const { repository, a, b } = await setUp();
    await learn(repository, a.record, COMMAND);
    const disk = Buffer.from(b.disk).fill(7, IN_LAYER[0].page * PAGE_BYTES, (IN_LAYER[0].page + 1) * PAGE_BYTES);
    const changed = await commitDisk(repository, 'changed', disk, { parent: b.record, layers: b.record.layers });
    const cli = commandLine(scratchDir(), { SNAPYARD_REPO: repository.backend.location });
    const copied = async (name: string, { id }: SnapshotRecord) => {
      const target = folderRepository();
      await cli.ok('copy', name, '--to', target.backend.location);
      await prune(target, { graceMs: 0 });
      return { target, record: await resolveSnapshot(target, { id }) };
    };

    const { target, record } = await copied('a', a.record);
    expect(await pagesIn(target, record)).toEqual(['layers 200', 'template 60']);
    expect(frameReads(await start(target, { record, disk: a.disk }, COMMAND))).toBeLessThanOrEqual(1);
    const other = await copied('changed', changed);
    expect(await pagesIn(other.target, other.record)).toEqual(['layers 199']);
  });

  it("serves a sandbox's snapshot, and never its old pages in place of what the guest wrote", async () => {
    const { repository, a } = await setUp();
    await learn(repository, a.record, COMMAND);
    const disk = Buffer.from(a.disk);
    for (const { page } of COMMAND.slice(0, 10))
      seededBytes(`written ${page}`, PAGE_BYTES).copy(disk, page * PAGE_BYTES);
    const record = await commitDisk(repository, 'child', disk, {
      parent: a.record,
      origin: 'sandbox',
      templateId: a.record.id,
    });
    expect(frameReads(await start(repository, { record, disk }, COMMAND))).toBeLessThanOrEqual(4);
  });

  it("learns from a sandbox's snapshot, and from what is built on that, only the template's pages", async () => {
    const { repository, a, pathOf } = await setUp();
    const [disk, secret] = [Buffer.from(a.disk), seededBytes('secret', PAGE_BYTES)];
    secret.copy(disk, IN_OWN[0].page * PAGE_BYTES);
    const child = await commitDisk(repository, 'child', disk, { parent: a.record, origin: 'sandbox' });
    const resized = await commitDisk(repository, 'resized', disk, { parent: child, origin: 'build' });
    await learn(repository, resized, COMMAND);
    for (const record of [a.record, child, resized])
      expect(await pagesIn(repository, record)).toEqual(['layers 200', 'template 59']);
    expect(readFileSync(pathOf(a.record)).includes(secret.subarray(0, 64))).toBe(false);
    expect([child, resized].map(pathOf).filter(existsSync)).toEqual([]);
  });

  it('merges rollouts, forgets what three in a row did not read, and is not written when there is no news', async () => {
    const { repository, a, pathOf } = await setUp();
    const [first, second] = [0, 100].map((page) => [{ part: 'disk', page: LAYER_PAGES + page, count: 100 }]);
    await learn(repository, a.record, first);
    const written = statSync(pathOf(a.record)).mtimeMs;
    await learn(repository, a.record, first);
    expect(statSync(pathOf(a.record)).mtimeMs).toBe(written);

    await learn(repository, a.record, second);
    expect(await describeWorkingSets(repository, a.record)).toMatchObject([
      { pages: 200, usedShare: 0, waitedMs: 1234 },
    ]);
    // Guests that bring no news change nothing at once.
    for (const touches of [[], second, second]) await learn(repository, a.record, touches);
    expect(await pagesIn(repository, a.record)).toEqual(['template 200']);
    vi.useFakeTimers({ toFake: ['Date'] });
    onTestFinished(() => void vi.useRealTimers());
    for (let rollout = 0; rollout < 2; rollout++) {
      vi.setSystemTime(Date.now() + 700_000);
      await learn(repository, a.record, second);
    }
    expect(await pagesIn(repository, a.record)).toEqual(['template 100']);
  });

  it('is written a few times and then seldom, however much guests differ', async () => {
    const { repository, a, pathOf } = await setUp();
    const versions = new Set<string>();
    for (let rollout = 0; rollout < 12; rollout++) {
      await learn(repository, a.record, [{ part: 'disk', page: LAYER_PAGES + 40 * rollout, count: 40 }]);
      versions.add(readFileSync(pathOf(a.record), 'latin1'));
    }
    expect(versions.size).toBe(6);
  });

  it('learns nothing from a guest that reads its whole disk, and holds no more than a third of a large one', async () => {
    const repository = folderRepository();
    const pages = 15_000;
    const record = await commitDisk(repository, 'large', seededBytes('large', pages * PAGE_BYTES));
    await learn(repository, record, [{ part: 'disk', page: 0, count: pages }]);
    expect(await pagesIn(repository, record)).toEqual([]);
    for (const page of [0, 7000]) await learn(repository, record, [{ part: 'disk', page, count: 7000 }]);
    expect(await pagesIn(repository, record)).toEqual([`template ${pages / 3}`]);
  });

  it('costs only time when it is damaged, cut, or of another snapshot, and is then learnt afresh', async () => {
    const { repository, a, b, pathOf } = await setUp();
    await learn(repository, b.record, COMMAND);
    await learn(repository, a.record, COMMAND);
    const path = pathOf(a.record);
    const sound = readFileSync(path);
    const spoilers = [
      () => flipBit(path, (length) => length - 5000),
      () => writeFileSync(path, sound.subarray(0, sound.length / 2)),
      () => writeFileSync(path, readFileSync(pathOf(b.record))),
      () => flipBit(path, () => 30),
    ];
    for (const spoil of spoilers) {
      writeFileSync(path, sound);
      spoil();
      await start(repository, a, COMMAND);
    }
    await learn(repository, a.record, COMMAND);
    expect(await pagesIn(repository, a.record)).toEqual(['layers 200', 'template 60']);
  });

  it("keeps a small cache's bound, and holds up no miss while it hangs", async () => {
    const { repository, a } = await setUp();
    await learn(repository, a.record, [{ part: 'disk', page: 0, count: 1000 }]);
    const small = await start(repository, a, IN_OWN, { cacheSize: 2 * MiB });
    expect(small.cache.counters.values.workingSetBytes).toBeLessThan(2 * MiB);

    const node = openNode(repository);
    const released = new Gate();
    node.backend.before = async ({ key }) => void (key.endsWith('.hot') && (await released.wait()));
    const reader = node.cache.openSnapshot(a.record);
    const prefetched = reader.prefetchWorkingSets();
    await replay(reader, COMMAND.slice(0, 5), a.disk);
    released.open();
    await prefetched;
  });

  it('is not written by a node that may only read, which tries once', async () => {
    const { repository, a, b, pathOf } = await setUp();
    const node = openNode(repository);
    const denied = () => Promise.reject(unavailable('access-denied', 'Denied.', ''));
    const writes = (['put', 'create', 'replace'] as const)
      .filter((name) => name in node.backend)
      .map((name) => vi.spyOn(node.backend, name).mockImplementation(denied));
    const learner = new Learner(async () => node.cache);
    for (const { record } of [a, b]) await learner.learn({ record, touches: COMMAND, waitedMs: 0 });
    expect(writes.flatMap(({ mock }) => mock.calls)).toHaveLength(1);
    expect(existsSync(pathOf(a.record))).toBe(false);
  });

  it('is kept by prune while an image uses it, shown by inspect, and pulled with the hot sets of many', async () => {
    const { repository, layer, a, b, pathOf } = await setUp();
    await learn(repository, a.record, COMMAND);
    const cli = commandLine(scratchDir(), { SNAPYARD_REPO: repository.backend.location });
    expect((await cli.ok('inspect', 'a')).stdout).toMatch(
      /Working sets +layers: 200 pages.*waited 1234 ms\n +template: 60/,
    );
    expect(await cli.run('pull', '--hot', 'a', 'absent')).toMatchObject({ status: 3, stdout: '' });
    const { snapshots } = await cli.json('pull', '--hot', 'a', 'b');
    expect(snapshots).toMatchObject(
      [a, b].map(({ record }) => ({ id: record.id, hasWorkingSet: true, complete: true })),
    );
    expect(frameReads(await start(repository, a, COMMAND, { cacheDir: join(cli.env.SNAPYARD_HOME, 'cache') }))).toBe(0);

    const keptAfterRemoving = async (...names: string[]) => {
      for (const name of names) await removeName(repository, parseRefName(name));
      await prune(repository, { graceMs: 0 });
      await cli.ok('check', '--read-data');
      return [layer, a.record].map((record) => existsSync(pathOf(record)));
    };
    expect(await keptAfterRemoving('layer')).toEqual([true, true]);
    expect(await keptAfterRemoving('a')).toEqual([true, false]);
    expect(await keptAfterRemoving('b')).toEqual([false, false]);
  });

  it('lists its pages and their ages as they were, and a merge keeps what was just read within the bound', () => {
    const keys = fc.uniqueArray(fc.nat(300));
    const property = fc.property(fc.array(keys, { maxLength: 6 }), fc.nat(50), (rollouts, maxPages) => {
      let set = new Map<number, number>();
      for (const read of rollouts) {
        set = merged(set, read, maxPages);
        const { touches, ages } = touchesOf(set);
        expect([...agesOf({ touches, learnt: { ages } })]).toEqual([...set]);
        expect(set.size).toBeLessThanOrEqual(maxPages);
        expect([...set.keys()].slice(0, read.length)).toEqual(read.slice(0, maxPages));
      }
    });
    fc.assert(property, { seed: 1, numRuns: 200 });
  });
});

describe('reading ahead with nothing recorded', () => {
  it('is sized by what the link could carry while a request waits', () => {
    const windowOf = (latencyMs: number, bytesPerMs: number) => {
      const link = new LinkCost();
      // The first request pays for a connection too.
      for (const ms of [500, latencyMs]) link.noteLatency(ms);
      for (let reply = 0; reply < 16; reply++) link.noteTransfer(MiB, MiB / bytesPerMs);
      return link.windowBytes;
    };
    expect([windowOf(0.2, 1e6), windowOf(2, 125e3), windowOf(30, 1000)]).toEqual([0, 0, 512 * KiB]);
    expect(windowOf(30, 125e3)).toBeGreaterThan(512 * KiB);
    expect(windowOf(60, 125e3)).toBe(2 * windowOf(30, 125e3));
    expect(windowOf(1000, 125e3)).toBe(4 * MiB);
  });

  it('saves most requests to a far store, and gives the right bytes when a neighbour is damaged', async () => {
    const { repository, a } = await setUp();
    const node = openNode(repository);
    node.backend.delayMs = 30;
    let isSpoilt = false;
    node.backend.spoil = (bytes, { range }) => {
      if (isSpoilt || (range?.length ?? 0) < 256 * KiB) return bytes;
      isSpoilt = true;
      return Buffer.from(bytes).fill(0, bytes.length - 10);
    };
    await replay(node.cache.openSnapshot(a.record), COMMAND, a.disk);
    expect(isSpoilt).toBe(true);
    expect(frameReads(node)).toBeLessThan(50);
    expect(node.backend.bytes).toBeLessThan(1.5 * a.disk.length);
  });
});
