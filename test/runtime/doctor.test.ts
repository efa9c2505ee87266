import { mkdirSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { expect, it } from 'vitest';
import { judgeTuning } from '../../runtime/doctor.js';
import { readKvmTuning } from '../../runtime/drivers/kvm-tuning.js';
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
    tuning: { status: expect.stringMatching(/^(ok|limited)$/) },
    firecracker: { status: 'missing', hint: expect.stringContaining('releases') },
    kernel: { status: 'missing', detail: 'The kernel /nowhere does not exist.' },
  });
});

const [RELEASE, MOUNTS, COMMAND_LINE] = ['proc/sys/kernel/osrelease', 'proc/mounts', 'proc/cmdline'];
const NX_HUGE_PAGES = 'sys/module/kvm/parameters/nx_huge_pages';
const MULTIHIT = 'sys/devices/system/cpu/vulnerabilities/itlb_multihit';
const CGROUPS_V1 = 'cgroup /sys/fs/cgroup/cpu cgroup rw,relatime,cpu 0 0';

it.each([
  [{}, 'limited', /nx_huge_pages=never, or run mount -o remount,favordynmods/],
  [{ [MULTIHIT]: 'KVM: Mitigation: Split huge pages' }, 'limited', /^This CPU needs .* so run mount/],
  [{ [MOUNTS]: CGROUPS_V1 }, 'limited', /boot with cgroup_favordynmods=true/],
  [{ [MOUNTS]: CGROUPS_V1, [COMMAND_LINE]: 'quiet cgroup_favordynmods=true' }, 'ok', /with favordynmods/],
  [{ [MOUNTS]: 'cgroup2 /sys/fs/cgroup cgroup2 rw,nsdelegate,favordynmods 0 0' }, 'ok', /with favordynmods/],
  [{ [NX_HUGE_PAGES]: 'never' }, 'ok', /with kvm.nx_huge_pages=never/],
  [{ [RELEASE]: '5.10.230-223.amzn2.x86_64' }, 'ok', /^Before Linux 6.1/],
])('judges the settings for fast starts on a host with %j', (changes, status, words) => {
  const root = scratchDir();
  const usual = {
    [RELEASE]: '6.1.0-28-amd64',
    [MOUNTS]: 'cgroup2 /sys/fs/cgroup cgroup2 rw,nsdelegate 0 0',
    [NX_HUGE_PAGES]: 'N',
    [MULTIHIT]: 'Not affected',
  };
  for (const [path, content] of Object.entries({ ...usual, ...changes })) {
    mkdirSync(dirname(join(root, path)), { recursive: true });
    writeFileSync(join(root, path), `${content}\n`);
  }
  const verdict = judgeTuning(readKvmTuning(root));
  expect([verdict.status, verdict.hint ?? verdict.detail]).toEqual([status, expect.stringMatching(words)]);
});

it.runIf(process.platform === 'linux')('keeps every field that it prints with --json', async () => {
  const diagnosis = await commandLine(scratchDir()).json('doctor', '--kernel', '/nowhere');
  expectKept('doctor-json', [['doctor', fieldsOf(diagnosis)]]);
});
