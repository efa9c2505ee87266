import { spawnSync } from 'node:child_process';
import { mkdirSync, writeFileSync } from 'node:fs';
import { dirname, join, relative, resolve } from 'node:path';
import { expect, test } from 'vitest';
import { scratchDir } from './support/scratch.js';

/** Checks a tree whose files each import one other, and gives what was refused. */
function faultsOf(imports: Record<string, string>) {
  const cwd = scratchDir();
  for (const [file, target] of Object.entries(imports)) {
    mkdirSync(join(cwd, dirname(file)), { recursive: true });
    writeFileSync(join(cwd, `${file}.ts`), `import type { A } from './${relative(dirname(file), target)}.js';\n`);
  }
  const { status, stderr } = spawnSync(process.execPath, [resolve('scripts/check-imports.mjs')], { cwd });
  expect(status).toBe(stderr.length === 0 ? 0 : 1);
  return String(stderr);
}

test('allows imports that go one way, and loose files beside subfolders', () => {
  const imports = {
    'cache/a/x': 'cache/b/x',
    'cache/b/x': 'cache/shared',
    'cache/shared': 'cache/a/y',
    'cache/a/y': 'core/index',
    'runtime/transport/fuse/x': 'runtime/block/x',
  };
  expect(faultsOf(imports)).toBe('');
});

test.each([
  ['core/ may not import from cache', { 'core/x': 'cache/index' }],
  ['import core/log.js through core/index.js', { 'cache/x': 'core/log' }],
  ['runtime/block/ may not import from runtime/transport', { 'runtime/block/a/x': 'runtime/transport/fuse/x' }],
  ['cache/a -> cache/b -> cache/a', { 'cache/a/deep/x': 'cache/b/x', 'cache/b/y': 'cache/a/y' }],
  ['cache/a/b -> cache/a/c -> cache/a/b', { 'cache/a/b/x': 'cache/a/c/x', 'cache/a/c/y': 'cache/a/b/y' }],
  [
    'cache/a -> cache/b -> cache/c -> cache/a',
    { 'cache/a/x': 'cache/b/y', 'cache/b/x': 'cache/c/y', 'cache/c/x': 'cache/a/y' },
  ],
])('refuses with "%s"', (fault, imports) => {
  expect(faultsOf(imports)).toContain(fault);
});
