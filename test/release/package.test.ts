import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { copyFileSync, mkdirSync, mkdtempSync, readdirSync, readFileSync, rmSync, symlinkSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { delimiter, dirname, join } from 'node:path';
import { afterAll, beforeAll, describe, expect, it } from 'vitest';
import { Cleanup, packagePath } from '../../core/index.js';
import { makeLinuxTree } from '../../scripts/demo/image.js';
import { enterOwnHost } from '../runtime/own-host.js';
import { commandLine } from '../support/cli.js';
import { startDockerRegistry } from '../support/docker-registry.js';
import { writeLayout } from '../support/images.js';
import { testKernel } from '../support/kernel.js';
import { hasPrograms, hasRoot } from '../support/requirements.js';
import { scratchDir } from '../support/scratch.js';
import { compileConsumer, output, pack } from './packed.js';

/** Installs with no registry: the package gets what it declares from this checkout, and nothing else. */
async function unpackInto(project: string, tarball: string) {
  const target = join(project, 'node_modules/snapyard');
  const link = (from: string, to: string) => {
    mkdirSync(dirname(to), { recursive: true });
    symlinkSync(from, to);
  };
  mkdirSync(target, { recursive: true });
  await output(['tar', '-xzf', tarball, '--strip-components=1'], target);
  const { dependencies, bin } = JSON.parse(readFileSync(join(target, 'package.json'), 'utf8'));
  for (const name of Object.keys(dependencies))
    link(packagePath(`node_modules/${name}`), join(project, 'node_modules', name));
  link(join(target, bin.snapyard), join(project, 'node_modules/.bin/snapyard'));
}

async function writePythonImage(folder: string) {
  expect(makeLinuxTree(join(folder, 'tree'))).toBe(true);
  await output(['tar', '-cf', 'layer.tar', '-C', 'tree', '.'], folder);
  await output(['gzip', '-1k', 'layer.tar'], folder);
  const layer = { plain: readFileSync(join(folder, 'layer.tar')), stored: readFileSync(join(folder, 'layer.tar.gz')) };
  return writeLayout(join(folder, 'image'), [layer]);
}

const shellBlocks = [...readFileSync(packagePath('README.md'), 'utf8').matchAll(/^```sh\n(.*?)^```/gms)].map(
  ([, block = '']) => block,
);

it('the README names only npm scripts that exist', () => {
  const { scripts } = JSON.parse(readFileSync(packagePath('package.json'), 'utf8'));
  const named = [...shellBlocks.join('').matchAll(/^npm (?:run )?(\S+)/gm)].map(([, name]) => name);
  expect(named).toContain('demo');
  expect(Object.keys(scripts)).toEqual(expect.arrayContaining(named));
});

it('says how to install when npm has left out the tools of the build', async () => {
  const folder = scratchDir();
  copyFileSync(packagePath('scripts/prepare.mjs'), join(folder, 'prepare.mjs'));
  await expect(output(['node', 'prepare.mjs'], folder)).rejects.toThrow('--install-links URL');
});

const canRun = hasRoot() && hasPrograms('qemu-system-x86_64', 'busybox', 'python3', 'docker-registry', 'skopeo');

describe.runIf(canRun)('the packed package, outside the checkout', () => {
  let folder: string;
  let project: string;
  let env: NodeJS.ProcessEnv;
  const cleanup = new Cleanup();

  beforeAll(async () => {
    const kernel = await testKernel();
    enterOwnHost();
    folder = mkdtempSync(join(tmpdir(), 'snapyard-test-'));
    cleanup.defer(() => rmSync(folder, { recursive: true, force: true }));
    project = join(folder, 'a project');
    await unpackInto(project, await pack(folder));
    rmSync(join(folder, 'source'), { recursive: true });

    const registry = cleanup.use(await startDockerRegistry());
    await registry.fill(`oci:${await writePythonImage(folder)}:latest`, 'library/python:3.12-slim');
    env = commandLine(join(folder, 'home'), {
      PATH: join(project, 'node_modules/.bin') + delimiter + process.env.PATH,
      SNAPYARD_KERNEL: kernel,
      SNAPYARD_REGISTRY_MIRRORS: `http://${registry.host}`,
    }).env;
  });
  afterAll(() => cleanup[Symbol.asyncDispose]());

  it('carries the compiled guest agent, and of the types only the public ones', () => {
    const files = readdirSync(join(project, 'node_modules/snapyard'), { recursive: true, encoding: 'utf8' });
    expect(files.filter((file) => file.startsWith('dist/agent-x64-'))).toHaveLength(1);
    expect(files.filter((file) => /^dist\/types\/[^/]+$/.test(file)).sort()).toEqual(
      ['core', 'index.d.ts', 'library'].map((name) => `dist/types/${name}`),
    );
  });

  it("runs the README's commands", { timeout: 300_000 }, async () => {
    const script = shellBlocks.filter((block) => !block.startsWith('npm ')).join('');
    const [before = '', serve = '', after = ''] = script.split(/^(snapyard serve.*)$/m);
    expect(await output(['bash', '-ec', `exec </dev/null\n${before}`], project, env)).toMatch(/^42$/m);

    const daemon = spawn('bash', ['-c', `exec ${serve}`], { cwd: project, env, stdio: ['ignore', 'pipe', 'ignore'] });
    const closed = once(daemon, 'close');
    try {
      expect(`${await Promise.race([once(daemon.stdout, 'data'), closed])}`).toContain('Listening on');
      expect(await output(['bash', '-ec', after], project, env)).toMatch(/py:latest.*└ .*py:ready.*Reclaimed/s);
      const ids = (await output(['snapyard', 'sandbox', 'ls', '-q'], project, env)).trim().split('\n');
      expect(ids).toHaveLength(5);
      await output(['snapyard', 'sandbox', 'rm', ...ids], project, env);
    } finally {
      daemon.kill();
      await closed;
    }
  });

  it('is a library with types, which restores what those commands stored', async () => {
    const printed = await output(['node', await compileConsumer(project), 'py:ready', 'cat', '/state'], project, env);
    expect(JSON.parse(printed)).toEqual({ status: 0, stdout: 'ready\n', kind: 'not-found' });
  });

  it("runs the guides' commands, up to a fork and a pruned repository", { timeout: 600_000 }, async () => {
    const follow = (guide: string) => {
      const page = readFileSync(packagePath(`docs/guides/${guide}.md`), 'utf8');
      const script = [...page.matchAll(/^```sh\n(.*?)^```/gms)].map(([, block]) => block).join('');
      const preamble = "exec </dev/null; trap 'jobs -pr | xargs -r kill; wait' EXIT";
      return output(['bash', '-eo', 'pipefail', '-c', `${preamble}\n${script}`], project, env);
    };
    expect(await follow('templates')).toMatch(/^42$.*^HELLO$.*^web +latest /ms);
    expect(await follow('node')).toMatch(/^HELLO\nparent\nchild\nparent\n.*^parent$.*web:latest.*└ .*web:edited/ms);
    expect(await follow('repository')).toMatch(/Reclaimed [1-9].*^app +v1 .*^app +v4 /ms);
    const names = async (repo: string) =>
      JSON.parse(await output(['snapyard', 'ls', '--json', '--repo', repo], project, env)).map(({ tag }) => tag);
    expect(await names('practice')).toEqual(['v1', 'v2', 'v4']);
    expect(await names('backup')).toEqual(['v1', 'v2', 'v3', 'v4']);
  });
});
