import { closeSync, openSync, readSync } from 'node:fs';
import { errorCode, isOutOfDescriptors, systemCall } from '../../core/index.js';

const KVM_GET_API_VERSION = 0xae00;
const ioctl = systemCall<[fd: number, request: number, value: number]>('int ioctl(int, unsigned long, long)');

/** A field of the first CPU. Reading all of the file takes long on a large host. */
function cpuField(name: string): string {
  const start = Buffer.alloc(8192);
  const fd = openSync('/proc/cpuinfo', 'r');
  try {
    return new RegExp(`^${name}\\s*: (.*)`, 'm').exec(start.toString('latin1', 0, readSync(fd, start)))?.[1] ?? '';
  } finally {
    closeSync(fd);
  }
}

export function hostCpuModel(): string {
  return `${cpuField('vendor_id')} family ${cpuField('cpu family')} model ${cpuField('model')}`;
}

/** Linux derives BogoMIPS from the time stamp counter, whereas "cpu MHz" follows the current speed. */
export function hostTscKhz(): number {
  return Math.round(Number(cpuField('bogomips')) * 500) || 2_000_000;
}

/** Why /dev/kvm cannot be used at all, or undefined when it can. */
export function whyKvmIsClosed(): string | undefined {
  let fd: number | undefined;
  try {
    fd = openSync('/dev/kvm', 'r+');
    return ioctl(fd, KVM_GET_API_VERSION, 0) === 12 ? undefined : '/dev/kvm speaks an unknown version';
  } catch (error) {
    // That says nothing of KVM, and must not make a node emulate from then on.
    if (isOutOfDescriptors(error)) throw error;
    return errorCode(error) === 'ENOENT' ? 'there is no /dev/kvm' : `/dev/kvm cannot be opened (${errorCode(error)})`;
  } finally {
    if (fd !== undefined) closeSync(fd);
  }
}

/** Why KVM is not chosen by default, or undefined when it is. */
export function whyNoKvm(): string | undefined {
  // Some hosts offer a KVM done in software (PVM). It opens, but runs only guest kernels that are built for it.
  const hasHardware = /\b(vmx|svm)\b/.test(cpuField('flags'));
  return whyKvmIsClosed() ?? (hasHardware ? undefined : '/dev/kvm opens, but the CPU has neither VT-x nor AMD-V');
}
