import { existsSync, readdirSync, readFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { expect, test } from 'vitest';
import { packagePath } from '../core/index.js';
import { referencePages } from '../scripts/reference.js';

const read = (path: string) => readFileSync(packagePath(path), 'utf8');
const topics = readdirSync(packagePath('docs')).flatMap((name) => (name.endsWith('.md') ? [`docs/${name}`] : []));

test('the lists of commands and settings are current; npm run docs updates them', async () => {
  for (const { path, text } of await referencePages()) expect(readFileSync(path, 'utf8')).toBe(text);
});

test('every link between pages leads somewhere, and the README lists every page', () => {
  const broken = ['README.md', 'CONTRIBUTING.md', ...topics].flatMap((page) =>
    [...read(page).matchAll(/\]\((?!https?:|#)([^)#]+)/g)]
      .filter(([, target]) => !existsSync(packagePath(join(dirname(page), target))))
      .map(([, target]) => `${page}: ${target}`),
  );
  expect(broken).toEqual([]);
  expect(topics.filter((page) => !read('README.md').includes(`(${page})`))).toEqual([]);
});

test('every promise names a test that exists', () => {
  const rows = [...read('docs/promises.md').matchAll(/\| `(\S+\.test\.ts)` \| (.+) \|/g)];
  expect(rows.length).toBeGreaterThan(20);
  expect(rows.filter(([, file, name]) => !read(`test/${file}`).includes(name)).map(([row]) => row)).toEqual([]);
});
