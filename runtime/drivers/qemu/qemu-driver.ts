import { closeSync } from 'node:fs';
import { chmod, copyFile, readFile, rm } from 'node:fs/promises';
import { join } from 'node:path';
import { abortable, findProgram, log, type Settings, unavailable } from '../../../core/index.js';
import { GUEST_ADDRESS } from '../../network/guest-network.js';
import { askOnce } from '../ask-once.js';
import { kvmCpuFeatures } from '../cpu-features.js';
import type { Driver, SpawnOptions, Vm } from '../driver.js';
import { hostCpuModel } from '../host-cpu.js';
import { checkMachineSize, checkMemoryFile } from '../machine-size.js';
import { runningVm, type VmControl } from '../running-vm.js';
import { VmmProcess } from '../vmm-process.js';
import {
  bootArguments,
  commandLine,
  EMULATED_CPU,
  LAYOUT_VERSION,
  MONITOR_FD,
  type Qemu,
  qemuLauncher,
  STATE_FD,
} from './command-line.js';
import { DirtyMemoryCopy } from './dirty-memory.js';
import { Monitor } from './monitor.js';
import { QemuUser, whyQemuStaysRoot } from './own-user.js';

const INSTALL_QEMU = 'Install QEMU 7.2 or later: apt-get install qemu-system-x86';

interface Instance {
  process: VmmProcess;
  monitor: Monitor;
  options: SpawnOptions;
  user: QemuUser;
}

async function forwardPort(monitor: Monitor, hostAddress: string, guestPort: number): Promise<number> {
  const refusal = await monitor.executeText(`hostfwd_add net tcp:${hostAddress}:0-${GUEST_ADDRESS}:${guestPort}`);
  const row = new RegExp(`HOST_FORWARD\\]\\s+\\d+\\s+\\S+\\s+(\\d+)\\s+\\S+\\s+${guestPort}\\s`);
  const hostPort = row.exec(await monitor.executeText('info usernet'))?.[1];
  if (hostPort === undefined) throw new Error(`QEMU did not forward port ${guestPort}: ${refusal}`);
  return Number(hostPort);
}

async function spawnQemu(qemu: Qemu, options: SpawnOptions, extra: string[], signal?: AbortSignal): Promise<Instance> {
  checkMachineSize(options);
  const user = new QemuUser(options.workDir, qemu.hasOwnUser);
  await user.enter();
  const taps = options.network.kind === 'tap' ? [options.network.openTap()] : [];
  let process: VmmProcess;
  try {
    process = new VmmProcess('QEMU', [...commandLine(qemu, options, user.uid), ...extra], options, [
      'pipe',
      'pipe',
      ...taps,
    ]);
  } finally {
    taps.forEach(closeSync);
  }
  return process.starting('spawn', signal, async () => {
    const monitor = new Monitor(process.socket(MONITOR_FD));
    if (options.network.kind === 'user') options.network.attach((host, port) => forwardPort(monitor, host, port));
    await monitor.execute('qmp_capabilities');
    return { process, monitor, options, user };
  });
}

/** Builds the machine around a disk and a memory backend, loads a state if there is one, and runs it. */
async function run(
  { process, monitor, options, user }: Instance,
  backend: object,
  disk: string,
  state?: Buffer,
  mayRun?: Promise<void>,
): Promise<Vm> {
  const sizeBytes = options.memoryBytes;
  const { filename, isDevice } = await user.disk(disk);
  // The disk is only ever made durable by a capture, so the guest's flushes need not reach it.
  const cache = { 'no-flush': true, direct: isDevice };
  const file = { driver: isDevice ? 'host_device' : 'file', filename, locking: 'off', 'drop-cache': false, cache };
  await Promise.all([
    monitor.execute('object-add', { id: 'ram', size: sizeBytes, share: false, merge: false, dump: false, ...backend }),
    monitor.execute('qom-set', { path: '/machine', property: 'memory-backend', value: '/objects/ram' }),
    monitor.execute('blockdev-add', { 'node-name': 'disk', driver: 'raw', cache, file }),
  ]);
  const [, mapping] = await Promise.all([monitor.execute('x-exit-preconfig'), monitor.executeText('gpa2hva 0')]);
  // Memory is one mapping, in which what lies above the gap below 4 GiB follows at once.
  const memory = { pid: process.pid, address: Number(/ is (0x[0-9a-f]+)/.exec(mapping)?.[1]), sizeBytes };
  if (!Number.isSafeInteger(memory.address)) throw new Error(`it did not say where its memory is: ${mapping}`);
  if (state)
    process
      .socket(STATE_FD)
      .on('error', () => {})
      .end(state);
  // Before a state has arrived, `cont` means to run as soon as it is loaded. A load that fails ends QEMU.
  await Promise.all([
    monitor.nextEvent('RESUME'),
    mayRun ? mayRun.then(() => monitor.execute('cont')) : monitor.execute('cont'),
    state && monitor.execute('migrate-incoming', { uri: `fd:${STATE_FD}` }),
  ]);

  const control: VmControl = {
    pause: async () => void (await monitor.execute('stop')),
    resume: async () => void (await monitor.execute('cont')),
    prepareCapture: async ({ stateFile, memoryFile, stayPaused }) => {
      const copy = await DirtyMemoryCopy.prepare(memory, memoryFile, !stayPaused);
      return {
        take: async () => {
          // Despite its name, this saves any machine's devices, as a migration stream without memory.
          await user.write(stateFile, (filename) =>
            monitor.execute('xen-save-devices-state', { filename, live: false }),
          );
          await copy.take();
        },
        finish: async () => ({ since: 'start', ranges: await copy.finish() }),
      };
    },
  };
  return runningVm(process, control, sizeBytes);
}

