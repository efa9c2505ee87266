import { existsSync, readdirSync, readFileSync, rmSync, statSync, truncateSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { GiB } from '../../core/index.js';
import { commandLine } from '../support/cli.js';
import { pagesOf } from '../support/histories.js';
import { scratchDir } from '../support/scratch.js';
import { filesUnder, flipBit } from '../support/stored-files.js';

function homeWithDisk() {
  const home = scratchDir();
  const disk = join(home, 'a disk, "quoted"');
  writeFileSync(disk, pagesOf([1, 0, 2]).subarray(0, -7));
  return { home, disk, out: join(home, 'out'), ...commandLine(home) };
}

test('imports, names, exports and removes a snapshot', async () => {
  const { disk, out, json, ok, run } = homeWithDisk();
  const { id, ...rest } = await json('import', '--name', 'team/app:V1', '--disk-file', disk, '--state-file', disk);
  expect(rest).toMatchObject({ name: 'team/app', tag: 'V1' });
  await ok('tag', id, 'other');
  expect(await json('ls')).toMatchObject([
    { id, name: 'other', tag: 'latest' },
    { id, name: 'team/app', tag: 'V1' },
  ]);
  await ok('export', 'other', '--state-file', out);
  expect(readFileSync(out).equals(readFileSync(disk))).toBe(true);
  expect((await run('rm', 'other', 'absent')).status).toBe(3);
  expect((await json('rm', id)).removed).toHaveLength(2);
  expect(await json('ls')).toEqual([]);
});

test('exports holes as holes', async () => {
  const { disk, out, ok } = homeWithDisk();
  truncateSync(disk, 40 * GiB);
  await ok('import', '--name', 'a', '--disk-file', disk);
  await ok('export', 'a', '--disk-file', out);
  expect(statSync(out).size).toBe(40 * GiB);
  expect(statSync(out).blocks).toBeLessThan(100);
});

test('a damaged pack gives exit 5, names the pack, and leaves no output file', async () => {
  const { home, disk, out, json, run } = homeWithDisk();
  const { id } = await json('import', '--name', 'a', '--disk-file', disk);
  const pack = filesUnder(join(home, 'repository')).find((path) => path.startsWith('packs/'))!;
  flipBit(join(home, 'repository', pack), -100);
  expect(await run('export', 'a', '--disk-file', out)).toMatchObject({
    status: 5,
    stderr: expect.stringContaining(pack),
  });
  expect(readdirSync(home).filter((name) => name.includes('out'))).toEqual([]);
  const checked = await run('check', '--read-data', '--json');
  expect([checked.status, JSON.parse(checked.stdout).damaged]).toEqual([5, [id]]);
});

test.each([
  [['import', '--name', 'Bad Name', '--disk-file', '/dev/null'], 2, 'not a valid name'],
  [['import', '--name', 'a', '--disk-file', '/no/such/file'], 3, 'There is no file'],
  [['import', '--name', 'a', '--disk-file', '/'], 2, 'not a regular file'],
  [['import', '--disk-file', 'x'], 2, '--name'],
  [['export', 'absent', '--disk-file', 'x'], 3, 'There is no absent:latest'],
  [['prune', '--grace', 'soon'], 2, 'not a duration'],
  [['check', '--read-data', '200%'], 2, 'not a percentage'],
  [['ls', '--repo', 'ftp://host'], 2, 'not a kind of repository'],
  [['frobnicate'], 2, 'unknown command'],
])('%j gives a cause and a next step, and stores nothing', async (args, status, cause) => {
  const { home, run } = homeWithDisk();
  const result = await run(...args);
  expect(result).toMatchObject({ status, stdout: '', stderr: expect.stringMatching(/^error: .+\n.+\n$/) });
  expect(result.stderr).toContain(cause);
  expect(existsSync(join(home, 'repository'))).toBe(false);
});

test('no command gives a name in the step cache, which prune would age out', async () => {
  const { run, ok } = commandLine(scratchDir());
  await ok('import', '--name', 'app', '--disk-file', import.meta.filename);
  for (const args of [
    ['tag', 'app', 'build-cache/app'],
    ['import', '--name', 'build-cache/app', '--disk-file', import.meta.filename],
  ]) {
    expect(await run(...args)).toMatchObject({ status: 2, stderr: expect.stringContaining('step cache') });
  }
});

test('export makes no file of a path that means a folder or a pipe', async () => {
  const { disk, out, ok, run } = homeWithDisk();
  await ok('import', '--name', 'app', '--disk-file', disk);
  for (const path of [`${out}/`, '-']) expect((await run('export', 'app', '--disk-file', path)).status).toBe(2);
  expect(existsSync(out)).toBe(false);
});

test('a cache whose folder is a file holds nothing', async () => {
  const { disk, json } = homeWithDisk();
  expect(await json('cache', 'stats', '--cache-dir', disk)).toMatchObject({ usedBytes: 0 });
});

test('import points out a disk that is not raw, and a diff that has lost its holes', async () => {
  const { disk, out, ok } = homeWithDisk();
  writeFileSync(out, Buffer.from('514649fb00000003', 'hex'));
  expect((await ok('import', '--name', 'a', '--disk-file', out, '--memory-file', disk)).stderr).toContain('qcow2');
  expect((await ok('import', '--name', 'b', '--parent', 'a', '--diff', '--memory-file', disk)).stderr).toContain(
    'no holes',
  );
});

test('copy --all goes on past damage, names what it left, and exits 5', async () => {
  const { home, disk, json, run, ok } = homeWithDisk();
  const [repository, backup] = [join(home, 'repository'), join(home, 'backup')];
  const stored = (folder: string) => filesUnder(join(repository, folder)).map((path) => join(repository, folder, path));
  const names = ['bad-pack', 'bad-record', 'no-record', 'bad-name', 'sound'];
  for (const [index, name] of names.entries()) {
    writeFileSync(disk, pagesOf([10 + index]));
    const { id } = await json('import', '--name', name, '--disk-file', disk);
    const record = stored('snapshots').find((path) => path.includes(id) && path.endsWith('.record'))!;
    if (name === 'bad-pack') flipBit(stored('packs')[0], -100);
    if (name === 'bad-record') flipBit(record, -5);
    if (name === 'no-record') rmSync(record);
  }
  for (const path of stored('refs')) if (/bad-name.*value\./.test(path)) writeFileSync(path, 'damaged');

  const { status, stdout, stderr } = await run('copy', '--all', '--to', backup, '--json');
  expect([status, JSON.parse(stdout)]).toMatchObject([5, [{ names: [{ name: 'sound' }] }]]);
  for (const name of names.slice(0, -1)) expect(stderr).toContain(`${name}:latest was left out`);
  expect(await json('ls', '--repo', backup)).toMatchObject([{ name: 'sound' }]);
  await ok('check', '--read-data', '--repo', backup);
});
