import { existsSync, readdirSync, readFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { expect, test } from 'vitest';
import { packagePath } from '../core/index.js';
import { errorCodes } from '../scripts/error-codes.js';
import { ERROR_MEANINGS, referencePages } from '../scripts/reference.js';

const read = (path: string) => readFileSync(packagePath(path), 'utf8');
const topics = readdirSync(packagePath('docs'), { recursive: true, encoding: 'utf8' }).flatMap((name) =>
  name.endsWith('.md') ? [`docs/${name}`] : [],
);
const linksOf = (page: string) =>
  [...read(page).matchAll(/\]\((?!https?:)([^)#]*)#?([^)]*)\)/g)].map(([, file, anchor]) => ({
    target: file ? join(dirname(page), file) : page,
    anchor,
  }));
const anchorsOf = (page: string) =>
  [...read(page).matchAll(/^#+ (.+)/gm)].map(([, title]) =>
    title
      .toLowerCase()
      .replace(/[^\w -]/g, '')
      .replaceAll(' ', '-'),
  );

test('the pages of commands, settings and errors are current; npm run docs updates them', async () => {
  for (const { path, text } of await referencePages()) expect(readFileSync(path, 'utf8')).toBe(text);
});

test('scripts/error-meanings.toml explains every error code of the source, and no other', () => {
  expect(Object.keys(ERROR_MEANINGS).sort()).toEqual([...errorCodes().keys()].sort());
});

test("every link leads to a page and a heading, and the manual's first page lists every page", () => {
  const broken = ['README.md', 'CONTRIBUTING.md', ...topics].flatMap((page) =>
    linksOf(page)
      .filter(
        ({ target, anchor }) => !existsSync(packagePath(target)) || (anchor && !anchorsOf(target).includes(anchor)),
      )
      .map(({ target, anchor }) => `${page}: ${target}#${anchor}`),
  );
  expect(broken).toEqual([]);
  const listed = ['README.md', 'docs/README.md'].flatMap(linksOf).map(({ target }) => target);
  expect(topics.filter((page) => !listed.includes(page))).toEqual([]);
});

test('every promise names a test that exists', () => {
  const rows = [...read('docs/promises.md').matchAll(/\| `(\S+\.test\.ts)` \| (.+) \|/g)];
  expect(rows.length).toBeGreaterThan(20);
  expect(rows.filter(([, file, name]) => !read(`test/${file}`).includes(name)).map(([row]) => row)).toEqual([]);
});
