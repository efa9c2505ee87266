export * from './agent/index.js';
export { examineMachine } from './doctor.js';
export type { CaptureResult, Driver, MachineSize, Vm, VmmExit, WaitingVmm } from './drivers/driver.js';
export type { EgressRules } from './network/guest-network.js';
export * from './sandbox/types.js';
