import { mkdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { packagePath } from '../../core/index.js';
import { commandLine } from '../support/cli.js';
import { pagesOf } from '../support/histories.js';
import { freePort } from '../support/minio.js';
import { scratchDir } from '../support/scratch.js';
import { output } from './packed.js';

function asOnMacOs() {
  const home = scratchDir();
  const usesFile = join(home, 'linux-uses');
  writeFileSync(usesFile, '');
  const preload = `--require ${JSON.stringify(packagePath('test/release/as-on-macos.cjs'))}`;
  const cli = commandLine(home, { NODE_OPTIONS: preload, LINUX_USES_FILE: usesFile });
  return { home, cli, linuxUses: () => readFileSync(usesFile, 'utf8') };
}

test('the stand-in for macOS notices what only Linux has', async () => {
  const { cli, linuxUses } = asOnMacOs();
  const script = `import { readFile } from 'node:fs/promises';
    try { await readFile('/proc/uptime') } catch {}
    try { createRequire(import.meta.url)('koffi').load(null).func('int unshare(int)') } catch {}
    import { createRequire } from 'node:module';
    console.log(process.platform)`;
  expect(await output(['node', '--input-type=module', '-e', script], packagePath(''), cli.env)).toBe('darwin\n');
  expect(linuxUses()).toBe('/proc/uptime\nint unshare(int)\n');
});

test('the repository and client commands use nothing that only Linux has', async () => {
  const { home, cli, linuxUses } = asOnMacOs();
  const [disk, out, tree] = [join(home, 'disk'), join(home, 'out'), join(home, 'tree')];
  const bytes = pagesOf([1, 0, 2, 0]);
  writeFileSync(disk, bytes);
  mkdirSync(tree);
  writeFileSync(join(tree, 'file'), 'text');
  for (const args of [
    ['import', '--name', 'a', '--disk-file', disk],
    ['build', tree, '--name', 'b', '--no-boot'],
    ['pull', 'a'],
    ['cat', 'a', 'disk'],
    ['export', 'a', '--disk-file', out, '--overlaybd', join(home, 'layout')],
    ['copy', '--all', '--to', join(home, 'copy')],
    ['tag', 'a', 'c', '--pin'],
    ['diff', 'a', 'b'],
    ['inspect', 'a'],
    ['ls', '--tree'],
    ['du'],
    ['rm', 'b'],
    ['prune', '--grace', '0s'],
    ['check', '--repair'],
    ['cache', 'stats'],
    ['doctor'],
    ['--help'],
  ]) {
    await cli.ok(...args);
  }
  expect(readFileSync(out).equals(bytes)).toBe(true);

  Object.assign(cli.env, { SNAPYARD_SERVER: `http://127.0.0.1:${await freePort()}`, SNAPYARD_API_KEY: 'key' });
  for (const args of [['sandbox', 'exec', 'id', 'true'], ['nodes']])
    expect(await cli.run(...args)).toMatchObject({ status: 6, stderr: expect.stringContaining('127.0.0.1') });
  expect(await cli.run('run', 'a', 'true')).toMatchObject({ status: 6, stderr: expect.stringContaining('Linux') });
  expect(linuxUses()).toBe('');
});

test('each native package that is required is locked with builds for macOS on x64 and arm64', () => {
  type Locked = {
    dev?: boolean;
    optionalDependencies?: object;
    hasInstallScript?: boolean;
    os?: string[];
    cpu?: string[];
  };
  const packages: Record<string, Locked> = JSON.parse(readFileSync(packagePath('package-lock.json'), 'utf8')).packages;
  const native = Object.entries(packages).flatMap(([path, { dev, optionalDependencies = {}, hasInstallScript }]) => {
    const builds = Object.keys(optionalDependencies).map((name) => packages[`node_modules/${name}`]);
    const forMacOs = builds.flatMap((build) => (build?.os?.includes('darwin') ? (build.cpu ?? []) : []));
    const isNative = path !== '' && !dev && (hasInstallScript || builds.some((build) => build?.os));
    return isNative ? [{ path, isComplete: ['x64', 'arm64'].every((cpu) => forMacOs.includes(cpu)) }] : [];
  });
  expect(native.length).toBeGreaterThan(3);
  // iroh is optional, and only P2P loads it. zstd-napi downloads its build, or compiles one, when it is installed.
  expect(native.filter(({ isComplete }) => !isComplete).map(({ path }) => path)).toEqual([
    'node_modules/@number0/iroh',
    'node_modules/zstd-napi',
  ]);
});
