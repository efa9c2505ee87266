// Bundles the program into dist/. Every *.worker.ts and *.process.ts is an entry point of its own.
import { execFileSync } from 'node:child_process';
import { chmodSync, existsSync, readdirSync, rmSync } from 'node:fs';
import { basename, join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { build } from 'esbuild';
import { FOLDERS } from './folders.mjs';

const root = fileURLToPath(new URL('..', import.meta.url));
const dist = join(root, 'dist');

const sideEntries = FOLDERS.filter((folder) => existsSync(join(root, folder)))
  .flatMap((folder) => readdirSync(join(root, folder), { recursive: true }).map((file) => join(folder, file)))
  .filter((file) => /\.(worker|process)\.ts$/.test(file))
  .map((file) => ({ in: file, out: basename(file, '.ts') }));

for (const name of existsSync(dist) ? readdirSync(dist) : []) {
  if (/\.js(\.map)?$/.test(name)) rmSync(join(dist, name));
}
await build({
  absWorkingDir: root,
  entryPoints: [{ in: 'cli/main.ts', out: 'snapyard' }, { in: 'index.ts', out: 'index' }, ...sideEntries],
  outdir: dist,
  bundle: true,
  splitting: true,
  format: 'esm',
  platform: 'node',
  target: 'node20',
  packages: 'external',
  logLevel: 'warning',
});
chmodSync(join(dist, 'snapyard.js'), 0o755);
if (process.platform === 'linux') await import(join(dist, 'compile-agent.process.js'));

if (!process.argv.includes('--no-types')) {
  const flags = ['--declaration', '--emitDeclarationOnly', '--noCheck', '--outDir', join(dist, 'types')];
  execFileSync(join(root, 'node_modules/.bin/tsc'), flags, { cwd: root, stdio: 'inherit' });
}
