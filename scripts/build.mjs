// Bundles the program into dist/. Every *.worker.ts and *.process.ts is an entry point of its own.
import { execFileSync } from 'node:child_process';
import { chmodSync, copyFileSync, existsSync, readdirSync, rmSync, writeFileSync } from 'node:fs';
import { createRequire } from 'node:module';
import { basename, join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { build } from 'rolldown';
import { buildPageHasher } from './build-page-hasher.mjs';
import { FOLDERS } from './folders.mjs';

/** The compiler's helpers, and what every start or build loads: the parts in use load several times faster than the whole. */
const BUNDLED_PACKAGES =
  /^(zod\/mini|msgpackr\/pack|commander|lru-cache|undici)$|^@oxc-project\/runtime|^@exodus\/bytes/;

const root = fileURLToPath(new URL('..', import.meta.url));
const dist = join(root, 'dist');

const sideEntries = FOLDERS.flatMap((folder) =>
  readdirSync(join(root, folder), { recursive: true })
    .filter((file) => /\.(worker|process)\.ts$/.test(file))
    .map((file) => [basename(file, '.ts'), join(root, folder, file)]),
);

for (const name of existsSync(dist) ? readdirSync(dist) : []) {
  if (/\.c?js$/.test(name)) rmSync(join(dist, name));
}
const { output } = await build({
  cwd: root,
  input: { snapyard: 'cli/main.ts', index: 'index.ts', ...Object.fromEntries(sideEntries) },
  platform: 'node',
  external: (id) => /^[@a-z]/.test(id) && !id.endsWith('.ts') && !BUNDLED_PACKAGES.test(id),
  checks: { ineffectiveChunkOptimization: false },
  // Node 20 has no `await using`.
  transform: { target: 'node20' },
  // Node loads CommonJS in about half the time that it takes for modules.
  output: {
    dir: dist,
    format: 'cjs',
    strict: true,
    dynamicImportInCjs: false,
    chunkFileNames: 'chunk-[name]-[hash].js',
    intro: ({ isEntry }) => (isEntry ? "require = require('./chunk-loader.cjs').load;" : ''),
  },
});
writeFileSync(join(dist, 'package.json'), '{ "type": "commonjs" }\n');
const loader = join(dist, 'chunk-loader.cjs');
copyFileSync(join(root, 'scripts/chunk-loader.cjs'), loader);
createRequire(import.meta.url)(loader).writeBytecode(
  output.filter(({ isEntry }) => !isEntry).map(({ fileName }) => fileName),
);
chmodSync(join(dist, 'snapyard.js'), 0o755);
buildPageHasher(join(root, 'core/page-hasher'), join(dist, 'page-hasher.node'));
if (process.platform === 'linux') {
  execFileSync(process.execPath, [join(dist, 'compile-agent.process.js')], { stdio: 'inherit' });
}

if (!process.argv.includes('--no-types')) {
  execFileSync(join(root, 'node_modules/.bin/tsc'), ['--project', 'scripts/tsconfig.types.json'], {
    cwd: root,
    stdio: 'inherit',
  });
}
