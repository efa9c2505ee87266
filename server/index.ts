export type { EnvdAddress } from './envd-client/client.js';
export { copyFromSandbox, copyToSandbox } from './envd-client/copy.js';
export { execInSandbox } from './envd-client/exec.js';
