import { once } from 'node:events';
import { readFileSync, rmSync, statSync } from 'node:fs';
import { join } from 'node:path';
import fc from 'fast-check';
import { afterAll, beforeAll, describe, expect, it, onTestFinished, vi } from 'vitest';
import { loadSettings, MiB, realWorld } from '../../core/index.js';
import { decodeEntryLists, type Entry, EntryListEncoder, ociDigest } from '../../formats/index.js';
import {
  check,
  DEFAULT_TIMING,
  openRepository,
  prune,
  Repository,
  repair,
  StreamedPart,
} from '../../repository/index.js';
import { commandLine } from '../support/cli.js';
import { canMountDisks, expectCleanDisk } from '../support/disk-tree.js';
import { type DockerRegistry, startDockerRegistry } from '../support/docker-registry.js';
import { blobPath, dir, file, hardLink, type Member, symlink, tar, writeLayout } from '../support/images.js';
import { type Exchange, startFront } from '../support/registry-front.js';
import { hasPrograms } from '../support/requirements.js';
import { scratchDir, seededBytes } from '../support/scratch.js';
import { bytesUnder, filesUnder, flipBit } from '../support/stored-files.js';
import { diskOfLayers } from './build-disk.js';
import { builderOf } from './build-recipe.js';

const diskBytes = 16 * MiB;
const plainLayer = (members: Member[]) => ({ stored: tar(members), plain: tar(members) });
const layoutOf = (layers: Member[][]) => writeLayout(scratchDir(), layers.map(plainLayer));
/** One that has never run. */
const newBuilder = (repo: string) => builderOf({}, { repo });

async function expectSameAsAlone(builder: ReturnType<typeof builderOf>, source: string, layers: Member[][]) {
  const disk = await builder.diskOf(await builder.build({ source }, { diskBytes }));
  expect(readFileSync(disk).equals(readFileSync(await diskOfLayers(layers, { sizeBytes: diskBytes })))).toBe(true);
  return disk;
}

it.runIf(canMountDisks())(
  'gives the same bytes from every kept prefix of any layers, and reads none of it',
  async () => {
    const name = fc.constantFrom('a', 'b', 'c');
    const change = fc.record({
      names: fc.array(name, { minLength: 1, maxLength: 3 }),
      kind: fc.constantFrom(
        'file',
        'file',
        'sparse',
        'linked',
        'link down',
        'dir',
        'many',
        'symlink',
        'whiteout',
        'opaque',
      ),
      size: fc.constantFrom(0, 1, 4097, 300_000),
    });
    const stacks = fc.array(fc.array(change, { maxLength: 8, size: 'max' }), { minLength: 2, maxLength: 4 });
    const property = fc.asyncProperty(stacks, async (stack) => {
      const layers = stack.map((changes, layer) => [
        file(`top-${layer}`, seededBytes(layer, 5000), {
          pax: { 'SCHILY.xattr.user.a': 'b'.repeat(200), mtime: '-1.25' },
        }),
        ...changes.flatMap(({ names, kind, size }, index): Member[] => {
          const path = names.join('/');
          const parents = names
            .slice(0, -1)
            .map((_, depth) => dir(names.slice(0, depth + 1).join('/'), { uid: layer }));
          const data = seededBytes(`${layer} ${index}`, size);
          const members = {
            file: [file(path, data)],
            sparse: [file(path, 'abc', { pax: { 'GNU.sparse.size': '90000', 'GNU.sparse.map': '10,2,80000,1' } })],
            linked: [file(path, data), hardLink(`link-${layer}-${index}`, path)],
            'link down': [hardLink(path, 'top-0')],
            dir: [dir(path, { mode: 0o700 + index })],
            many: [
              dir(path),
              ...Array.from({ length: 60 }, (_, at) => file(`${path}/${String(at).padEnd(90, `${layer}x`)}`)),
            ],
            symlink: [symlink(path, '../'.repeat(index * 5 + 1))],
            whiteout: [file([...names.slice(0, -1), `.wh.${names.at(-1)}`].join('/'))],
            opaque: [dir(path), file(`${path}/.wh..wh..opq`)],
          };
          return [...parents, ...members[kind]];
        }),
      ]);
      for (let kept = 0; kept <= layers.length; kept++) {
        const [repo, layout] = [scratchDir(), layoutOf(layers)];
        const prefix = layers.slice(0, kept);
        // Its own size makes it another disk.
        if (kept > 0) await newBuilder(repo).build({ source: layoutOf(prefix) });
        for (const members of prefix) flipBit(blobPath(layout, ociDigest(tar(members))), 0);
        const disk = await expectSameAsAlone(newBuilder(repo), layout, layers);
        if (kept === 1) expectCleanDisk(disk);
      }
    });
    await fc.assert(property, { seed: 1, numRuns: 3 });
  },
);

