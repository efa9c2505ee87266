import { accessSync, constants, existsSync } from 'node:fs';
import { findProgram, type Settings, toSnapyardError } from '../core/index.js';
import { agentBinary } from './agent/index.js';
import { findFirecracker, INSTALL_FIRECRACKER } from './drivers/firecracker/installation.js';
import { whyNoKvm } from './drivers/host-cpu.js';
import { type KvmTuning, readKvmTuning } from './drivers/kvm-tuning.js';
import { openDriver } from './drivers/open-driver.js';
import { whyQemuStaysRoot } from './drivers/qemu/own-user.js';
import { describeKernel, keptKernelPath } from './kernel/boot-files.js';
import { canFetchKernel } from './kernel/distribution.js';
import { applyRules } from './network/nftables.js';
import { networkKind, requireTapNetwork } from './network/open-network.js';
import { requireUblk } from './transport/ublk/control.js';

export interface Finding {
  name: string;
  /** `limited` works with a loss that `detail` names. */
  status: 'ok' | 'limited' | 'missing';
  detail: string;
  /** How to get the rest. */
  hint?: string;
}

export interface Diagnosis {
  /** Whether `mount` works, and whether `run`, sandboxes and builds that boot do. All else needs only Node. */
  canMount: boolean;
  canRunVms: boolean;
  findings: Finding[];
}

type Verdict = Omit<Finding, 'name'>;
type Examination = (settings: Settings) => Verdict | Promise<Verdict>;

const ok = (detail: string): Verdict => ({ status: 'ok', detail });
const limited = (detail: string, hint: string): Verdict => ({ status: 'limited', detail, hint });
const missing = (detail: string, hint: string): Verdict => ({ status: 'missing', detail, hint });

const fuse: Examination = () => {
  try {
    accessSync('/dev/fuse', constants.R_OK | constants.W_OK);
  } catch {
    return missing('/dev/fuse cannot be opened.', 'Run modprobe fuse. In a container, pass --device /dev/fuse.');
  }
  return process.getuid?.() === 0 || findProgram('fusermount3')
    ? ok('Snapshots can be mounted.')
    : missing('Mounting without root needs fusermount3.', 'Install it: apt-get install fuse3');
};

const transport: Examination = async (settings) => {
  if (settings.transport !== 'ublk')
    return ok('FUSE. Guests outlive the process that serves them, also on a kernel that cannot resend requests.');
  await requireUblk();
  return ok('ublk for disks. Guests outlive the process that serves them.');
};

const vmm: Examination = async (settings) => {
  const { vmm: name, version, accelerator } = (await openDriver(settings)).identity;
  const detail = `${name} ${version}, ${accelerator === 'kvm' ? 'on KVM' : 'emulating'}`;
  const qemu = name === 'qemu' && process.geteuid?.() === 0 ? findProgram('qemu-system-x86_64') : undefined;
  const obstacle = qemu && whyQemuStaysRoot(qemu, accelerator === 'kvm');
  return obstacle
    ? limited(`${detail}, and as root: ${obstacle}.`, 'Change that to give each QEMU a user of its own.')
    : ok(detail);
};

const kvm: Examination = () => {
  const obstacle = whyNoKvm();
  if (obstacle === undefined) return ok('Guests can run at full speed.');
  const hint = 'Use bare metal or a VM with nested virtualization, as root or in the group kvm.';
  return limited(`Guests are emulated, which is slow and no security boundary: ${obstacle}.`, hint);
};

/** The two settings that Firecracker's guide for production hosts gives. Either is enough. */
export function judgeTuning(host: KvmTuning): Verdict {
  if (!host.isAffected) return ok('Before Linux 6.1, VMs start fast with no setting.');
  const chosen = [host.hasNxHugePagesOff && 'kvm.nx_huge_pages=never', host.hasFavorDynMods && 'favordynmods'];
  if (chosen.some(Boolean)) return ok(`VMs start fast with ${chosen.filter(Boolean).join(' and ')}.`);
  const favor = host.hasCgroupsV1
    ? 'boot with cgroup_favordynmods=true'
    : 'run mount -o remount,favordynmods /sys/fs/cgroup';
  return limited(
    'Each start or restore on KVM may wait for a lock: neither kvm.nx_huge_pages=never nor favordynmods is set.',
    host.mayTurnOffNxHugePages
      ? `Load the kvm module with nx_huge_pages=never, or ${favor}.`
      : `This CPU needs kvm.nx_huge_pages against iTLB multihit, so ${favor}.`,
  );
}

const tuning: Examination = () =>
  process.arch === 'x64' ? judgeTuning(readKvmTuning()) : ok('This architecture needs no setting.');

const firecracker: Examination = async (settings) => {
  if (findFirecracker(settings) === undefined) return missing('It is not installed.', INSTALL_FIRECRACKER);
  const { version } = (await openDriver({ ...settings, vmm: 'firecracker' })).identity;
  if (settings.jailer === false) return limited(`${version}, outside a jail`, 'Leave out --jailer off.');
  return ok(`${version}, jailed`);
};

const kernel: Examination = async (settings) => {
  const path = settings.kernel ?? keptKernelPath(settings.dataDir);
  if (settings.kernel || existsSync(path)) return ok(await describeKernel(path));
  return canFetchKernel()
    ? ok('The first build fetches it from the distribution.')
    : limited('Templates can be restored but not built: there is no kernel, and no apt.', 'Give one with --kernel.');
};

const agent: Examination = async () => ok(await agentBinary());

const network: Examination = (settings) => {
  if (networkKind(settings) === 'user') {
    return limited(
      'With QEMU’s user networking a guest that has internet access also reaches this host’s services and link-local ' +
        'addresses, other users of the host can reach its agent, and allowOut and denyOut are refused.',
      'Run as root, without --network user.',
    );
  }
  requireTapNetwork();
  applyRules('');
  return ok('Each guest gets a namespace of its own, with NAT.');
};

const EXAMINATIONS = { fuse, vmm, kvm, firecracker, kernel, agent, network, tuning, transport };
const NEEDED_FOR_VMS = ['fuse', 'vmm', 'kernel', 'agent', 'network', 'transport'];

/** Says what this machine can do. It boots nothing, fetches nothing and leaves the host's network alone. */
export async function examineMachine(settings: Settings): Promise<Diagnosis> {
  if (process.platform !== 'linux') {
    const verdict = missing('Mounts and VMs need Linux.', 'Use a Linux machine or VM for mount, run and serve.');
    return { canMount: false, canRunVms: false, findings: [{ name: 'system', ...verdict }] };
  }
  const findings: Finding[] = [];
  for (const [name, examine] of Object.entries(EXAMINATIONS)) {
    try {
      findings.push({ name, ...(await examine(settings)) });
    } catch (thrown) {
      const { message, hint } = toSnapyardError(thrown);
      findings.push({ name, ...missing(message, hint) });
    }
  }
  const has = (name: string): boolean =>
    !findings.some((finding) => finding.name === name && finding.status === 'missing');
  return { canMount: has('fuse'), canRunVms: NEEDED_FOR_VMS.every(has), findings };
}
