import { readFileSync } from 'node:fs';
import { Command, CommanderError, Option } from 'commander';
import {
  badInput,
  errorCode,
  log,
  packagePath,
  SETTING_DEFINITIONS,
  type SettingDefinition,
  settingSpellings,
  toSnapyardError,
} from '../core/index.js';
import { COMMANDS } from './command-table.js';
import { printable } from './output.js';

export async function buildProgram(names: readonly string[] = Object.keys(COMMANDS)): Promise<Command> {
  const program = new Command('snapyard')
    .description('A snapshot repository and image distribution service for microVM sandboxes.')
    .version(JSON.parse(readFileSync(packagePath('package.json'), 'utf8')).version)
    .option('--json', 'print the result as one JSON value')
    .option('--config <FILE>', 'the TOML settings file')
    .addHelpText('afterAll', ({ command }) =>
      command.parent ? '\nFor --json, --repo and the other settings, see snapyard --help.' : '',
    )
    .configureOutput({ outputError: () => {} })
    .exitOverride();
  const definitions: Record<string, SettingDefinition<unknown>> = SETTING_DEFINITIONS;
  const addSettings = (
    command: Command,
    heading: string,
    isFor: (commands?: readonly string[]) => boolean,
  ): Command => {
    for (const [key, { secret, placeholder, description, commands }] of Object.entries(definitions)) {
      const { flag } = settingSpellings(key);
      const usage = placeholder ? `${flag} <${placeholder}>` : flag;
      if (!secret && isFor(commands)) command.addOption(new Option(usage, description).helpGroup(heading));
    }
    return command;
  };
  addSettings(program, 'Settings, for every command:', (commands) => !commands);
  for (const name of names) {
    const { define } = (await COMMANDS[name]?.()) ?? {};
    define?.(addSettings(program.command(name), 'Settings:', (commands) => !!commands?.includes(name)));
  }
  return program;
}

/** Runs one command line and gives its exit status. */
export async function runProgram(args: readonly string[]): Promise<number> {
  // A reader such as `head` may leave early, which is no failure.
  process.stdout.on('error', (error) => process.exit(errorCode(error) === 'EPIPE' ? 0 : report(error)));
  const [first = ''] = args;
  try {
    const program = await buildProgram(Object.hasOwn(COMMANDS, first) ? [first] : undefined);
    await program.parseAsync(args, { from: 'user' });
    return Number(process.exitCode ?? 0);
  } catch (error) {
    if (!(error instanceof CommanderError)) return report(error);
    if (error.exitCode === 0) return 0;
    if (error.code === 'commander.help') return 2;
    const help = Object.hasOwn(COMMANDS, first) ? `snapyard ${first} --help` : 'snapyard --help';
    return report(badInput('bad-usage', error.message.replace(/^error: /, '').replaceAll('\n', ' '), `See ${help}.`));
  }
}

function report(thrown: unknown): number {
  const error = toSnapyardError(thrown);
  log.debug('The command failed.', { code: error.code, stack: thrown instanceof Error ? thrown.stack : undefined });
  process.stderr.write(`error: ${printable(error.message)}\n${printable(error.hint)}\n`);
  return error.exitCode;
}