it('reads back any list of entries, and finds one that is cut short', () => {
  const number = fc.maxSafeInteger();
  const text = fc.uint8Array().map((bytes) => Buffer.from(bytes).toString('latin1'));
  const xattrs = fc.array(fc.tuple(text, text), { minLength: 1 }).map((pairs) => new Map(pairs));
  const numbers = { mode: number, uid: number, gid: number, mtimeSeconds: number, mtimeNanoseconds: number };
  const shared = { path: text, attributes: fc.oneof(fc.record(numbers), fc.record({ ...numbers, xattrs })) };
  const ranges = fc.array(fc.record({ offset: fc.maxSafeNat(), length: fc.maxSafeNat() }));
  const entry = fc.oneof(
    fc.record({ ...shared, type: fc.constantFrom('directory', 'fifo') }),
    fc.record({ ...shared, type: fc.constantFrom('symlink', 'hard-link'), target: text }),
    fc.record({ ...shared, type: fc.constantFrom('block-device', 'character-device'), major: number, minor: number }),
    fc.record({ ...shared, type: fc.constant('file'), size: fc.maxSafeNat(), ranges }),
  );
  const property = fc.property(fc.array(fc.array(entry), { minLength: 1 }), (layers) => {
    const lists = layers.map((entries, index) => {
      const encoder = new EntryListEncoder();
      for (const each of entries) encoder.add(each as Entry);
      return encoder.finish(index);
    });
    const decode = (bytes: Buffer) =>
      [...decodeEntryLists(bytes)].map((list) => ({ ...list, entries: [...list.entries] }));
    expect(decode(Buffer.concat(lists))).toMatchObject(
      layers.map((entries, layoutChecksum) => ({ entries, layoutChecksum })),
    );
    expect(() => decode(lists[0]!.subarray(0, 15))).toThrow('cut short');
  });
  fc.assert(property, { seed: 1 });
});

it("refuses other blobs under a kept layer's diff id, as it does without the cache", async () => {
  const [repo, lower, upper] = [scratchDir(), [file('a', 'a')], [file('b', 'b')]];
  await newBuilder(repo).build({ source: layoutOf([lower, upper]) });
  const build = (stored: Buffer, plain: Buffer) =>
    newBuilder(repo).build({ source: writeLayout(scratchDir(), [{ stored, plain }]) });
  await expect(build(tar([file('other')]), tar(lower))).rejects.toMatchObject({ code: 'digest-mismatch' });
  // Its digest is the OCI chain id of the two.
  const chain = Buffer.from(`${ociDigest(tar(lower))} ${ociDigest(tar(upper))}`);
  await expect(build(chain, chain)).rejects.toMatchObject({ kind: 'bad-input' });
});

const BASE = [file('base/data', seededBytes('base', MiB)), file('base/old', 'old')];
const FAMILY = [file('family/data', seededBytes('family', MiB)), file('base/.wh.old')];
const taskOf = (name: string) => [BASE, FAMILY, [file('task/data', seededBytes(name, 100_000))]];

