import { statSync, symlinkSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, it } from 'vitest';
import { makeFolder, makeFolderSync } from '../../core/index.js';
import { scratchDir } from '../support/scratch.js';

describe.each([
  ['makeFolder', makeFolder],
  ['makeFolderSync', async (path: string, mode?: number) => makeFolderSync(path, mode)],
])('%s', (_, make) => {
  it('makes missing parents with the mode, also when several do so at once', async () => {
    const top = join(scratchDir(), 'a');
    await Promise.all([1, 2, 3].map(() => make(join(top, 'b/c'), 0o700)));
    expect([top, join(top, 'b/c')].map((path) => statSync(path).mode & 0o777)).toEqual([0o700, 0o700]);
  });

  it('refuses a file, a path under one, a dead link, and a place that takes no folders', async () => {
    const folder = scratchDir();
    writeFileSync(join(folder, 'file'), '');
    symlinkSync('nowhere', join(folder, 'link'));
    const paths = ['file', 'file/a', 'link', 'link/a'].map((name) => join(folder, name));
    for (const path of process.platform === 'linux' ? [...paths, '/proc/absent/a'] : paths) {
      await expect(make(path), path).rejects.toMatchObject({ code: 'bad-folder', exitCode: 2 });
    }
  });
});

it('gives the topmost folder that it made', async () => {
  const top = join(scratchDir(), 'a');
  expect([await makeFolder(join(top, 'b/c')), await makeFolder(join(top, 'b'))]).toEqual([top, undefined]);
});