export async function openQemuDriver(settings: Settings, accelerator: Qemu['accelerator']): Promise<Driver> {
  const path = findProgram('qemu-system-x86_64');
  if (path === undefined) throw unavailable('no-vmm', 'QEMU is not installed.', INSTALL_QEMU);
  const help = await askOnce(settings, path, '--help');
  const [version = 'of an unknown version', major, minor] = /(?<=version )(\d+)\.(\d+)\.\d+/.exec(help) ?? [];
  // The microvm machine has no versions of its own, so a state is good only for the release that saved it.
  const release = Number(major) * 100 + Number(minor);
  if (!(release >= 702)) throw unavailable('no-vmm', `QEMU ${version} is too old.`, INSTALL_QEMU);
  const isRoot = process.geteuid?.() === 0;
  const obstacle = isRoot ? whyQemuStaysRoot(path, accelerator === 'kvm') : undefined;
  if (obstacle) log.info(`QEMU runs as root, because ${obstacle}.`);
  const [launcher, hasSeccomp] = [await qemuLauncher(), /^-sandbox /m.test(help)];
  if (!hasSeccomp) log.warn(`${path} was built without -sandbox, so its system calls are not filtered.`);
  const qemu: Qemu = { launcher, path, accelerator, hasSeccomp, hasOwnUser: isRoot && !obstacle };

  return {
    identity: {
      vmm: 'qemu',
      version,
      snapshotFormat: String(release),
      accelerator,
      architecture: 'x86_64',
      cpu: accelerator === 'tcg' ? EMULATED_CPU : hostCpuModel(),
      ...(accelerator === 'kvm' && kvmCpuFeatures()),
      layout: LAYOUT_VERSION,
    },
    memoryCopies: 1,
    boot: async (options, files, signal) => {
      // They are copies, since its user may not be allowed to read the files themselves.
      const copies = (['kernel', 'initrd'] as const).map((name) => [files[name], join(options.workDir, name)] as const);
      await Promise.all(copies.map(([source, copy]) => copyFile(source, copy).then(() => chmod(copy, 0o444))));
      const instance = await spawnQemu(qemu, options, bootArguments(qemu), signal);
      return instance.process.starting('boot', signal, async () => {
        const vm = await run(instance, { 'qom-type': 'memory-backend-ram' }, files.disk);
        await Promise.all(copies.map(([, copy]) => rm(copy)));
        return vm;
      });
    },
    prespawn: async (options, spawnSignal) => {
      const instance = await spawnQemu(qemu, options, ['-incoming', 'defer'], spawnSignal);
      return {
        ...instance.process.handle(),
        restore: (files, signal, mayRun) =>
          instance.process.starting('restore', signal, async () => {
            // The read waits for as long as the store is away, and killing QEMU does not end it.
            const reading = abortable(readFile(files.state), signal);
            const [state] = await Promise.all([reading, checkMemoryFile(files.memory, options)]);
            const backend = { 'qom-type': 'memory-backend-file', 'mem-path': instance.user.pathTo(files.memory) };
            return run(instance, backend, files.disk, state, mayRun);
          }),
      };
    },
  };
}
