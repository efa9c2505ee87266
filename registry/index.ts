export { isOnUnlistedLocalPort } from './addresses.js';
export type { BlobId } from './blob-reads.js';
export type { RegistryCredentials } from './credentials.js';
export { formatImageName, parseImageName } from './image-name.js';
export { RegistryPuller } from './puller.js';
export { RegistryPusher } from './pusher.js';
export { resolveRemoteImage } from './remote-image.js';
export type { RegistryOptions } from './session.js';
export { Transport } from './transport.js';
