// Each line of a file in surface/ is `SUBJECT: NAME NAME...`. A release may add to them, and may take nothing away.
import { existsSync, readFileSync, writeFileSync } from 'node:fs';
import { expect } from 'vitest';
import { packagePath } from '../../core/index.js';

export type Surface = Array<[subject: string, names: string[]]>;

function readSurface(path: string): Surface {
  const lines = readFileSync(path, 'utf8').trim().split('\n');
  return lines.map((line) => line.split(/: (.*)/)).map(([subject = '', names = '']) => [subject, names.split(' ')]);
}

function merged(surface: Surface) {
  const all = new Map<string, Set<string>>();
  for (const [subject, names] of surface) all.set(subject, new Set([...(all.get(subject) ?? []), ...names]));
  return all;
}

/** With RELEASE=1 it first adds what is new to the file. */
export function expectKept(file: string, current: Surface) {
  const path = packagePath(`test/release/surface/${file}.txt`);
  if (process.env.RELEASE) {
    const all = [...merged([...(existsSync(path) ? readSurface(path) : []), ...current])];
    const lines = all.flatMap(([subject, names]) => (names.size > 0 ? `${subject}: ${[...names].join(' ')}\n` : []));
    writeFileSync(path, lines.join(''));
  }
  const offered = merged(current);
  const lost = readSurface(path).flatMap(([subject, names]) =>
    names.filter((name) => !offered.get(subject)?.has(name)).map((name) => `${subject}: ${name}`),
  );
  expect(lost).toEqual([]);
}

/** The path and type of each value, such as `parts.disk.size=number`. */
export function fieldsOf(value: unknown, path = ''): string[] {
  if (Array.isArray(value)) return [`${path}[]`, ...value.flatMap((item) => fieldsOf(item, `${path}[]`))];
  if (value === null) return [path];
  if (typeof value !== 'object') return [`${path}=${typeof value}`];
  const inner = Object.entries(value).flatMap(([key, item]) => fieldsOf(item, `${path}.${key}`));
  return inner.length > 0 ? inner : [path];
}
