import { readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, it } from 'vitest';
import { describeHotSet, describeWorkingSets } from '../../cache/index.js';
import { collect, packagePath, parseReference } from '../../core/index.js';
import { CONFIG, encodeDocument } from '../../formats/index.js';
import { findRefs, PosixBackend, Repository, readSandboxRecord, resolveSnapshot } from '../../repository/index.js';
import { decodeData } from '../../runtime/sandbox/stored.js';
import { commandLine } from '../support/cli.js';
import { commitDisk, partBytes } from '../support/histories.js';
import { scratchDir } from '../support/scratch.js';
import {
  CHILD_DETAILS,
  childLayers,
  childParts,
  DETAILS,
  HOT_SET,
  PARTS,
  removedDisk,
  SANDBOX_DETAILS,
  SANDBOX_ID,
  SANDBOX_POLICY,
  unpackRepository,
} from './stored-content.js';

const releases = readdirSync(packagePath('test/release/repositories')).map((name) => name.replace('.tar.gz', ''));

function open(release: string) {
  const home = scratchDir();
  const folder = unpackRepository(release, home);
  const repository = new Repository(new PosixBackend(folder));
  const resolve = (ref: string) => resolveSnapshot(repository, parseReference(ref));

  async function sandbox() {
    const record = (await readSandboxRecord(repository, SANDBOX_ID))!;
    return { record, data: decodeData(SANDBOX_ID, record) };
  }

  async function expectEveryByte() {
    const refs = { base: 'team/app:Base', child: 'child', paused: (await sandbox()).data.committed.id };
    for (const name of ['base', 'child', 'paused'] as const) {
      const record = await resolve(refs[name]);
      for (const [part, bytes] of Object.entries(PARTS[name]()))
        expect((await partBytes(repository, record, part)).equals(bytes), `${name}'s ${part}`).toBe(true);
    }
  }
  return { home, folder, repository, resolve, sandbox, expectEveryByte, cli: commandLine(home) };
}

describe.each(releases)('the repository that %s stored', (release) => {
  it('gives its names, records, hot sets and paused sandbox', async () => {
    const { repository, resolve, sandbox } = open(release);
    const [base, child] = [await resolve('team/app:Base'), await resolve('child')];
    expect(await collect(findRefs(repository, {}))).toMatchObject([
      { name: 'child', tag: 'latest', pinned: false },
      { name: 'team/app', tag: 'Base', pinned: true },
    ]);
    expect(base).toMatchObject({ parent: null, ...DETAILS });
    expect(child.parent).toBe(base.id);
    expect(await describeHotSet(repository, base)).toMatchObject({ touches: HOT_SET, bases: [] });
    expect(await describeHotSet(repository, child)).toMatchObject({ touches: [HOT_SET[1]], bases: [{ id: base.id }] });
    const { record, data } = await sandbox();
    expect(data).toMatchObject({ ...SANDBOX_POLICY, ...DETAILS.resources, state: 'paused', templateId: base.id });
    expect(record).toMatchObject({ owner: null, pins: [data.committed] });
  });

  it('gives every byte and passes a full check, also after a commit and a prune', { timeout: 300_000 }, async () => {
    const { repository, cli, expectEveryByte } = open(release);
    await expectEveryByte();
    expect(await cli.json('check', '--read-data')).toMatchObject({ damaged: [], objects: [], snapshots: 3 });

    // These pages were compacted away, so they must be stored again.
    const again = await commitDisk(repository, 'again', removedDisk());
    expect(await cli.json('prune', '--grace', '0s')).toMatchObject({ snapshots: 0 });
    expect((await partBytes(repository, again)).equals(removedDisk())).toBe(true);
    await expectEveryByte();
    expect(await cli.json('check', '--read-data')).toMatchObject({ damaged: [], objects: [], snapshots: 4 });
  });

  it('serves hot pages from its hot sets alone', async () => {
    const { folder, cli } = open(release);
    for (const pack of readdirSync(join(folder, 'packs'), { recursive: true, withFileTypes: true }))
      if (pack.isFile()) writeFileSync(join(pack.parentPath, pack.name), '');
    await cli.ok('pull', 'child', '--hot');
    const { bytes } = await cli.ok('cat', 'child', 'disk', '--offset', '4K', '--length', '72K');
    expect(bytes.equals(PARTS.child().disk.subarray(4096, 19 * 4096))).toBe(true);
  });
});

it.each(releases.filter((release) => release !== '0.1.0'))('%s keeps what format 2 came with', async (release) => {
  const { repository, resolve, sandbox, cli } = open(release);
  const [base, child] = [await resolve('team/app:Base'), await resolve('child')];
  expect(await cli.json('du')).toMatchObject({ format: 2 });
  expect(child).toMatchObject({ ...CHILD_DETAILS, templateId: base.id, layers: childLayers(base.id) });
  for (const [part, bytes] of Object.entries(childParts()))
    expect((await partBytes(repository, child, part)).equals(bytes), part).toBe(true);
  const permits = () => collect(repository.backend.list('commits/outcomes/permit-'));
  expect(await permits()).toHaveLength(1);
  await cli.ok('prune', '--grace', '0s');
  expect(await permits()).toEqual([]);
  expect((await sandbox()).data).toMatchObject(SANDBOX_DETAILS);
  expect(await describeWorkingSets(repository, base)).toMatchObject([{ kind: 'template', pages: 40 }]);
});

it('commands refuse a repository of a newer format, and leave it as it is', async () => {
  const { home, folder, repository, cli } = open('0.1.0');
  await repository.backend.put('config', encodeDocument({ ...CONFIG, version: 999 }, { id: 'a'.repeat(32) }));
  const contents = () =>
    readdirSync(folder, { recursive: true, withFileTypes: true })
      .filter((entry) => entry.isFile())
      .map(({ parentPath, name }) => [parentPath, name, readFileSync(join(parentPath, name), 'hex')]);
  const before = contents();
  writeFileSync(join(home, 'disk'), 'disk');
  for (const args of [
    ['ls'],
    ['cat', 'child', 'disk', '--length', '1'],
    ['import', '--name', 'new', '--disk-file', join(home, 'disk')],
    ['tag', 'child', 'new'],
    ['rm', 'child'],
    ['prune', '--grace', '0s'],
    ['check', '--repair'],
  ]) {
    const { status, stdout, stderr } = await cli.run(...args);
    expect({ args, status, stdout, stderr }).toEqual({
      args,
      status: 6,
      stdout: '',
      stderr: expect.stringMatching(/^error: .*999.*\nUpgrade snapyard.*\n$/),
    });
  }
  expect(contents()).toEqual(before);
});
