import { expect, it } from 'vitest';
import { expectKept, fieldsOf } from '../release/surface.js';
import { commandLine } from '../support/cli.js';
import { hasPrograms } from '../support/requirements.js';
import { scratchDir } from '../support/scratch.js';

async function doctor(...flags: string[]) {
  const { findings, ...abilities } = await commandLine(scratchDir()).json('doctor', ...flags);
  return { ...abilities, ...Object.fromEntries(findings.map((finding: { name: string }) => [finding.name, finding])) };
}

it.runIf(hasPrograms('qemu-system-x86_64'))('names the VMM, and what user networking loses', async () => {
  expect(await doctor('--accel', 'tcg', '--network', 'user')).toMatchObject({
    vmm: { status: 'ok', detail: expect.stringMatching(/^qemu \d+\.\d+\.\d+, emulating$/) },
    network: { status: 'limited', detail: expect.stringContaining('host’s services') },
  });
});

it.runIf(process.platform === 'linux')('says how to get what is missing', async () => {
  expect(await doctor('--vmm', 'firecracker', '--firecracker', '/nowhere', '--kernel', '/nowhere')).toMatchObject({
    canRunVms: false,
    firecracker: { status: 'missing', hint: expect.stringContaining('releases') },
    kernel: { status: 'missing', detail: 'The kernel /nowhere does not exist.' },
  });
});

it.runIf(process.platform === 'linux')('keeps every field that it prints with --json', async () => {
  const diagnosis = await commandLine(scratchDir()).json('doctor', '--kernel', '/nowhere');
  expectKept('doctor-json', [['doctor', fieldsOf(diagnosis)]]);
});