it('stores little metadata for a small layer on many files', async () => {
  const base = Array.from({ length: 6000 }, (_, at) =>
    file(`${at % 600}/${seededBytes(at, 9).toString('hex')}`, `${at}`),
  );
  const repo = scratchDir();
  await newBuilder(repo).build({ source: layoutOf([base, [file('0/first', seededBytes(1, 50_000))]]) });
  const before = bytesUnder(repo);
  await newBuilder(repo).build({ source: layoutOf([base, [file('5/a/second', 'x'), file('1/.wh..wh..opq')]]) });
  expect(bytesUnder(repo) - before).toBeLessThan(30_000);
});

it.each([
  ['every pack is lost', 'packs/', (path: string) => rmSync(path)],
  ['every map is damaged', 'maps/', (path: string) => flipBit(path, -1)],
  ['the lists of entries are damaged', 'packs/', (path: string) => statSync(path).size > 9000 && flipBit(path, -40)],
  ['its names are damaged', 'refs/build-cache', (path: string) => path.includes('/head.') || flipBit(path, 20)],
])('unpacks a kept layer again when %s', async (_name, prefix, damage) => {
  const repo = scratchDir();
  const base = [file('a', seededBytes(1, 9000)), ...Array.from({ length: 50 }, (_, at) => file(`empty-${at}`))];
  await newBuilder(repo).build({ source: layoutOf([base]) }, { diskBytes });
  const paths = filesUnder(repo).filter((path) => path.startsWith(prefix));
  expect(paths).not.toEqual([]);
  for (const path of paths) damage(join(repo, path));
  const layers = [base, [file('b', 'b')]];
  await expectSameAsAlone(newBuilder(repo), layoutOf(layers), layers);
});

it('unpacks a kept layer again once repair has found its file data damaged', async () => {
  const repo = scratchDir();
  await newBuilder(repo).build({ source: layoutOf([BASE]) }, { diskBytes });
  const packs = filesUnder(repo).flatMap((path) => (path.startsWith('packs/') ? [join(repo, path)] : []));
  flipBit(packs.find((path) => statSync(path).size > MiB)!, MiB / 2);
  const [builder, source] = [newBuilder(repo), layoutOf(taskOf('one'))];
  await expect(builder.diskOf(await builder.build({ source }, { diskBytes }))).rejects.toMatchObject({
    kind: 'damaged',
  });

  await using repository = await openRepository(loadSettings({ repo }, {}));
  expect((await repair(repository, { readShare: 1 })).damagedNames).toEqual(['app:latest']);
  await expectSameAsAlone(newBuilder(repo), source, taskOf('one'));
  expect((await check(repository, { readShare: 1 })).damagedNames).toEqual([]);
});

// Each layer is two streams, and the finished disk is one.
it.each([
  ['a layer', 3, {}],
  ['a layer, and takes the one under it', 3, { leaseExpiryMs: -1000 }],
  ['a COPY', 8, {}],
])('carries on when prune calls off the commit of %s', async (_name, stalledStream, timing) => {
  const [repo, contextFiles] = [scratchDir(), { a: 'a' }];
  const dockerfile = `FROM ${layoutOf(taskOf('one'))}\nCOPY a /`;
  await using repository = await openRepository(loadSettings({ repo }, {}));
  // To this collector, whatever is under way has long been silent.
  const impatient = new Repository(repository.backend, realWorld, {
    ...DEFAULT_TIMING,
    markerExpiryMs: -1000,
    ...timing,
  });
  const { windows } = StreamedPart.prototype;
  let streams = 0;
  using _spy = vi.spyOn(StreamedPart.prototype, 'windows').mockImplementation(async function* (this: StreamedPart) {
    if (++streams === stalledStream) await prune(impatient, { graceMs: 0 });
    yield* windows.call(this);
  });
  const builder = builderOf(contextFiles, { repo });
  const disk = await builder.diskOf(await builder.build(dockerfile, { diskBytes }));
  expect(streams).toBeGreaterThan(8);
  expect((await check(repository, { readShare: 1 })).objects).toEqual([]);
  const alone = await builder.diskOf(await builder.build(dockerfile, { diskBytes, noCache: true }));
  expect(readFileSync(disk).equals(readFileSync(alone))).toBe(true);
});

