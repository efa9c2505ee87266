// The real Harbor, on small tasks of our own.
import { execFile, execFileSync } from 'node:child_process';
import { once } from 'node:events';
import { chmodSync, mkdirSync, readFileSync } from 'node:fs';
import { createServer } from 'node:http';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { describe, expect, it, onTestFinished } from 'vitest';
import { writeFiles } from '../builder/build-recipe.js';
import { debianPackage } from '../builder/dpkg-image.js';
import { enterOwnHost } from '../runtime/own-host.js';
import { canGetFromConda } from '../support/conda.js';
import { startDockerRegistry } from '../support/docker-registry.js';
import { writeLayout } from '../support/images.js';
import { testKernel } from '../support/kernel.js';
import { frameworkEnvironment, installPython } from '../support/python.js';
import { hasPrograms, hasRoot } from '../support/requirements.js';
import { scratchDir } from '../support/scratch.js';
import { filesUnder } from '../support/stored-files.js';
import { writeRootFileSystem } from './base-template.js';
import { startDaemon } from './daemon.js';

const HARBOR = 'harbor[e2b]==0.26.0';
const run = promisify(execFile);

/** With a profile that resets PATH, as Debian's does. */
function writeImage() {
  const root = scratchDir();
  writeRootFileSystem(root, ['bash', 'install']);
  chmodSync(root, 0o755);
  for (const folder of ['var/lib/dpkg/info', 'usr/bin']) mkdirSync(join(root, folder), { recursive: true });
  writeFiles(root, { 'etc/profile': 'export PATH=/usr/bin:/bin\n', 'var/lib/dpkg/status': '' });
  const plain = execFileSync('tar', ['-c', '-C', root, '.'], { maxBuffer: Infinity });
  return `oci:${writeLayout(scratchDir(), [{ stored: plain, plain }])}:latest`;
}

function writeTasks(image: string, mirror: string) {
  const tasks = {
    'sets-path': {
      lines: [
        'RUN mkdir -p /venv/bin && printf "#!/bin/sh\\necho from-venv" > /venv/bin/tool && chmod +x /venv/bin/tool',
        'ENV PATH=/venv/bin:$PATH',
        'RUN tool > /built',
      ],
      solve: 'cat /built > /tmp/answer; tool >> /tmp/answer',
      answer: 'from-venv from-venv',
    },
    'other-user': {
      lines: ['RUN echo worker:x:1234:0::/tmp:/bin/sh >> /etc/passwd', 'USER worker'],
      solve: 'id -u > /tmp/answer',
      answer: '1234',
    },
    'installs-package': {
      lines: [],
      solve: `cd /tmp; wget -q ${mirror}/greeter.deb; dpkg -i greeter.deb; greeter > answer`,
      answer: 'greeter 1',
    },
  };
  const folder = scratchDir();
  for (const [name, { lines, solve, answer }] of Object.entries(tasks)) {
    writeFiles(join(folder, name), {
      'task.toml': 'version = "1.0"\n[environment]\ncpus = 1\nmemory_mb = 256\n',
      'instruction.md': 'Write the answer to /tmp/answer.\n',
      'environment/Dockerfile': `${[`FROM ${image}`, ...lines].join('\n')}\n`,
      'solution/solve.sh': `#!/bin/bash\n${solve}\n`,
      'tests/test.sh': `#!/bin/bash\n[ "$(echo $(cat /tmp/answer))" = '${answer}' ]\necho $((1 - $?)) > /logs/verifier/reward.txt\n`,
    });
  }
  return folder;
}

const canRun = hasRoot() && hasPrograms('qemu-system-x86_64', 'busybox', 'docker-registry', 'skopeo', 'dpkg-deb');

describe.runIf(canRun && canGetFromConda('uv'))('Harbor', () => {
  it('scores every trial, with more at once than the node has room for', { timeout: 600_000 }, async () => {
    const [programs, kernel] = await Promise.all([installPython(HARBOR), testKernel()]);
    enterOwnHost();
    await using registry = await startDockerRegistry();
    await registry.fill(writeImage(), 'base:1');
    const deb = debianPackage('greeter', '1');
    const mirror = createServer((_, response) => response.end(deb)).listen(0, '127.0.0.1');
    onTestFinished(() => void mirror.close());
    await once(mirror, 'listening');
    const { port } = mirror.address();
    const [home, jobs, tasks] = [
      scratchDir(),
      scratchDir(),
      writeTasks(`${registry.host}/base:1`, `http://10.0.2.2:${port}`),
    ];
    const limits = { SNAPYARD_MAX_SANDBOXES: '2', SNAPYARD_ALLOW_HOST: `127.0.0.1:${port}` };
    await using daemon = await startDaemon(home, { SNAPYARD_KERNEL: kernel, ...limits });

    const env = frameworkEnvironment(home, daemon);
    const args = [
      'run',
      '-p',
      tasks,
      '-a',
      'oracle',
      '-e',
      'e2b',
      '-n',
      '6',
      '-k',
      '2',
      '-o',
      jobs,
      '--ek',
      'restore_login_path=false',
    ];
    const { stdout } = await run(join(programs, 'harbor'), args, { env, cwd: home, timeout: 500_000 });
    const read = (pattern: RegExp) =>
      filesUnder(jobs)
        .filter((path) => pattern.test(path))
        .map((path) => readFileSync(join(jobs, path), 'utf8').trim());
    expect(read(/reward\.txt$/), [stdout, ...read(/(exception|oracle)\.txt$/)].join('\n')).toEqual(Array(6).fill('1'));
    expect(daemon.log()).toContain('node-full');
    expect(await daemon.cli.json('sandbox', 'ls')).toEqual([]);
  });
});
