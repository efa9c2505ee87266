// The pages of the manual that are made from the program itself, so that they cannot go stale.
import { readFileSync } from 'node:fs';
import type { Command } from 'commander';
import { parse } from 'smol-toml';
import { buildProgram } from '../cli/program.js';
import { packagePath, SETTING_DEFINITIONS, type SettingDefinition, settingSpellings } from '../core/index.js';
import { errorCodes } from './error-codes.js';

export const ERROR_MEANINGS = parse(readFileSync(packagePath('scripts/error-meanings.toml'), 'utf8'));

function table(header: string[], rows: string[][]): string {
  const line = (cells: string[]): string => `| ${cells.map((cell) => cell.replaceAll('|', '\\|')).join(' | ')} |`;
  return [line(header), `|${'---|'.repeat(header.length)}`, ...rows.map(line)].join('\n');
}

function commandSections(parent: Command, path: string[] = []): string[] {
  return parent.commands.flatMap((command) => {
    const words = [...path, command.name()];
    if (command.commands.length > 0) return commandSections(command, words);
    const help = command.createHelp();
    const rows = [
      ...command.registeredArguments.map((argument) => [`\`${argument.name()}\``, help.argumentDescription(argument)]),
      ...command.options.map((option) => [`\`${option.flags}\``, help.optionDescription(option)]),
    ].filter(([, meaning]) => meaning);
    const usage = ['snapyard', ...words, command.usage().replace(/\[options\] ?/, '')].join(' ').trim();
    const flags = rows.length > 0 ? [table(['Argument', 'Meaning'], rows)] : [];
    return [`## ${words.join(' ')}`, `\`${usage}\`: ${command.description()}.`, ...flags];
  });
}

function settingsTable(): string {
  const definitions: Record<string, SettingDefinition<unknown>> = SETTING_DEFINITIONS;
  const rows = Object.entries(definitions).map(
    ([key, { secret, placeholder, description, commands, otherVariables = [] }]) => {
      const { flag, variable } = settingSpellings(key);
      const usage = secret ? 'None' : `\`${placeholder ? `${flag} ${placeholder}` : flag}\``;
      return [
        usage,
        [variable, ...otherVariables].map((name) => `\`${name}\``).join(', '),
        commands ? `${description}; a flag only of ${commands.join(', ')}` : description,
      ];
    },
  );
  return table(['Flag', 'Environment', 'Meaning'], rows);
}

function errorsTable(): string {
  const rows = [...errorCodes()]
    .sort(([a], [b]) => (a < b ? -1 : 1))
    .map(([code, exits]) => [`\`${code}\``, [...exits].sort().join(' or '), String(ERROR_MEANINGS[code] ?? '')]);
  return table(['Code', 'Exit', 'Meaning'], rows);
}

/** Each generated page's path and text. */
export async function referencePages(): Promise<Array<{ path: string; text: string }>> {
  const pages = {
    'commands.md': [
      '# Commands',
      'Every command also takes `--json` and the [settings](settings.md), and keeps the same [conventions](cli.md).',
      ...commandSections(await buildProgram()),
    ],
    'settings.md': [
      '# Settings',
      'Each is a flag of every command, a variable, and a key of the [settings file](cli.md#configuration).',
      settingsTable(),
    ],
    'errors.md': [
      '# Error codes',
      "A code is stable. It is the `code` of the library's `SnapyardError`, and the `error_code` of an [API](api.md#errors) " +
        'reply. The message names the particular cause and the next step, and a command ends with the ' +
        "[exit status](cli.md#exit-status) below. What a guest's kernel refuses has Linux's name for a code, such as `ENOENT`.",
      errorsTable(),
    ],
  };
  return Object.entries(pages).map(([name, blocks]) => ({
    path: packagePath(`docs/${name}`),
    text: `${['<!-- Made by npm run docs. Edit the source, not this page. -->', ...blocks].join('\n\n')}\n`,
  }));
}
