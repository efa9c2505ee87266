import { badInput } from '../core/index.js';

/** Reads `KEY=value`, or `KEY` to pass on this process's own value, as Docker does. */
export function parseVariables(entries: readonly string[] = []): Record<string, string> {
  const pairs = entries.flatMap((entry) => {
    const [name = '', value = process.env[name]] = entry.split(/=(.*)/s, 2);
    if (name === '') throw badInput('bad-variable', `${JSON.stringify(entry)} has no name.`, 'Write KEY=value.');
    return value === undefined ? [] : [[name, value]];
  });
  return Object.fromEntries(pairs);
}
