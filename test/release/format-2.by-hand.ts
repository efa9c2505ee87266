// BY_HAND=1 npx vitest run test/release/format-2.by-hand.ts made the archive.
import { execFileSync } from 'node:child_process';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, it } from 'vitest';
import { commandLine } from '../support/cli.js';
import { file, tar, writeLayout } from '../support/images.js';
import { scratchDir } from '../support/scratch.js';
import { FORMAT_2_ARCHIVE, filesOf } from './format-2.js';

it('stores a repository with deltas and a sketch', async () => {
  const home = scratchDir();
  const cli = commandLine(home);
  for (const version of ['first', 'second'] as const) {
    const layer = tar(filesOf(version).map(([path, bytes]) => file(path, bytes)));
    const source = writeLayout(scratchDir(), [{ stored: layer, plain: layer }]);
    await cli.ok('build', source, '--name', version, '--no-boot', '--disk-size', '16M');
  }
  await cli.ok('rm', 'first');
  expect(await cli.json('du')).toMatchObject({ format: 2 });
  const flags = ['--exclude=./reserve', '--sort=name', '--owner=0', '--group=0', '--numeric-owner'];
  writeFileSync(FORMAT_2_ARCHIVE, execFileSync('tar', ['-cz', ...flags, '-C', join(home, 'repository'), '.']), {
    flag: 'wx',
  });
});
