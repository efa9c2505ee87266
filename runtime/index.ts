export * from './agent/index.js';
export { examineMachine } from './doctor.js';
export type { CaptureResult, Driver, MachineSize, Vm, VmmExit, WaitingVmm } from './drivers/driver.js';
export { openDriver } from './drivers/open-driver.js';
export type { ForeignDisk, ForeignDiskOpener } from './fuse/foreign-disk.js';
export { type MountedSnapshot, type MountSource, mountSnapshot } from './fuse/mount-snapshot.js';
export * from './machine/index.js';
export type { EgressRules } from './network/guest-network.js';
export * from './sandbox/index.js';
