import { execFileSync } from 'node:child_process';
import type { Command } from 'commander';
import { expect, test } from 'vitest';
import { COMPLETION_SCRIPTS } from '../../cli/completion-scripts.js';
import { buildProgram } from '../../cli/program.js';

const program = await buildProgram();
const leavesOf = (command: Command): Command[] =>
  command.commands.length > 0 ? command.commands.flatMap(leavesOf) : [command];

test('the help of every command has an example', () => {
  const lacking = leavesOf(program).filter((command) => {
    const pieces: string[] = [];
    command.configureOutput({ writeOut: (text) => pieces.push(text) }).outputHelp();
    return !new RegExp(`Examples?:\\n.*snapyard .*${command.name()}`, 's').test(pieces.join(''));
  });
  expect(lacking.map((command) => `${command.parent?.name()} ${command.name()}`)).toEqual([]);
});

test.each([
  ['snapyard ex', 'export'],
  ['snapyard cache st', 'stats'],
  ['snapyard --json prune --keep', '--keep-last'],
  ['snapyard ls --rep', '--repo'],
])('bash completes "%s"', (line, expected) => {
  const ask = `COMP_WORDS=(${line}); COMP_CWORD=${line.split(' ').length - 1}; _snapyard; echo "\${COMPREPLY[*]}"`;
  expect(execFileSync('bash', ['-c', `${COMPLETION_SCRIPTS.bash(program)}\n${ask}`], { encoding: 'utf8' }).trim()).toBe(
    expected,
  );
});
