export { Orchestrator, type OrchestratorOptions, type Outcome } from './orchestrator.js';
export * from './types.js';