it('keeps layers while an image is named, and frees them with the last', async () => {
  const home = scratchDir();
  const { ok, json } = commandLine(home);
  for (const name of ['one', 'two']) await ok('build', layoutOf(taskOf(name)), '--name', name, '--no-boot');
  await ok('rm', 'one');
  await ok('prune', '--grace', '0s');
  const kept = (await json('ls', '--all')).filter(({ name }) => name === 'build-cache/layer');
  expect(kept).toHaveLength(3);
  await ok('check', '--read-data');
  await ok('rm', 'two');
  await ok('prune', '--grace', '0s');
  expect(filesUnder(join(home, 'repository')).filter((path) => /^(packs|maps|snapshots)\//.test(path))).toEqual([]);
});

describe.runIf(hasPrograms('docker-registry', 'skopeo'))('from a registry', () => {
  const TASKS = ['one', 'two', 'three'];
  let registry: DockerRegistry;

  beforeAll(async () => {
    registry = await startDockerRegistry();
  });
  afterAll(() => registry?.[Symbol.asyncDispose]());

  async function setUp() {
    for (const name of TASKS) await registry.fill(`oci:${layoutOf(taskOf(name))}:latest`, `tasks:${name}`);
    const front = await startFront(registry.host);
    onTestFinished(async () => front[Symbol.asyncDispose]());
    const isOf = (url: string | undefined, members: Member[]) => url?.includes(ociDigest(tar(members)));
    /** Of each layer of a task. */
    const downloads = (name: string) =>
      taskOf(name).map((members) => front.requests.filter(({ url }) => isOf(url, members)).length);
    return { front, isOf, downloads, image: (name: string) => `docker://${front.host}/tasks:${name}` };
  }

  it('downloads only the layers that the repository lacks, for a source and for FROM', async () => {
    const { front, downloads, image } = await setUp();
    const repo = scratchDir();
    await newBuilder(repo).build({ source: layoutOf(taskOf('one')) });
    await expectSameAsAlone(newBuilder(repo), image('two'), taskOf('two'));
    await newBuilder(repo).build(`FROM ${image('three')}`);
    expect([downloads('two'), downloads('three')]).toEqual([
      [0, 0, 1],
      [0, 0, 1],
    ]);

    front.handle = ({ answer }) => answer(401);
    await expect(newBuilder(repo).build({ source: image('two') })).rejects.toMatchObject({ code: 'registry-denied' });
  });

  it('does each layer and each step once for builds that run together on a node', async () => {
    const { downloads, image } = await setUp();
    const builder = builderOf({ a: 'a' });
    const records = await Promise.all([...TASKS, 'one'].map((name) => builder.build(`FROM ${image(name)}\nCOPY a /`)));
    expect(TASKS.map(downloads)).toEqual(TASKS.map(() => [1, 1, 1]));
    expect(records[3]!.steps).toEqual(records[0]!.steps);
  });

  it('lets builds on several nodes do the same layers at once', async () => {
    const { image } = await setUp();
    const repo = scratchDir();
    await Promise.all(TASKS.map((name) => expectSameAsAlone(newBuilder(repo), image(name), taskOf(name))));
  });

  it('takes over from a build that is killed, after its last whole layer', async () => {
    const { front, isOf, downloads, image } = await setUp();
    const { start, ok, json } = commandLine(scratchDir());
    const held: Exchange[] = [];
    front.handle = (exchange) =>
      isOf(exchange.url, FAMILY) && held.length === 0 ? held.push(exchange) : exchange.forward();
    const killed = start('build', image('one'), '--name', 'one', '--no-boot');
    await vi.waitFor(async () => expect(await json('ls', '--all')).toHaveLength(1), 60_000);
    const waiting = ok('build', image('two'), '--name', 'two', '--no-boot');
    await vi.waitFor(() => expect(front.requests.some(({ url }) => url?.endsWith('/two'))).toBe(true), 60_000);
    killed.kill('SIGKILL');
    await Promise.all([once(killed, 'close'), waiting]);
    expect(downloads('two')).toEqual([1, 2, 1]);
    await ok('check', '--read-data');
  });
});
