import { type Settings, unavailable } from '../../core/index.js';
import { networkKind } from '../network/open-network.js';
import type { Driver } from './driver.js';
import { findFirecracker, INSTALL_FIRECRACKER } from './firecracker/installation.js';
import { whyKvmIsClosed, whyNoKvm } from './host-cpu.js';
import type { VmmIdentity } from './identity.js';
import { openQemuDriver } from './qemu/qemu-driver.js';

function whyNotAccelerated(settings: Settings): string | undefined {
  if (settings.accel === 'tcg') return '--accel is tcg';
  return settings.accel === 'kvm' ? whyKvmIsClosed() : whyNoKvm();
}

/** Why Firecracker cannot run guests here, and what to do about it. Undefined when it can. */
export function whyNoFirecracker(settings: Settings): { reason: string; hint: string } | undefined {
  const noKvm = whyNotAccelerated(settings);
  if (noKvm)
    return { reason: `it needs KVM, and ${noKvm}`, hint: 'Use a machine with KVM, or --vmm qemu, which can emulate.' };
  if (networkKind(settings) !== 'tap')
    return { reason: 'it needs a tap network', hint: 'Run as root, without --network user.' };
  return findFirecracker(settings) ? undefined : { reason: 'it is not installed', hint: INSTALL_FIRECRACKER };
}

/** Where the settings leave a choice, it takes the VMM and accelerator of `madeBy`, a snapshot's identity. */
export async function openDriver(settings: Settings, madeBy?: VmmIdentity): Promise<Driver> {
  if (process.platform !== 'linux' || process.arch !== 'x64') {
    const message = `VMs run only on x86-64 Linux, and this is ${process.arch} ${process.platform}.`;
    throw unavailable('no-vmm', message, 'Commands that boot nothing, such as build --no-boot, work here.');
  }
  if ((settings.vmm ?? madeBy?.vmm) !== 'qemu') {
    const [obstacle, path] = [whyNoFirecracker(settings), findFirecracker(settings)];
    if (path && !obstacle)
      return (await import('./firecracker/firecracker-driver.js')).openFirecrackerDriver(settings, path);
    if (obstacle && settings.vmm)
      throw unavailable('no-vmm', `Firecracker cannot run: ${obstacle.reason}.`, obstacle.hint);
  }
  const noKvm = whyNotAccelerated(settings);
  if (noKvm && settings.accel === 'kvm') {
    throw unavailable('no-kvm', `KVM was asked for, but ${noKvm}.`, 'Leave out --accel to emulate.');
  }
  return openQemuDriver(settings, settings.accel ?? (noKvm || madeBy?.accelerator === 'tcg' ? 'tcg' : 'kvm'));
}
