// BY_HAND=1 npx vitest run test/server/other-frameworks, as root: the real Inspect and verifiers, on a Debian guest.
import { execFile } from 'node:child_process';
import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { createServer } from 'node:http';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { beforeAll, expect, it, onTestFinished } from 'vitest';
import { enterOwnHost } from '../runtime/own-host.js';
import { debianImage } from '../support/debian-image.js';
import { startDockerRegistry } from '../support/docker-registry.js';
import { writeLayout } from '../support/images.js';
import { testKernel } from '../support/kernel.js';
import { frameworkEnvironment, installPython } from '../support/python.js';
import { scratchDir } from '../support/scratch.js';
import { startDaemon, type TestDaemon } from './daemon.js';

const [MODEL_PORT, INTERCEPTION_PORT] = [7001, 7002];
/** docs/guides/benchmark.md says why. */
const FAILING_CHECKS = [
  'test_read_file_not_allowed',
  'test_read_file_as_user',
  'test_write_file_as_user',
  'test_write_text_file_without_permissions',
  'test_write_binary_file_without_permissions',
  'test_exec_timeout_not_raised_on_fast_signal_death',
  'test_exec_permission_error',
  'test_exec_large_command',
  'test_exec_as_nonexistent_user',
];

let [inspect, verifiers, image, kernel] = ['', '', '', ''];
beforeAll(async () => {
  inspect = await installPython('inspect-sandboxes==0.6.1', 'daytona<1');
  verifiers = await installPython('verifiers==0.4.*', 'e2b');
  [image, kernel] = await Promise.all([debianImage(), testKernel()]);
  enterOwnHost();
}, 1_800_000);

async function runScript(programs: string, daemon: TestDaemon, script: string, ...args: string[]) {
  const env = { ...frameworkEnvironment(scratchDir(), daemon), PYTHONDONTWRITEBYTECODE: '1' };
  const argv = [join(import.meta.dirname, 'sdk', script), ...args];
  return JSON.parse((await promisify(execFile)(join(programs, 'python'), argv, { env, timeout: 850_000 })).stdout);
}

it("passes Inspect's checks of a sandbox, but for those that the manual lists", { timeout: 900_000 }, async () => {
  await using daemon = await startDaemon(scratchDir(), { SNAPYARD_KERNEL: kernel });
  await daemon.cli.ok('build', image, '--name', 'base', '--no-boot');
  const outcomes = Object.entries(await runScript(inspect, daemon, 'inspect_checks.py'));
  const failures = outcomes.filter(([, failure]) => failure);
  expect(
    failures.map(([name]) => name),
    failures.join('\n'),
  ).toEqual(FAILING_CHECKS);
});

it('scores a rollout of verifiers, whose guest reaches only the trainer', { timeout: 900_000 }, async () => {
  await using registry = await startDockerRegistry();
  const plain = readFileSync(image);
  await registry.fill(`oci:${writeLayout(scratchDir(), [{ stored: plain, plain }])}:latest`, 'debian:12');
  const choice = { index: 0, finish_reason: 'stop', message: { role: 'assistant', content: 'echo $((6*7)) > answer' } };
  const reply = JSON.stringify({
    id: '1',
    object: 'chat.completion',
    created: 0,
    model: 'scripted',
    choices: [choice],
  });
  const model = createServer((_, response) => response.setHeader('content-type', 'application/json').end(reply));
  onTestFinished(() => void model.close());
  await once(model.listen(MODEL_PORT, '127.0.0.1'), 'listening');
  const variables = { SNAPYARD_KERNEL: kernel, SNAPYARD_ALLOW_HOST: `127.0.0.1:${INTERCEPTION_PORT}` };
  await using daemon = await startDaemon(scratchDir(), variables);
  const args = [`${registry.host}/debian:12`, `${MODEL_PORT}`, `${INTERCEPTION_PORT}`];
  expect(await runScript(verifiers, daemon, 'one_command.py', ...args)).toEqual({ reward: 1, errors: [] });
  expect(await daemon.cli.json('sandbox', 'ls')).toEqual([]);
});
