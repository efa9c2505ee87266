import { MiB } from '../../../core/index.js';
import { GUEST_MAC, TAP_NAME } from '../../network/guest-network.js';
import { KERNEL_ARGUMENTS, type MachineSize } from '../driver.js';

/** Raise this with any change to the devices or their names: a state holds them all, and the disk's path too. */
export const LAYOUT_VERSION = 1;

/**
 * `Sync` reads on the one thread that runs all devices, so a cold read stalls the guest's network too. `Async` is safe
 * to capture: a snapshot first waits for its requests, marks their pages dirty and raises their interrupt.
 */
export type IoEngine = 'Sync' | 'Async';

export type ApiRequest = readonly [method: 'PUT' | 'PATCH', path: string, body: object];

// Files go by the names of their parts, relative to Firecracker's own folder, so that every clone has its own.
export function bootRequests({ cpus, memoryBytes }: MachineSize, io_engine: IoEngine): ApiRequest[] {
  const boot_args = `${KERNEL_ARGUMENTS} reboot=k i8042.noaux i8042.nomux i8042.dumbkbd swiotlb=noforce`;
  // The disk is only ever made durable by a capture, so the guest's flushes need not reach it.
  const disk = {
    path_on_host: 'disk',
    is_root_device: true,
    is_read_only: false,
    cache_type: 'Unsafe',
    io_engine,
  };
  return [
    [
      'PUT',
      '/machine-config',
      { vcpu_count: cpus, mem_size_mib: memoryBytes / MiB, smt: false, track_dirty_pages: true },
    ],
    ['PUT', '/boot-source', { kernel_image_path: 'kernel', initrd_path: 'initrd', boot_args }],
    ['PUT', '/drives/disk', { drive_id: 'disk', ...disk }],
    ['PUT', '/network-interfaces/eth0', { iface_id: 'eth0', host_dev_name: TAP_NAME, guest_mac: GUEST_MAC }],
    ['PUT', '/balloon', { amount_mib: 0, deflate_on_oom: true, free_page_reporting: true }],
    ['PUT', '/actions', { action_type: 'InstanceStart' }],
  ];
}

export function loadRequest(resumes: boolean): ApiRequest {
  const mem_backend = { backend_type: 'File', backend_path: 'memory' };
  return [
    'PUT',
    '/snapshot/load',
    { snapshot_path: 'state', mem_backend, track_dirty_pages: true, resume_vm: resumes },
  ];
}

export const PAUSE: ApiRequest = ['PATCH', '/vm', { state: 'Paused' }];
export const RESUME: ApiRequest = ['PATCH', '/vm', { state: 'Resumed' }];

export function createDiffRequest(statePath: string, memoryPath: string): ApiRequest {
  return ['PUT', '/snapshot/create', { snapshot_type: 'Diff', snapshot_path: statePath, mem_file_path: memoryPath }];
}
