import { dirname, join, resolve } from 'node:path';
import { badInput, SnapyardError } from '../errors.js';
import { GiB } from '../units.js';
import { readConfigFile } from './config-file.js';
import { SETTING_DEFINITIONS, type SettingDefinition, type SettingValues, settingSpellings } from './definitions.js';
import { findHome, type Home } from './home.js';

const DEFAULT_CACHE_BYTES = 20 * GiB;

/** Plain JSON data, so that it can be handed to another process. */
export type Settings = SettingValues & Home & { repo: string; cacheSize: number };

interface Candidate {
  value: unknown;
  origin: string;
  baseDirectory: string;
}

/** A flag beats the environment, which beats the file, which beats the default. */
export function loadSettings(
  flags: Readonly<Record<string, unknown>> = {},
  environment: NodeJS.ProcessEnv = process.env,
): Settings {
  const home = findHome(environment);
  const chosenFile = typeof flags.config === 'string' ? resolve(flags.config) : undefined;
  const filePath = chosenFile ?? join(home.configDir, 'config.toml');
  const file = readConfigFile(filePath, chosenFile !== undefined);

  const definitions: Record<string, SettingDefinition<unknown>> = SETTING_DEFINITIONS;
  const values = Object.entries(definitions).flatMap(([key, definition]) => {
    const { flag, variable, fileKey } = settingSpellings(key);
    if (flags[key] === '') throw badInput('bad-setting', `${flag} is empty.`, 'Give it a value, or leave it out.');
    const variables = [variable, ...(definition.otherVariables ?? [])];
    const chosen = [
      { value: flags[key], origin: flag, baseDirectory: '.' },
      ...variables.map((name) => ({ value: environment[name], origin: name, baseDirectory: '.' })),
      { value: file.get(fileKey), origin: `${fileKey} in ${filePath}`, baseDirectory: dirname(filePath) },
    ].find(({ value }) => value !== undefined && value !== '');
    return chosen ? [[key, parseSetting(definition, chosen)]] : [];
  });
  return {
    ...home,
    repo: join(home.dataDir, 'repository'),
    cacheSize: DEFAULT_CACHE_BYTES,
    ...Object.fromEntries(values),
  };
}

function parseSetting(definition: SettingDefinition<unknown>, { value, origin, baseDirectory }: Candidate): unknown {
  try {
    return definition.parse(String(value), baseDirectory);
  } catch (error) {
    throw error instanceof SnapyardError ? badInput(error.code, `${origin}: ${error.message}`, error.hint) : error;
  }
}
