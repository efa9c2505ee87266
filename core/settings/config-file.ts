import { isUtf8 } from 'node:buffer';
import { readFileSync } from 'node:fs';
import { legacyHookDecode as decodeText } from '@exodus/bytes/encoding-lite.js';
import { badInput, errorCode, errorMessage } from '../errors.js';
import { lazyPackage } from '../lazy-package.js';
import { SETTING_DEFINITIONS, settingSpellings } from './definitions.js';

const toml = lazyPackage<typeof import('smol-toml')>('smol-toml');

/** The file's settings as text, by their key in the file. A file that nobody asked for may be absent. */
export function readConfigFile(path: string, isRequired: boolean): Map<string, string> {
  const knownKeys = Object.keys(SETTING_DEFINITIONS).map((key) => settingSpellings(key).fileKey);
  const settings = new Map<string, string>();
  for (const [written, value] of Object.entries(parseFile(path, isRequired))) {
    const key = written.replaceAll('-', '_');
    if (!knownKeys.includes(key)) {
      throw badInput('bad-config', `${path} has an unknown setting "${written}".`, `Use ${knownKeys.join(', ')}.`);
    }
    const items: unknown[] = Array.isArray(value) ? value : [value];
    if (items.some((item) => typeof item === 'object')) {
      throw badInput('bad-config', `"${written}" in ${path} is not a plain value.`, `Write ${key} = "value".`);
    }
    settings.set(key, items.join(','));
  }
  return settings;
}

function parseFile(path: string, isRequired: boolean): Record<string, unknown> {
  let bytes: Buffer;
  try {
    bytes = readFileSync(path);
  } catch (error) {
    if (errorCode(error) === 'ENOENT' && !isRequired) return {};
    throw badInput('bad-config', `Cannot read ${path}: ${errorMessage(error)}.`, 'Check --config and SNAPYARD_HOME.');
  }
  try {
    const settings = toml().parse(decodeText(bytes));
    if (!isUtf8(bytes) && JSON.stringify(settings).includes('\ufffd')) throw new Error('A value is not valid UTF-8');
    return settings;
  } catch (error) {
    // The parser's later lines quote the file, which may hold secrets.
    const [reason] = errorMessage(error).split('\n');
    const place = error instanceof Error && 'line' in error ? `, line ${error.line}` : '';
    throw badInput('bad-config', `${path}${place}: ${reason}.`, 'Write UTF-8 lines like cache_size = "20G".');
  }
}
