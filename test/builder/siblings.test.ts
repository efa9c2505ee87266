import { readFileSync, rmSync, statSync } from 'node:fs';
import { join } from 'node:path';
import fc from 'fast-check';
import { expect, it } from 'vitest';
import { LayerFiles } from '../../builder/bases/layer-files.js';
import { KiB, MiB } from '../../core/index.js';
import { check, PosixBackend, prune, Repository } from '../../repository/index.js';
import { commandLine } from '../support/cli.js';
import { file, type Member, tar, writeLayout } from '../support/images.js';
import { withInsertion } from '../support/near-duplicates.js';
import { scratchDir, seededBytes } from '../support/scratch.js';
import { bytesUnder, filesUnder } from '../support/stored-files.js';
import { diskOfLayers } from './build-disk.js';
import { builderOf } from './build-recipe.js';

const diskBytes = 32 * MiB;
const PROJECT_BYTES = 30 * 20 * KiB;
const layoutOf = (layers: Member[][]) =>
  writeLayout(
    scratchDir(),
    layers.map((members) => ({ stored: tar(members), plain: tar(members) })),
  );

/** The second leaves gaps, so the files of the next layer do not follow one another. */
const LOWER = [
  [
    file('gone-1', seededBytes(901, 300 * KiB)),
    file('kept', seededBytes(902, 9 * KiB)),
    file('gone-2', seededBytes(903, 50 * KiB)),
    file('last', 'x'),
  ],
  [file('.wh.gone-1', ''), file('.wh.gone-2', '')],
];

function project(folder: string, seed: number, edit: string, extraBytes = 0) {
  const content = (at: number) => withInsertion(seededBytes(seed * 100 + at, 20 * KiB + extraBytes), edit);
  return Array.from({ length: 30 }, (_, at) => file(`${folder}/${'abcdefghijklmnopqrstuvwxyzABCD'[at]}`, content(at)));
}

function newRepository() {
  const repo = scratchDir();
  /** On a builder that has never run. Gives the bytes of packs that it added. */
  async function build(layers: Member[][]) {
    const [builder, before] = [builderOf({}, { repo }), bytesUnder(repo)];
    const disk = await builder.diskOf(await builder.build({ source: layoutOf(layers) }, { diskBytes }));
    expect(readFileSync(disk).equals(readFileSync(await diskOfLayers(layers, { sizeBytes: diskBytes })))).toBe(true);
    return bytesUnder(repo) - before;
  }
  const keys = (pattern: RegExp) => filesUnder(repo).filter((key) => pattern.test(key));
  return { repo, build, keys, repository: new Repository(new PosixBackend(repo)) };
}

it('finds each family its own base, under any layers, and prunes the sketches with their layers', async () => {
  const { build, keys, repo, repository } = newRepository();
  await build([...LOWER, project('one', 1, '')]);
  await build([...LOWER, project('two', 2, '')]);
  const sketches = keys(/\.sketch$/);
  expect(await build([...LOWER, project('one', 1, 'edited').slice(3)])).toBeLessThan(PROJECT_BYTES / 10);
  expect(await build([project('two', 2, 'edited')])).toBeLessThan(PROJECT_BYTES / 10);
  expect(keys(/\.sketch$/)).toEqual(sketches);
  expect((await check(repository, { readShare: 1 })).objects).toEqual([]);

  const cli = commandLine(scratchDir(), { SNAPYARD_REPO: repo });
  for (const { name, tag } of await cli.json('ls')) await cli.ok('rm', `${name}:${tag}`);
  await prune(repository, { graceMs: 0, buildCacheMs: 0 });
  expect(keys(/^(packs|sketches|snapshots)/)).toEqual([]);
});

it('starts a new base when a family has drifted, and then takes the closer of the two', async () => {
  const { build } = newRepository();
  await build([project('app', 1, '')]);
  expect(await build([project('app', 2, '', 100)])).toBeGreaterThan(PROJECT_BYTES);
  expect(await build([project('app', 2, 'edited', 100)])).toBeLessThan(PROJECT_BYTES / 10);
});

it('finds a sibling whose folder has another version, and one that starts with a large file', async () => {
  const { build } = newRepository();
  await build([project('./opt/app-1.9', 1, '')]);
  expect(await build([project('opt/app-1.10.2', 1, 'edited')])).toBeLessThan(PROJECT_BYTES / 10);

  const { repo } = newRepository();
  const small = Array.from({ length: 676 }, (_, at) =>
    file(`z/${String.fromCharCode(97 + (at % 26), 97 + at / 26)}`, 'x'),
  );
  for (const edit of ['', 'edited']) {
    const large = file('a', withInsertion(seededBytes(7, 52 * MiB), edit));
    await builderOf({}, { repo }).build({ source: layoutOf([[large, ...small]]) });
  }
  expect(bytesUnder(repo)).toBeLessThan(56 * MiB);
});

it('takes the files that the newest base has as deltas from the one before', async () => {
  const { build } = newRepository();
  const version = (edit: string, seed: number) => [
    ...project('app', 1, edit).slice(0, 15),
    ...project('app', seed, edit, 100).slice(15),
  ];
  await build([version('', 2)]);
  await build([version('second', 3)]);
  expect(await build([version('third', 3)])).toBeLessThan(PROJECT_BYTES / 5);
});

it('unpacks a kept layer again when its base is lost', async () => {
  const { build, keys, repo } = newRepository();
  await build([project('app', 1, '')]);
  const bases = keys(/^packs/).filter((key) => statSync(join(repo, key)).size > PROJECT_BYTES);
  await build([project('app', 1, 'edited')]);
  for (const key of bases) rmSync(join(repo, key));
  expect(await build([project('app', 1, 'edited'), [file('more', 'x')]])).toBeGreaterThan(PROJECT_BYTES);
});

it('makes one base of siblings that are built at once', async () => {
  const { repo, keys } = newRepository();
  const builder = builderOf({}, { repo });
  await Promise.all(
    ['a', 'bb', 'ccc'].map((edit) => builder.build({ source: layoutOf([project('app', 1, edit)]) }, { diskBytes })),
  );
  expect(keys(/\.sketch$/)).toHaveLength(1);
});

it('writes no sketch and no delta in a repository of format 1', async () => {
  const { build, keys, repository } = newRepository();
  await repository.backend.put('config', repository.newConfig(1));
  await build([project('app', 1, '')]);
  expect(await build([project('app', 1, 'edited')])).toBeGreaterThan(PROJECT_BYTES);
  expect(keys(/sketch/)).toEqual([]);
});

it('finds every file again from the entries and the jumps alone', () => {
  const files = fc.array(fc.record({ size: fc.nat(20_000), page: fc.option(fc.nat(9999)) }));
  const property = fc.property(files, (list) => {
    const entries = list.map(({ size }, at) => ({
      type: 'file',
      path: `f${at}`,
      size,
      ranges: size > 0 ? [{ offset: 0, length: size }] : [],
    }));
    const written = new LayerFiles();
    for (const [at, entry] of entries.entries())
      if (written.add(entry) && list[at].page !== null) written.placeLast(list[at].page);
    expect(LayerFiles.replay(entries, written.jumps).files).toEqual(written.files);
  });
  fc.assert(property, { seed: 19 });
});
