export { formatAddress, reachableHost } from './addresses.js';
export { ClusterKey } from './cluster-key.js';
export * from './switch.js';
