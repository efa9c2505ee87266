import { readdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { commandLine } from '../support/cli.js';
import { scratchDir } from '../support/scratch.js';

test.each([
  ['prune', '--keep-last', '0'],
  ['ls', '--older-than', '7'],
  ['build', '--memory', 'much'],
])('%s names %s when its value is bad', async (command, flag, value) => {
  const { status, stderr } = await commandLine(scratchDir()).run(command, flag, value);
  expect(status).toBe(2);
  expect(stderr).toContain(`error: ${flag}: "${value}" is not`);
});

test.each(['ls', 'du', 'prune'])('%s warns of a --repo that holds no repository', async (command) => {
  const home = scratchDir();
  const cli = commandLine(home);
  expect((await cli.ok(command)).stderr).toBe('');
  expect((await cli.ok(command, '--repo', join(home, 'typo'))).stderr).toContain(`no repository at ${home}/typo`);
});

test('a repair that leaves a damaged name does not advise a prune, which would take its snapshot', async () => {
  const home = scratchDir();
  const cli = commandLine(home);
  writeFileSync(join(home, 'disk'), 'disk');
  await cli.ok('import', '--name', 'a', '--disk-file', join(home, 'disk'));
  const cell = join(home, 'repository/refs/a.tags/latest.cell');
  for (const name of readdirSync(cell)) if (name.startsWith('value.')) writeFileSync(join(cell, name), 'damaged');
  const { status, stderr } = await cli.run('check', '--repair');
  expect(status).toBe(5);
  expect(stderr).toContain('tag or copy it back before the next prune');
});
