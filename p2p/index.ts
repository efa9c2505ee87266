export { formatAddress, reachableHost } from './addresses.js';
export { ClusterKey } from './cluster-key.js';
export { connectToPeers } from './peer-fetcher.js';
export { type PeerService, startPeerService } from './peer-service.js';
