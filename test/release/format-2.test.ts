import { execFileSync } from 'node:child_process';
import { mkdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, it } from 'vitest';
import { commandLine } from '../support/cli.js';
import { file, tar, writeLayout } from '../support/images.js';
import { scratchDir } from '../support/scratch.js';
import { bytesUnder, filesUnder } from '../support/stored-files.js';
import { FORMAT_2_ARCHIVE, filesOf } from './format-2.js';

it('gives every byte of a stored repository of format 2, builds on its sketch, and prunes around its deltas', async () => {
  const home = scratchDir();
  const [folder, cli] = [join(home, 'repository'), commandLine(home)];
  mkdirSync(folder);
  execFileSync('tar', ['-xzf', FORMAT_2_ARCHIVE, '-C', folder]);
  const packs = join(folder, 'packs');
  expect(filesUnder(packs).map((key) => readFileSync(join(packs, key)).readUInt16LE(4))).toContain(2);
  async function expectFiles(version: 'second' | 'third') {
    await cli.ok('cache', 'clear');
    const { bytes } = await cli.ok('cat', version, 'disk');
    for (const [path, content] of filesOf(version)) expect(bytes.includes(content), path).toBe(true);
  }
  await expectFiles('second');

  const [before, layer] = [bytesUnder(packs), tar(filesOf('third').map(([path, bytes]) => file(path, bytes)))];
  await cli.ok(
    'build',
    writeLayout(scratchDir(), [{ stored: layer, plain: layer }]),
    '--name',
    'third',
    '--no-boot',
    '--disk-size',
    '16M',
  );
  expect(bytesUnder(packs) - before).toBeLessThan(24_000);
  expect((await cli.json('prune', '--grace', '0s', '--build-cache-age', '0s')).snapshots).toBeGreaterThan(0);
  await expectFiles('second');
  await expectFiles('third');
  expect(await cli.json('check', '--read-data')).toMatchObject({ damaged: [], objects: [] });
  expect(await cli.json('upgrade')).toEqual({ from: 2, to: 2 });
});
