import { type Settings, unavailable } from '../../core/index.js';
import type { Driver } from './driver.js';
import { whyKvmIsClosed, whyNoKvm } from './host-cpu.js';
import type { VmmIdentity } from './identity.js';
import { openQemuDriver } from './qemu/qemu-driver.js';

/** Where the settings leave a choice, it takes the VMM and accelerator of `madeBy`, a snapshot's identity. */
export async function openDriver(settings: Settings, madeBy?: VmmIdentity): Promise<Driver> {
  if (process.platform !== 'linux' || process.arch !== 'x64') {
    const message = `VMs run only on x86-64 Linux, and this is ${process.arch} ${process.platform}.`;
    throw unavailable('no-vmm', message, 'Commands that boot nothing, such as build --no-boot, work here.');
  }
  const obstacle = settings.accel === 'kvm' ? whyKvmIsClosed() : undefined;
  if (obstacle) throw unavailable('no-kvm', `KVM was asked for, but ${obstacle}.`, 'Leave out --accel to emulate.');
  const accelerator = settings.accel ?? (madeBy?.accelerator === 'tcg' || whyNoKvm() ? 'tcg' : 'kvm');
  return openQemuDriver(settings, accelerator);
}
