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
