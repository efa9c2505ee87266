// From Linux 6.1 on x86-64, making a VM waits for a lock of the cgroups, unless one of two host settings is on.
import { existsSync, readFileSync } from 'node:fs';
import { join } from 'node:path';

export interface KvmTuning {
  /** False before Linux 6.1, where neither setting is needed. */
  isAffected: boolean;
  hasFavorDynMods: boolean;
  hasNxHugePagesOff: boolean;
  /** `nx_huge_pages` guards against iTLB multihit, so it may be turned off only on a CPU without that flaw. */
  mayTurnOffNxHugePages: boolean;
  hasCgroupsV1: boolean;
}

export function readKvmTuning(root = '/'): KvmTuning {
  const read = (path: string): string =>
    existsSync(join(root, path)) ? readFileSync(join(root, path), 'latin1').trim() : '';
  const [major = 0, minor = 0] = read('proc/sys/kernel/osrelease')
    .split('.')
    .map((part) => Number.parseInt(part, 10));
  const mounts = read('proc/mounts');
  return {
    isAffected: major > 6 || (major === 6 && minor >= 1),
    hasFavorDynMods:
      /^\S+ \S+ cgroup2? \S*\bfavordynmods\b/m.test(mounts) ||
      /(^|\s)cgroup_favordynmods=(true|y|1|on)/i.test(read('proc/cmdline')),
    hasNxHugePagesOff: read('sys/module/kvm/parameters/nx_huge_pages') === 'never',
    mayTurnOffNxHugePages: read('sys/devices/system/cpu/vulnerabilities/itlb_multihit') === 'Not affected',
    hasCgroupsV1: /^\S+ \S+ cgroup /m.test(mounts),
  };
}
