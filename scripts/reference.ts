// The last section of two pages is made from the program itself, so that it cannot go stale.
import { readFileSync } from 'node:fs';
import type { Command } from 'commander';
import { buildProgram } from '../cli/program.js';
import { packagePath, SETTING_DEFINITIONS, type SettingDefinition, settingSpellings } from '../core/index.js';

const cell = (text: string): string => text.replaceAll('|', '\\|');

function settingsTable(): string {
  const definitions: Record<string, SettingDefinition<unknown>> = SETTING_DEFINITIONS;
  const rows = Object.entries(definitions).map(([key, { secret, placeholder, description, otherVariables = [] }]) => {
    const { flag, variable } = settingSpellings(key);
    const usage = secret ? 'None' : `\`${placeholder ? `${flag} ${placeholder}` : flag}\``;
    return `| ${cell(usage)} | ${[variable, ...otherVariables].map((name) => `\`${name}\``).join(', ')} | ${cell(description)} |`;
  });
  return ['| Flag | Environment | Meaning |', '|---|---|---|', ...rows].join('\n');
}

function commandRows(parent: Command, path: string[] = []): string[] {
  return parent.commands.flatMap((command) => {
    if (command.commands.length > 0) return commandRows(command, [...path, command.name()]);
    const usage = [...path, command.name(), command.usage().replace(/\[options\] ?/, '')].join(' ').trim();
    const flags = command.options.map(({ long }) => `\`${long}\``).join(' ');
    return [`| \`${cell(usage)}\` | ${cell(command.description())} | ${flags} |`];
  });
}

/** Each page's path, and its text with the generated section brought up to date. */
export async function referencePages(): Promise<Array<{ path: string; text: string }>> {
  const commands = ['| Command | Does | Flags |', '|---|---|---|', ...commandRows(await buildProgram())].join('\n');
  const sections = [
    { page: 'cli.md', heading: '## Every command', table: commands },
    { page: 'configuration.md', heading: '## Every setting', table: settingsTable() },
  ];
  return sections.map(({ page, heading, table }) => {
    const path = packagePath(`docs/${page}`);
    return { path, text: `${readFileSync(path, 'utf8').split(heading)[0]}${heading}\n\n${table}\n` };
  });
}
