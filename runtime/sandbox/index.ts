export type { OrchestratorOptions } from './open-node.js';
export { Orchestrator, type Outcome } from './orchestrator.js';
export * from './types.js';
