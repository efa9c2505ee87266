export { checkEverFits } from './capacity.js';
export { markersOf } from './launch.js';
export { Orchestrator, type Outcome } from './orchestrator.js';
export type { OrchestratorOptions } from './start-up.js';
export { expiryOf } from './stored.js';
export * from './types.js';
