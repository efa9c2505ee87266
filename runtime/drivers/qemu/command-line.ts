import { statSync } from 'node:fs';
import { MiB } from '../../../core/index.js';
import { compiledProgram } from '../../compiled-program.js';
import { GUEST_MAC, type GuestNetwork } from '../../network/guest-network.js';
import { KERNEL_ARGUMENTS, type SpawnOptions } from '../driver.js';
import { hostTscKhz } from '../host-cpu.js';

/** Raise this with any change to the machine or its devices: a saved state loads only into the same ones. */
export const LAYOUT_VERSION = 1;
/** x86-64-v2, which current distributions and Python wheels need. Wider vectors are slow to emulate. */
export const EMULATED_CPU = 'qemu64,+ssse3,+sse4.1,+sse4.2,+popcnt,+rdrand';
/**
 * Without `arat` a guest does not trust its timer in idle, and wakes 250 times a second. A guest looks at it only
 * when it boots, so memory restores with or without it, and it is no part of a snapshot's identity.
 */
export const EMULATED_CPU_OPTION = `${EMULATED_CPU},+arat`;
export const MONITOR_FD = 3;
export const STATE_FD = 4;
const TAP_FD = 5;

export interface Qemu {
  launcher: string;
  path: string;
  accelerator: 'kvm' | 'tcg';
  hasSeccomp: boolean;
  hasOwnUser: boolean;
}

export function qemuLauncher(): Promise<string> {
  return compiledProgram('qemu-launcher', 'runtime/drivers/qemu/launcher');
}

function networkBackend(network: GuestNetwork): string {
  // Only a tap can take over checksums and segmenting. Without that, a snapshot restores on either kind of network.
  return network.kind === 'tap'
    ? `tap,id=net,fd=${TAP_FD}`
    : `user,id=net,ipv6=off,restrict=${network.isRestricted ? 'on' : 'off'}`;
}

/**
 * QEMU stops before it builds the machine, and takes memory and disk over the monitor. That lets it
 * start before they are known, and keeps paths out of options, where a comma would split them.
 */
export function commandLine(
  qemu: Qemu,
  { cpus, memoryBytes, network }: SpawnOptions,
  uid?: number,
): [string, ...string[]] {
  const isEmulated = qemu.accelerator === 'tcg';
  const sandbox = 'on,obsolete=deny,elevateprivileges=deny,spawn=deny,resourcecontrol=deny';
  return [
    qemu.launcher,
    String(uid ?? '-'),
    String(isEmulated || uid === undefined ? '-' : statSync('/dev/kvm').gid),
    qemu.path,
    ...['-nodefaults', '-no-user-config', '-no-reboot', '-S', '--preconfig', '-display', 'none'],
    ...(qemu.hasSeccomp ? ['-sandbox', sandbox] : []),
    ...['-machine', 'microvm,acpi=on,pcie=off,usb=off,rtc=on,suppress-vmdesc=on'],
    // The state is saved without the section that names the machine, so none is expected on loading.
    ...['-global', 'migration.send-configuration=off'],
    ...['-accel', isEmulated ? 'tcg,tb-size=128' : 'kvm', '-cpu', isEmulated ? EMULATED_CPU_OPTION : 'host'],
    ...['-smp', String(cpus), '-m', `${memoryBytes / MiB}M`],
    ...['-chardev', `socket,id=monitor,fd=${MONITOR_FD}`, '-mon', 'chardev=monitor,mode=control'],
    ...['-chardev', 'socket,id=console,fd=1', '-serial', 'chardev:console'],
    // Both of these would punch holes in the disk, which the launcher prevents.
    ...['-device', 'virtio-blk-device,drive=disk,werror=report,discard=off,write-zeroes=off'],
    // A freed page gets the snapshot's bytes back, not zeros. A guest that counts on zeros then reports none.
    ...['-device', 'virtio-balloon-device,free-page-reporting=on,page-poison=off'],
    ...['-netdev', networkBackend(network)],
    ...['-device', `virtio-net-device,netdev=net,mac=${GUEST_MAC}`],
  ];
}

export function bootArguments(qemu: Qemu): string[] {
  // Timers cannot be calibrated against each other under emulation, where the guest reads the host's counter.
  const emulatedClock = qemu.accelerator === 'tcg' ? ` tsc_early_khz=${hostTscKhz()} tsc=reliable no_timer_check` : '';
  return ['-kernel', 'kernel', '-initrd', 'initrd', '-append', `${KERNEL_ARGUMENTS} reboot=t${emulatedClock}`];
}
