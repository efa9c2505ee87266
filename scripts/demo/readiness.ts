import { accessSync, constants } from 'node:fs';
import { isKind, loadSettings } from '../../core/index.js';
import { openDriver } from '../../runtime/drivers/open-driver.js';
import { keepDistributionKernel } from '../../runtime/kernel/boot-files.js';
import { say } from './narration.js';

/** The guest kernel, which is fetched once into the user's own home, or the reason why no VM can run. */
export async function prepareVms(signal: AbortSignal): Promise<{ kernel: string } | { obstacle: string }> {
  const settings = loadSettings();
  try {
    const { vmm, accelerator } = (await openDriver(settings)).identity;
    if (!canUseFuse()) return { obstacle: '/dev/fuse is missing, or closed to this user. Run the demo as root.' };
    say(`VMs run on ${vmm}, ${accelerator === 'kvm' ? 'with KVM' : 'emulated, which is many times slower than KVM'}.`);
  } catch (error) {
    if (isKind(error, 'unavailable')) return { obstacle: error.message };
    throw error;
  }
  const onProgress = (): void => say("Fetching the distribution's guest kernel. This happens once.");
  return { kernel: settings.kernel ?? (await keepDistributionKernel(settings.dataDir, { signal, onProgress })) };
}

function canUseFuse(): boolean {
  try {
    accessSync('/dev/fuse', constants.R_OK | constants.W_OK);
    return true;
  } catch {
    return false;
  }
}
