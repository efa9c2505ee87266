import { readdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { commandLine } from '../support/cli.js';
import { scratchDir } from '../support/scratch.js';

test.each([
  ['prune', '--keep-last', '0'],
  ['ls', '--older-than', '7'],
  ['build', '--memory', 'much'],
  ['serve', '--sandbox-cpu-limit', '1,5'],
])('%s names %s when its value is bad', async (command, flag, value) => {
  const { status, stderr } = await commandLine(scratchDir()).run(command, flag, value);
  expect(status).toBe(2);
  expect(stderr).toContain(`error: ${flag}: "${value}" is not`);
});

test.each([
  ['--deny-out', '34.118.224.0/20'],
  ['--sandbox-network-rate', '1M'],
])('a daemon that could not keep to %s refuses to start', async (...flag) => {
  const { status, stderr } = await commandLine(scratchDir()).run(
    'serve',
    '--listen',
    '0',
    '--network',
    'user',
    ...flag,
  );
  expect([status, stderr]).toEqual([6, expect.stringContaining('user networking cannot')]);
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
