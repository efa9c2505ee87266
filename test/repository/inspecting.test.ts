import fc from 'fast-check';
import { describe, expect, it } from 'vitest';
import { collect, isAllZero, PAGE_BYTES, parseRefName } from '../../core/index.js';
import {
  bytesSource,
  describeSnapshot,
  diffSnapshots,
  findRefs,
  forkTree,
  Lease,
  type RefQuery,
  type Repository,
  removeName,
  tagSnapshot,
} from '../../repository/index.js';
import { recordKey, refKey } from '../../repository/keys.js';
import { parseRefPattern } from '../../repository/names/pattern.js';
import { commandLine } from '../support/cli.js';
import { commitDisk, folderRepository, pagesOf, smallDisks } from '../support/histories.js';
import { scratchDir } from '../support/scratch.js';

const disk = pagesOf([1]);
const cliOf = ({ backend }: Repository) => commandLine(scratchDir(), { SNAPYARD_REPO: backend.location });
const found = async (repository: Repository, query: RefQuery, options = {}) =>
  (await collect(findRefs(repository, query, options))).map(({ name, tag }) => `${name}:${tag}`);

describe('ls', () => {
  it('filters by pattern, label and age, and hides the build cache unless asked', async () => {
    const repository = folderRepository();
    const { backend } = repository;
    const nowMs = backend.nowMs;
    backend.nowMs = async () => Date.now() - 3600_000;
    await commitDisk(repository, 'app:v1', disk, { labels: { env: 'test' } });
    backend.nowMs = nowMs;
    await commitDisk(repository, 'app:v2', disk, { labels: { env: 'prod', team: 'a=b' } });
    await commitDisk(repository, 'app/db', disk);
    await commitDisk(repository, 'build-cache/step', disk);

    expect(await found(repository, {})).toEqual(['app:v1', 'app:v2', 'app/db:latest']);
    expect(await found(repository, { pattern: 'app' })).toEqual(['app:v1', 'app:v2']);
    expect(await found(repository, { pattern: 'a*:?2' })).toEqual(['app:v2']);
    expect(await found(repository, { pattern: 'build-cache/*' })).toEqual(['build-cache/step:latest']);
    expect(await found(repository, { hasBuildCache: true })).toHaveLength(4);
    expect(await found(repository, { labels: [{ key: 'env' }] })).toEqual(['app:v1', 'app:v2']);
    expect(await found(repository, { labels: [{ key: 'constructor' }] })).toEqual([]);
    expect(await found(repository, { olderThanMs: 1800_000 })).toEqual(['app:v1']);
    const flags = ['--newer-than', '30m', '--label', 'team=a=b', '--label', 'env'];
    expect(await cliOf(repository).json('ls', ...flags)).toMatchObject([{ name: 'app', tag: 'v2', size: PAGE_BYTES }]);
  });

  it('matches a pattern as the same regular expression would', () => {
    const property = fc.property(
      fc.stringMatching(/^a[ab*?]{0,6}$/),
      fc.stringMatching(/^a[ab/]{0,7}$/),
      (glob, name) => {
        const expression = new RegExp(`^${glob.replaceAll('?', '.').replaceAll('*', '.*')}$`);
        const expected = expression.test(name) || expression.test(`${name}:latest`);
        expect(parseRefPattern(glob).matches({ name, tag: 'latest' })).toBe(expected);
      },
    );
    fc.assert(property, { seed: 1, numRuns: 2000 });
    expect(() => parseRefPattern('../x y')).toThrow(expect.objectContaining({ kind: 'bad-input' }));
  });

  it('gives every name once and in order, however it is paged', async () => {
    const repository = folderRepository();
    const record = await commitDisk(repository, 'n:0', disk);
    const more = ['n', 'n-a', 'n.a', 'n/a', 'n0'].flatMap((name) =>
      ['1', 'A', '_', 'a'].map((tag) => `${name}:${tag}`),
    );
    await tagSnapshot(repository, record, more.map(parseRefName));
    for (const namesPerPass of [1, 4, 100])
      expect(await found(repository, {}, { namesPerPass })).toEqual(['n:0', ...more]);
    const paged: string[] = [];
    for (let page = await found(repository, { limit: 8 }); page.length > 0; ) {
      paged.push(...page);
      page = await found(repository, { limit: 8, after: parseRefName(page.at(-1)!) });
    }
    expect(paged).toEqual(['n:0', ...more]);
  });

  it('lists the other names when one is damaged, and exits with 5', async () => {
    const repository = folderRepository();
    await commitDisk(repository, 'good', disk);
    await repository.backend.replaceCell(refKey(parseRefName('bad')), Buffer.from('nonsense'), undefined);
    const { status, stdout, stderr } = await cliOf(repository).run('ls', '--json');
    expect([status, JSON.parse(stdout)]).toMatchObject([5, [{ name: 'good' }]]);
    expect(stderr).toContain('refs/bad');
  });

  it('draws forks under their parents, through ancestors without a name or a record', async () => {
    const repository = folderRepository();
    const lost = await commitDisk(repository, 'lost', disk);
    const base = await commitDisk(repository, 'base', disk, { parent: lost });
    const unnamed = await commitDisk(repository, 'x', disk, { parent: base, names: [] });
    await commitDisk(repository, 'left', disk, { parent: unnamed, names: ['left', 'twin'].map(parseRefName) });
    await commitDisk(repository, 'right', disk, { parent: base });
    await commitDisk(repository, 'alone', disk);
    await removeName(repository, parseRefName('lost'));
    await repository.backend.delete([recordKey(lost)]);

    const { stdout } = await cliOf(repository).ok('ls', '--tree');
    expect(
      stdout
        .split('\n')
        .map((line) => line.replace(/ +[0-9a-f]{8}-.*/, ''))
        .slice(1, -1),
    ).toEqual([
      '(not stored)',
      '└ base:latest',
      '  ├ -',
      '  │ └ left:latest, twin:latest',
      '  └ right:latest',
      'alone:latest',
    ]);
  });

  it('orders a line of 50,000 generations', async () => {
    const idOf = (n: number) => String(n).padStart(6, '0');
    async function* line() {
      for (let n = 0; n < 50_000; n++) yield { id: idOf(n), parent: n === 0 ? null : idOf(n - 1) };
    }
    expect((await forkTree(folderRepository(), line())).at(-1)).toMatchObject({ id: idOf(49_999), depth: 49_999 });
  });
});

