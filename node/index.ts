export * from './open-node.js';
export { servePeers } from './peers.js';
