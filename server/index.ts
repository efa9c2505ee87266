export { SandboxClient } from './client/sandbox-client.js';
export { serve } from './daemon/serve.js';
export type { EnvdAddress } from './envd-client/client.js';
export { copyFromSandbox, copyToSandbox } from './envd-client/copy.js';
export { execInSandbox } from './envd-client/exec.js';
export { addKey, listKeys, ROLES, type Role, readLocalKey, revokeKey } from './keys/key-files.js';
export type { ListedSandbox } from './routes/sandbox-schemas.js';
