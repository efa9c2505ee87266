import { badInput } from '../core/index.js';

/** Reads the values of a repeated `--label KEY=VALUE`. */
export function parseLabels(entries: readonly string[] | undefined): Record<string, string> | undefined {
  const pairs = entries?.map((entry) => {
    const equals = entry.indexOf('=');
    if (equals < 1) throw badInput('bad-label', `${JSON.stringify(entry)} is not a label.`, 'Write KEY=VALUE.');
    return [entry.slice(0, equals), entry.slice(equals + 1)];
  });
  return pairs && Object.fromEntries(pairs);
}

/** Reads `KEY=value`, or `KEY` to pass on this process's own value, as Docker does. */
export function parseVariables(entries: readonly string[] = []): Record<string, string> {
  const pairs = entries.flatMap((entry) => {
    const [name = '', value = process.env[name]] = entry.split(/=(.*)/s, 2);
    if (name === '') throw badInput('bad-variable', `${JSON.stringify(entry)} has no name.`, 'Write KEY=value.');
    return value === undefined ? [] : [[name, value]];
  });
  return Object.fromEntries(pairs);
}
