import { mkdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import type { Command } from 'commander';
import { expect, test } from 'vitest';
import { buildProgram } from '../../cli/program.js';
import { EXIT_CODES } from '../../core/errors.js';
import { packagePath, SETTING_DEFINITIONS, type SettingDefinition, settingSpellings } from '../../core/index.js';
import * as exported from '../../index.js';
import { OPEN_MODES, REPLIES, REQUESTS, SPAWN_FLAGS, STEPS } from '../../runtime/agent/protocol.js';
import { commandLine } from '../support/cli.js';
import { file, symlink, tar } from '../support/images.js';
import { scratchDir } from '../support/scratch.js';
import { unpackRepository } from './stored-content.js';
import { expectKept, fieldsOf, type Surface } from './surface.js';

test('keeps every export, and every member of its types', () => {
  const types = ['types', 'file-types'].map((file) => readFileSync(packagePath(`library/${file}.ts`), 'utf8')).join('');
  const interfaces = [...types.matchAll(/^export interface (\w+)(?: extends ([^{]+))? \{$(.*?)^\}/gms)];
  const error = new exported.SnapyardError('conflict', 'code', 'message', 'hint');
  expectKept('library', [
    ['exports', Object.keys(exported)],
    ['SnapyardError', Object.keys(error)],
    ['exit codes', Object.entries(EXIT_CODES).map(([kind, status]) => `${kind}=${status}`)],
    ...interfaces.map(([, name = '', bases = '', body = '']): Surface[number] => [
      name,
      [...(bases.match(/\w+/g) ?? []), ...(body.match(/(?<=^ {2})\w+\??/gm) ?? [])],
    ]),
  ]);
});

function usageOf(command: Command, path: string): Surface {
  const places = command.registeredArguments.map(({ variadic }, at) => `$${at + 1}${variadic ? '...' : ''}`);
  const flags = command.options.flatMap(({ short, long, required, optional, argChoices = [] }) => [
    ...[short, long].flatMap((flag) => (flag ? flag + (required ? '=' : optional ? '[=]' : '') : [])),
    ...argChoices.map((choice) => `${long}=${choice}`),
  ]);
  const children = command.commands.flatMap((child) => [child.name(), ...child.aliases()]);
  return [
    [path, [...children, ...places, ...flags]],
    ...command.commands.flatMap((child) => usageOf(child, `${path} ${child.name()}`)),
  ];
}

test('keeps every command and flag', async () => {
  expectKept('commands', usageOf(await buildProgram(), 'snapyard'));
});

test("keeps every setting's key in the file, and its variables", () => {
  const definitions: Record<string, SettingDefinition<unknown>> = SETTING_DEFINITIONS;
  const settings = Object.entries(definitions).map(([key, { otherVariables = [] }]): Surface[number] => {
    const { fileKey, variable } = settingSpellings(key);
    return [fileKey, [variable, ...otherVariables]];
  });
  expectKept('settings', settings);
});

test("keeps every setting's choices", () => {
  const choices = {
    s3Addressing: 'path virtual',
    s3Provider: 'generic alibaba',
    compression: 'fast small',
    vmm: 'firecracker qemu',
    accel: 'kvm tcg',
    firecrackerIo: 'async sync',
    transport: 'fuse ublk',
    network: 'tap user',
    admission: 'promised used',
  };
  for (const [key, words] of Object.entries(choices))
    for (const word of words.split(' ')) expect(SETTING_DEFINITIONS[key].parse(word), key).toBe(word);
});

test('keeps the numbers of the protocol, which the agents in stored memory speak', () => {
  const tables = Object.entries({ REQUESTS, REPLIES, SPAWN_FLAGS, OPEN_MODES, STEPS });
  const pairsOf = (table: object) => Object.entries(table).map((pair) => pair.join('='));
  expectKept(
    'agent',
    tables.map(([name, table]) => [name, pairsOf(table)]),
  );
});

test('keeps every field that the repository commands print with --json', { timeout: 300_000 }, async () => {
  const home = scratchDir();
  unpackRepository('0.1.0', home);
  mkdirSync(join(home, 'tree'));
  writeFileSync(join(home, 'disk'), 'disk');
  const cli = commandLine(home);
  const surface: Surface = [];
  for (const line of [
    'ls',
    'ls --tree',
    'inspect team/app:Base',
    'inspect child',
    'du',
    'diff team/app:Base child',
    'pull child',
    'cache ls',
    'cache stats',
    'cache clear',
    'copy child --to HOME/copy',
    'export child --disk-file HOME/out --overlaybd HOME/layout',
    'import --name new --disk-file HOME/disk',
    'build HOME/tree --name built --no-boot',
    'tag child new:2',
    'pin new:2',
    'rm built',
    'prune --keep-last 1 --older-than 0s --dry-run',
    'check',
    'key add ci',
    'key ls',
    'key revoke ci',
  ]) {
    const [command = '', ...args] = line.split(' ').map((word) => word.replace('HOME', home));
    surface.push([line, fieldsOf(JSON.parse((await cli.ok(command, ...args, '--json')).stdout))]);
  }
  expectKept('json', surface);
});

test('keeps every field that the commands of 0.2.0 print with --json', { timeout: 300_000 }, async () => {
  const home = scratchDir();
  unpackRepository('0.2.0', home);
  const [plain, changed] = ['one\n', 'two\n'].map((text) => tar([file('note', text), symlink('link', 'note')]));
  writeFileSync(join(home, 'first.tar'), plain);
  writeFileSync(join(home, 'second.tar'), changed);
  writeFileSync(join(home, 'list'), `${home}/first.tar first\n${home}/second.tar second\n`);
  const cli = commandLine(home);
  const surface: Surface = [];
  for (const line of [
    'build --list HOME/list --no-boot --disk-size 16M',
    'files ls first -R',
    'files diff first second --patch',
    'files cp first /note HOME/note',
    'export first --oci oci-archive:HOME/image.tar',
    'inspect child --ancestors 1',
    'du --by-name',
    'pull child team/app:Base --hot',
    'cache ls',
    'rm --match * --dry-run',
    'prune --max-bytes 1G',
    'upgrade',
  ]) {
    const [command = '', ...args] = line.split(' ').map((word) => word.replace('HOME', home));
    surface.push([line, fieldsOf(JSON.parse((await cli.ok(command, ...args, '--json')).stdout))]);
  }
  writeFileSync(join(home, 'list'), `${home}/list broken\n`);
  const failed = await cli.run('build', '--list', join(home, 'list'), '--no-boot', '--json');
  expectKept('json-0.2.0', [...surface, ['build --list that fails', fieldsOf(JSON.parse(failed.stdout))]]);
});

test('notices what has gone', () => {
  expect(() => expectKept('settings', [['repo', ['SNAPYARD_REPO']]])).toThrow();
});
