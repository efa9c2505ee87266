// Real installs. Each reaches the npm registry, and may compile zstd-napi for a minute or two.
import { mkdirSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, it } from 'vitest';
import { makeLinuxTree } from '../../scripts/demo/image.js';
import { commandLine } from '../support/cli.js';
import { testKernel } from '../support/kernel.js';
import { hasPrograms, hasRoot } from '../support/requirements.js';
import { scratchDir } from '../support/scratch.js';
import { compileConsumer, copySource, output, pack } from './packed.js';

async function gitUrl(folder: string) {
  const source = copySource(folder);
  const commit = 'git -c user.name=test -c user.email=test@example.com commit -qm source';
  await output(['sh', '-c', `git init -q && git add . && ${commit}`], source);
  return `git+file://${source}`;
}

async function packGitUrl(folder: string) {
  return join(folder, (await output(['npm', 'pack', '--silent', await gitUrl(folder)], folder)).trim());
}

const WAYS = [
  { way: 'a tarball, into a project', make: pack, flags: [] },
  { way: 'a git URL, into a project', make: gitUrl, flags: [] },
  { way: 'a tarball, globally', make: pack, flags: ['-g'] },
  { way: 'a packed git URL, globally', make: packGitUrl, flags: ['-g'] },
  { way: 'a git URL, globally', make: gitUrl, flags: ['-g', '--install-links'] },
];

describe.runIf(hasRoot() && hasPrograms('git', 'qemu-system-x86_64', 'busybox', 'python3'))('npm install', () => {
  it.each(WAYS)('from $way builds a template and runs a command', { timeout: 1_200_000 }, async ({ make, flags }) => {
    const folder = scratchDir();
    const prefix = join(folder, 'prefix');
    const isGlobal = flags.includes('-g');
    const project = isGlobal ? join(prefix, 'lib') : prefix;
    mkdirSync(project, { recursive: true });
    if (!isGlobal) writeFileSync(join(project, 'package.json'), '{}');
    const install = ['npm', 'install', ...(isGlobal ? [...flags, '--prefix', prefix] : []), await make(folder)];
    await output(install, project, { ...process.env, JOBS: 'max' });
    rmSync(join(folder, 'source'), { recursive: true });

    const program = join(prefix, isGlobal ? 'bin/snapyard' : 'node_modules/.bin/snapyard');
    const { env } = commandLine(join(folder, 'home'), { SNAPYARD_KERNEL: await testKernel() });
    makeLinuxTree(join(folder, 'tree'));
    await output([program, 'build', 'tree', '--name', 'py'], folder, env);
    const command = ['python3', '-c', 'print(6*7)'];
    expect(await output([program, 'run', 'py', '--', ...command], folder, env)).toBe('42\n');
    const printed = await output(['node', await compileConsumer(project), 'py', ...command], folder, env);
    expect(JSON.parse(printed)).toEqual({ status: 0, stdout: '42\n', kind: 'not-found' });
  });
});
