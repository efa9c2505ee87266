// Bundles the program into dist/. Every *.worker.ts and *.process.ts is an entry point of its own.
import { execFileSync } from 'node:child_process';
import { chmodSync, existsSync, readdirSync, rmSync } from 'node:fs';
import { basename, join } from 'node:path';
import { fileURLToPath, pathToFileURL } from 'node:url';
import { build } from 'rolldown';
import { FOLDERS } from './folders.mjs';

/** The compiler's helpers, and what every start loads: the parts in use load several times faster than the whole. */
const BUNDLED_PACKAGES = /^(zod\/mini|msgpackr\/pack|commander|lru-cache)$|^@oxc-project\/runtime/;

const root = fileURLToPath(new URL('..', import.meta.url));
const dist = join(root, 'dist');

const sideEntries = FOLDERS.flatMap((folder) =>
  readdirSync(join(root, folder), { recursive: true })
    .filter((file) => /\.(worker|process)\.ts$/.test(file))
    .map((file) => [basename(file, '.ts'), join(root, folder, file)]),
);

for (const name of existsSync(dist) ? readdirSync(dist) : []) {
  if (name.endsWith('.js')) rmSync(join(dist, name));
}
await build({
  cwd: root,
  input: { snapyard: 'cli/main.ts', index: 'index.ts', ...Object.fromEntries(sideEntries) },
  platform: 'node',
  external: (id) => /^[@a-z]/.test(id) && !id.endsWith('.ts') && !BUNDLED_PACKAGES.test(id),
  // Node 20 has no `await using`.
  transform: { target: 'node20' },
  output: { dir: dist, format: 'esm' },
});
chmodSync(join(dist, 'snapyard.js'), 0o755);
if (process.platform === 'linux') await import(pathToFileURL(join(dist, 'compile-agent.process.js')).href);

if (!process.argv.includes('--no-types')) {
  const flags = ['--declaration', '--emitDeclarationOnly', '--noCheck', '--outDir', join(dist, 'types')];
  execFileSync(join(root, 'node_modules/.bin/tsc'), flags, { cwd: root, stdio: 'inherit' });
}
