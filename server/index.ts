export { SandboxClient } from './client/sandbox-client.js';
export { runGateway } from './cluster/gateway/gateway.js';
export { drainNode, listNodes } from './cluster/node-client.js';
export { runScheduler } from './cluster/scheduler/scheduler.js';
export { serve } from './daemon/serve.js';
export { copyFromSandbox, copyToSandbox } from './envd-client/copy.js';
export { execInSandbox } from './envd-client/exec.js';
export { addKey, listKeys, ROLES, type Role, readLocalKey, revokeKey } from './keys/key-files.js';
export type { ListedSandbox } from './routes/sandbox-schemas.js';