describe('inspect', () => {
  it('shows ancestry and who holds a lease', async () => {
    const repository = folderRepository();
    const first = await commitDisk(repository, 'app', disk);
    const second = await commitDisk(repository, 'app', disk, { parent: first });
    const third = await commitDisk(repository, 'app', disk, { parent: second, labels: { note: '\x1b[2Jtext' } });
    await using lease = new Lease(repository, third, 'mount');
    await lease.isHeld;

    expect(await cliOf(repository).json('inspect', 'app')).toMatchObject({
      id: third.id,
      parent: second.id,
      parts: { disk: { size: PAGE_BYTES } },
      ancestors: [{ id: second.id }, { id: first.id }],
      hasMoreAncestors: false,
      hotSet: null,
      leases: [{ purpose: 'mount', pid: process.pid }],
    });
    expect((await cliOf(repository).ok('inspect', 'app')).stdout).toContain('note=\\x1b[2Jtext');
    expect(await describeSnapshot(repository, third, { maxAncestors: 1 })).toMatchObject({
      ancestors: [{ id: second.id }],
      hasMoreAncestors: true,
    });
  });
});

describe('diff', () => {
  it('counts the pages that a comparison of the bytes finds', async () => {
    const repository = folderRepository();
    const property = fc.asyncProperty(smallDisks, smallDisks, fc.boolean(), async (diskA, diskB, isChild) => {
      const a = await commitDisk(repository, 'a', diskA);
      const b = await commitDisk(repository, 'b', diskB, { parent: isChild ? a : undefined });
      const size = Math.max(diskA.length, diskB.length);
      const expected = { changedBytes: 0, addedBytes: 0, removedBytes: 0 };
      for (let at = 0; at < size; at += PAGE_BYTES) {
        const [pageA, pageB] = [diskA, diskB].map((bytes) =>
          Buffer.concat([bytes], size).subarray(at, at + PAGE_BYTES),
        );
        const kind = isAllZero(pageA) ? 'addedBytes' : isAllZero(pageB) ? 'removedBytes' : 'changedBytes';
        if (!pageA.equals(pageB)) expected[kind] += pageA.length;
      }
      expect(await diffSnapshots(repository, a, b)).toMatchObject({
        isIdentical: diskA.equals(diskB),
        parts: { disk: expected },
      });
    });
    await fc.assert(property, { seed: 1, numRuns: 20 });
  });

  it('finds no difference between equal pages that are stored twice, and shows a missing part', async () => {
    const repository = folderRepository();
    await commitDisk(repository, 'a', disk);
    await repository.backend.delete((await collect(repository.backend.list('index/'))).map(({ key }) => key));
    await commitDisk(repository, 'b', disk, { parts: { disk: bytesSource(disk), memory: bytesSource(disk) } });
    expect((await cliOf(repository).json('diff', 'a', 'b')).parts).toMatchObject({
      disk: { differentBytes: 0 },
      memory: { sizeA: null, addedBytes: PAGE_BYTES },
    });
  });
});

it('removes by a pattern past a name that is damaged, and says that it left that one', async () => {
  const repository = folderRepository();
  for (const name of ['a', 'b', 'c']) await commitDisk(repository, name, disk);
  const key = refKey(parseRefName('b'));
  await repository.backend.replaceCell(key, Buffer.from('junk'), (await repository.backend.getCell(key))?.version);
  expect(await cliOf(repository).run('rm', '--match', 'a', '--match', '*')).toMatchObject({ status: 2, stdout: '' });
  expect(await cliOf(repository).run('rm', '--match', '*')).toMatchObject({
    status: 0,
    stdout: 'Removed a:latest\nRemoved c:latest\n',
    stderr: expect.stringContaining('It was left as it is'),
  });
});
